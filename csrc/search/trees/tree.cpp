#include "search/trees/tree.h"

#include <utility>

namespace fastrl::search {

void Tree::assign(const Node* from, int32_t root) {
  std::vector<Node> kept{from[root]};
  for (size_t at = 0; at < kept.size(); ++at) {  // Breadth first, so that siblings stay adjacent.
    const Node* children = from + std::exchange(kept[at].first, kept.size());
    for (int32_t i = 0; i < kept[at].children; ++i) kept.emplace_back(children[i]).parent = at;
  }
  nodes = std::move(kept);
}

void Tree::keep(int64_t move) {
  const Node* child = std::find_if(begin(), end(), [&](auto& node) { return node.move == move; });
  if (child != end()) return assign(nodes.data(), index_of(*child));
  nodes = std::vector<Node>(1);
}

Node* Tree::add_children(int32_t parent, const int64_t* moves, int64_t count) {
  const int64_t first = nodes.size();
  if (first + count > int64_t(nodes.capacity())) {
    if (first + count > INT32_MAX) fail<ValueError>("simulations: the tree would pass 2**31 nodes");
    require_memory(3.0 * (first + count) * sizeof(Node), "simulations: the tree");
    nodes.reserve(std::min<int64_t>(2 * (first + count), INT32_MAX));
  }
  for (int64_t i = 0; i < count; ++i) {
    Node& child = nodes.emplace_back();
    child.move = moves[i], child.parent = parent;
  }
  nodes[parent].first = first, nodes[parent].children = count;
  return &nodes[first];
}

void Tree::add_outcomes(int32_t parent, const Position& position, int64_t count) {
  Node* outcomes = add_children(parent, position.moves.data(), count);
  for (int64_t i = 0; i < count; ++i) outcomes[i].prior = position.probabilities[i];
  nodes[parent].by_chance = true;
}

const Node& Tree::draw_outcome(int32_t chance_node, Random& random) const {
  const Node* outcomes = &nodes[nodes[chance_node].first];
  return outcomes[draw(random, nodes[chance_node].children, 1,
                       [&](int64_t i) { return outcomes[i].prior; })];
}

// Plays the move that leads to a node, and returns whether it ends the game.
bool Tree::enter(Position& position, int32_t at) {
  const Answer& answer = position.play(nodes[at].move);
  nodes[at].reward = answer.reward, nodes[at].sign = answer.sign;
  return answer.over;
}

// `value` is to the player about to move at the leaf.
void Tree::back_up(int32_t leaf, double value) {
  for (int32_t at = leaf;; at = nodes[at].parent) {
    Node& node = nodes[at];
    value = node.reward + node.sign * value;
    node.total += value, ++node.visits;
    if (!at) return;
  }
}

void Tree::add_pending(int32_t leaf, int change) {
  for (int32_t at = leaf; at; at = nodes[at].parent) nodes[at].pending += change;
  nodes[0].pending += change;
}

const Node& Tree::best() const {
  return *std::max_element(begin(), end(), [](const Node& a, const Node& b) {
    if (a.visits != b.visits) return a.visits < b.visits;
    return a.total != b.total ? a.total < b.total : a.move > b.move;
  });
}

const Node& Tree::best_by_bound(const Node& parent, double exploration) const {
  const Node *const first = &nodes[parent.first], *const end = first + parent.children;
  if (parent.visits <= parent.children) {
    const Node* untried = std::find_if(first, end, [](auto& node) { return !node.visits; });
    if (untried != end) return *untried;
  }
  const double reach = exploration * std::sqrt(std::log(parent.visits));
  const Node* best = first;
  double best_score = -INFINITY;
  for (const Node* node = first; node < end; ++node) {
    const double share = 1.0 / node->visits, score = node->total * share + reach * std::sqrt(share);
    best = score > best_score ? node : best;
    best_score = std::max(best_score, score);
  }
  return *best;
}

void Tree::simulate(Position& position, double exploration, int64_t depth) {
  int32_t at = 0;
  bool over;
  do {
    if (!nodes[at].children) {
      const int64_t count = position.list_moves();
      if (position.by_chance()) {
        add_outcomes(at, position, count);
      } else {  // In random order, so that ties are fair.
        int64_t* moves = position.moves.data();
        Node* child = add_children(at, moves, count);
        for (int64_t left = count; left; --left) {
          int64_t& drawn = moves[int64_t(position.random.uniform() * left)];
          child++->move = std::exchange(drawn, moves[left - 1]);
        }
      }
    }
    at = index_of(nodes[at].by_chance ? draw_outcome(at, position.random)
                                      : best_by_bound(nodes[at], exploration));
    over = enter(position, at);
  } while (!over && nodes[at].visits);
  back_up(at, over ? 0 : position.roll_out(depth));
}

const Node& Tree::best_by_prior(const Node& parent, const PriorRule& rule,
                                const double* noise) const {
  const double reach = rule.exploration * std::sqrt(parent.visits + parent.pending);
  const double untried = rule.untried_as_parent ? parent.sign * (parent.mean() - parent.reward) : 0;
  const Node* best = &nodes[parent.first];
  double best_score = -INFINITY;
  for (const Node *node = best, *const end = node + parent.children; node < end; ++node) {
    double prior = node->prior;
    if (noise) prior += rule.noise_share * (noise[node->move] - prior);
    const double score = (node->visits ? node->mean() : untried) +
                         reach * prior / (1 + node->visits + node->pending);
    best = score > best_score ? node : best;
    best_score = std::max(best_score, score);
  }
  return *best;
}

int32_t Tree::descend(Position& position, const PriorRule& rule, const double* noise,
                      int64_t& count) {
  for (int32_t at = 0;;) {
    if (!nodes[at].children) {
      count = position.list_moves();
      if (!position.by_chance()) return at;
      add_outcomes(at, position, count);
    }
    at = index_of(nodes[at].by_chance ? draw_outcome(at, position.random)
                                      : best_by_prior(nodes[at], rule, at ? nullptr : noise));
    if (enter(position, at)) return back_up(at, 0), kEnded;
  }
}

}  // namespace fastrl::search
