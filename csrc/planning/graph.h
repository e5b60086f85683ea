// What follows from which transitions are possible, whatever their probabilities.
#pragma once

#include <vector>

#include "planning/model.h"

namespace fastrl {

// A stored model's transitions, forwards and backwards. Self-loops are left out of the latter.
struct Graph {
  struct Arrival {
    int32_t pair;
    float probability;
  };

  explicit Graph(const Model& model);

  // Calls visit(next state, probability) for each way in which `pair` goes on.
  template <class Visit>
  void for_each_successor(int64_t pair, const Visit& visit) const {
    rows->for_each_entry(pairs->row(pair), visit);
  }

  template <class Visit>
  void for_each_arrival(int64_t state, const Visit& visit) const {
    for (int64_t k = first_arrival[state]; k < first_arrival[state + 1]; ++k) visit(arrivals[k]);
  }

  double exit(int64_t pair) const { return rows->exit_of(pairs->row(pair)); }

  std::shared_ptr<const Pairs> pairs;
  std::shared_ptr<const SparseRows> rows;
  Array<int32_t> state_of;  // Of each pair.
  std::vector<int64_t> first_arrival;
  Array<Arrival> arrivals;
};

// Finds the largest sets of states in which a policy can stay for ever, and get from any state to
// any other, by the pairs that are `inside`. Clears `inside` for every pair that may leave its set,
// and gives each state the number of its set, or -1.
void end_components(const Graph& graph, bool* inside, int32_t* component);

// Gives each state a `usable` pair that may lead it, step by step, to one of the `targets` or, if
// `terminating`, to termination. The choice is -1 for a state that has no such way, and 0 for a
// target.
void attract(const Graph& graph, const bool* usable, const bool* targets, bool terminating,
             int32_t* choices);

}  // namespace fastrl
