// Monte Carlo tree search, by UCT (Kocsis and Szepesvari, 2006) or by AlphaZero's PUCT.
//
// A node keeps no state: each simulation replays its moves from the root. At a chance node both
// searches draw a move by its probability, so means over visits are expectations.
#pragma once

#include <cmath>
#include <vector>

#include "search/trees/game.h"

namespace fastrl::search {

// A move, and the state that it leads to.
struct Node {
  double total = 0;  // Of the returns through it, to the player who made the move.
  int64_t visits = 0;
  double prior = 0;  // Or the probability of a chance move.
  double reward = 0;
  int32_t move = 0, parent = 0;
  int32_t first = 0, children = 0;  // They are adjacent.
  int32_t pending = 0;              // Descents through it that wait for the network.
  int16_t sign = 1;                 // -1 if the move passed the turn.
  int16_t by_chance = false;        // Whether its children are chance moves.

  double mean() const { return total / visits; }
};

struct PriorRule {
  double exploration;
  bool untried_as_parent;  // Whether a move with no visit is worth what its node is, or else 0.
  double noise_share;      // Of the root's priors.
};

class Tree {
 public:
  static constexpr int32_t kEnded = -1;

  // Becomes the part of some nodes from `root` down.
  void assign(const Node* from, int32_t root);

  // Keeps what lies under a move of the root. That is nothing for one that it lacks, such as -1.
  void keep(int64_t move);

  // `position` is the root's in this call and in `descend`, and each plays on from it.
  // One simulation of UCT. `depth` is as Position::roll_out takes it.
  void simulate(Position& position, double exploration, int64_t depth);

  // Follows PUCT to a new node where a player is to move, and returns it. Then `position` has
  // listed its `count` moves. If the game ends first, that is a whole simulation, and the result is
  // kEnded. `noise` is (moves,).
  int32_t descend(Position& position, const PriorRule& rule, const double* noise, int64_t& count);

  // Gives such a leaf its children, from `logits`, (moves,), and backs up the value to its player.
  // Returns false, and changes nothing, if those numbers are not usable.
  template <class T>
  bool expand(int32_t leaf, const int64_t* moves, int64_t count, const T* logits, double value) {
    double largest = -INFINITY, total = 0;
    for (int64_t i = 0; i < count; ++i) largest = std::max<double>(largest, logits[moves[i]]);
    Node* children = add_children(leaf, moves, count);
    for (int64_t i = 0; i < count; ++i) {
      total += children[i].prior = std::exp(logits[moves[i]] - largest);
    }
    if (!(total >= 1 && std::isfinite(value))) {
      nodes[leaf].children = 0;
      return false;
    }
    for (int64_t i = 0; i < count; ++i) children[i].prior /= total;
    back_up(leaf, value);
    return true;
  }

  void add_pending(int32_t leaf, int change);

  // The root's children.
  const Node* begin() const { return nodes.data() + nodes[0].first; }
  const Node* end() const { return begin() + nodes[0].children; }

  // The root's most visited child, and of several such the best. It must have had a visit.
  const Node& best() const;
  const Node& draw_outcome(int32_t chance_node, Random& random) const;

  std::vector<Node> nodes = std::vector<Node>(1);  // The root comes first.

 private:
  Node* add_children(int32_t parent, const int64_t* moves, int64_t count);
  void add_outcomes(int32_t parent, const Position& position, int64_t count);
  bool enter(Position& position, int32_t at);
  void back_up(int32_t leaf, double value);
  const Node& best_by_bound(const Node& parent, double exploration) const;
  const Node& best_by_prior(const Node& parent, const PriorRule& rule, const double* noise) const;
  int32_t index_of(const Node& node) const { return &node - nodes.data(); }
};

}  // namespace fastrl::search
