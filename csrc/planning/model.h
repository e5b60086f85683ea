// A finite Markov decision process, as the kernels see it: allowed state-action pairs, each with a
// reward and a row of transition probabilities. Several pairs may share a row.
#pragma once

#include <string>

#include "planning/rows.h"

namespace fastrl {

// The allowed state-action pairs, numbered state by state. A kernel's policy holds, for each state,
// a choice: the position of a pair among those of that state.
struct Pairs {
  int64_t states = 0;
  int64_t actions = 0;
  Array<int64_t> first;  // Each state's first pair, and then their count. Empty if all are allowed.
  Array<int32_t> action;  // Of each pair. Empty if all are allowed.
  Array<int32_t> row_of;  // Empty if pair i has row i to itself.

  int64_t begin(int64_t state) const { return first.size() ? first[state] : state * actions; }
  int64_t end(int64_t state) const { return begin(state + 1); }
  int64_t count() const { return begin(states); }
  int64_t most_per_state() const;
  bool share_rows() const { return row_of.size() > 0; }
  int64_t row(int64_t pair) const { return share_rows() ? row_of[pair] : pair; }

  int64_t action_of(int64_t state, int64_t choice) const {
    return action.size() ? action[first[state] + choice] : choice;
  }

  // "state 7, action 2".
  std::string name(int64_t pair) const;

  // Throws a ValueError unless the fields agree and every state has an action.
  void check() const;
};

// Immutable, and cheap to copy.
struct Model {
  std::shared_ptr<const Pairs> pairs;
  std::shared_ptr<const Rows> rows;
  std::shared_ptr<const Array<double>> rewards;  // Of each pair. Null if the rows compute them.
  RewardError reward_error;

  int64_t states() const { return pairs->states; }
  bool stored() const { return rewards != nullptr; }

  // The multiplications in one backup of every state, which is the solvers' unit of work.
  double work() const { return rows->count * rows->mean_length() + pairs->count(); }

  // A bound on the rounding error of a backup, given the largest |value| before it and after it.
  double rounding(double input, double output) const;

  // The same transitions, with a copy of one finite reward per pair.
  Model with_rewards(const double* pair_rewards, RewardError error) const;

  // The chain that a policy (one choice for each state) makes: a model with one action.
  Model follow(const int32_t* choices) const;

  // The chain of a stochastic policy, which gives each pair of a stored model a probability. It
  // has no rewards yet.
  Model mix(const double* probabilities) const;

  int64_t bytes() const;
};

}  // namespace fastrl
