#include "search/trees/forest.h"

namespace fastrl::search {
namespace {

// Descents per batch that may end the game, and so need no evaluation.
constexpr int64_t kFreeEndings = 32;

// Counts descents as pending in a tree, until it goes out of scope.
class Pending {
 public:
  Pending(Tree& tree, std::vector<int32_t>& leaves) : tree_(tree), leaves_(leaves) {}
  ~Pending() {
    for (const int32_t leaf : leaves_) tree_.add_pending(leaf, -1);
    leaves_.clear();
  }

  int64_t count() const { return leaves_.size(); }
  void add(int32_t leaf) { leaves_.push_back(leaf), tree_.add_pending(leaf, 1); }

 private:
  Tree& tree_;
  std::vector<int32_t>& leaves_;
};

}  // namespace

Forest::Forest(int64_t games, int64_t state_size) : state_size(state_size) {
  require_memory(games * (8.0 * state_size + sizeof(Tree) + sizeof(Node)), "games: the trees");
  trees.resize(games), states.resize(games * state_size), over.resize(games);
}

void Forest::move_roots(const bool* moved, const int64_t* moves, const int64_t* new_states,
                        const bool* new_over) {
  for (size_t g = 0; g < trees.size(); ++g) {
    if (!moved[g]) continue;
    trees[g].keep(moves[g]);
    std::copy_n(new_states + g * state_size, state_size, &states[g * state_size]);
    over[g] = new_over[g];
  }
}

void Forest::simulate(const Game& game, int64_t simulations, double exploration, int64_t depth) {
  Position position(game, random);
  for (; simulations; --simulations) {
    position.set(states.data());
    trees[0].simulate(position, exploration, depth);
  }
}

int64_t Forest::gather(const Game& game, const PriorRule& rule, const double* noise, int64_t most,
                       int64_t* left, float* observations) {
  Position position(game, random);
  std::vector<int32_t> scratch;
  leaves_.clear(), legal_.clear();
  for (int64_t g = 0; g < int64_t(trees.size()); ++g) {
    Tree& tree = trees[g];
    Pending pending(tree, scratch);
    for (int64_t tries = most + kFreeEndings; tries && pending.count() < std::min(most, left[g]);
         --tries) {
      position.set(&states[g * state_size]);
      int64_t count;
      const int32_t leaf = tree.descend(position, rule, noise + g * game.moves, count);
      if (leaf == Tree::kEnded) {
        --left[g];
        continue;
      }
      if (!tree.nodes[leaf].pending) {
        leaves_.push_back({g, leaf, int64_t(legal_.size()), count});
        legal_.insert(legal_.end(), position.moves.data(), position.moves.data() + count);
        observations = std::copy_n(position.observe(), game.observation_size, observations);
      }
      pending.add(leaf);
    }
  }
  return leaves_.size();
}

void Forest::expand(int64_t moves, const double* logits, const double* values, int64_t* left) {
  for (const auto& [g, node, first_move, count] : leaves_) {
    if (!trees[g].expand(node, &legal_[first_move], count, logits, *values)) {
      if (!std::isfinite(*values)) {
        fail<ValueError>("network: must return finite numbers, not the value ", *values);
      }
      fail<ValueError>("network: must return finite logits for the legal moves, or -inf for some");
    }
    left[g] -= node != 0;  // Expanding the root is no visit to a move.
    logits += moves, ++values;
  }
}

void Forest::analyse(int64_t moves, int64_t* visits, double* totals, int64_t* chosen) {
  for (size_t g = 0; g < trees.size(); ++g, visits += moves, totals += moves) {
    const Tree& tree = trees[g];
    for (const Node& child : tree) {
      visits[child.move] = child.visits, totals[child.move] = child.total;
    }
    if (over[g]) {
      chosen[g] = -1;
    } else {
      chosen[g] = (tree.nodes[0].by_chance ? tree.draw_outcome(0, random) : tree.best()).move;
    }
  }
}

}  // namespace fastrl::search
