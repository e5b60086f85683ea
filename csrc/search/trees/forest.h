// The trees of several games, whose leaves go to a network in one batch.
#pragma once

#include "search/trees/tree.h"

namespace fastrl::search {

class Forest {
 public:
  Forest(int64_t games, int64_t state_size);

  // Gives each game that has `moved` a new root: the one after its move, or an empty one for -1.
  // Every argument has a row for each game.
  void move_roots(const bool* moved, const int64_t* moves, const int64_t* new_states,
                  const bool* new_over);

  // Runs UCT on the first game.
  void simulate(const Game& game, int64_t simulations, double exploration, int64_t depth);

  // Descends each tree up to `most` times, and no more than it has simulations `left`, (games,).
  // Earlier descents count as visits in the exploration term, which steers later ones elsewhere.
  // `noise` is (games, moves). Writes a row of `observations` for each distinct leaf, and returns
  // their count.
  int64_t gather(const Game& game, const PriorRule& rule, const double* noise, int64_t most,
                 int64_t* left, float* observations);

  // Finishes those simulations, with `logits`, (leaves, moves), and `values`, (leaves,).
  void expand(int64_t moves, const double* logits, const double* values, int64_t* left);

  // Writes each root's `visits` and `totals`, (games, moves), and the move to make: -1 for none,
  // and a draw if it is chance's.
  void analyse(int64_t moves, int64_t* visits, double* totals, int64_t* chosen);

  const int64_t state_size;
  std::vector<Tree> trees;
  std::vector<int64_t> states;  // Those of the roots, (games, state_size).
  std::vector<uint8_t> over;
  Random random{};

 private:
  struct Leaf {
    int64_t game;
    int32_t node;
    int64_t first_move, moves;  // In `legal_`.
  };

  std::vector<Leaf> leaves_;
  std::vector<int64_t> legal_;
};

}  // namespace fastrl::search
