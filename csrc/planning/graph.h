// Graph algorithms on the transitions that have a positive probability.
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

  // Calls visit(next state, probability) for each outcome of `pair` that does not terminate.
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
  Array<int32_t> state_of{pairs->count()};  // Of each pair.
  std::vector<int64_t> first_arrival;       // The offset of each state's items in `arrivals`.
  Array<Arrival> arrivals;
};

// Finds the maximal end components: the largest sets of states in which a policy can stay for ever,
// and get from any state to any other, using only the pairs that are `inside` (one flag for each
// pair). Clears the flag of every pair that may leave its set, and writes to `component` the number
// of each state's set, or -1.
void end_components(const Graph& graph, bool* inside, int32_t* component);

// Finds the attractor of the `targets` (one flag for each state), and of termination if
// `terminating`, using only the `usable` pairs (one flag for each pair). Writes to `chosen`, for
// each state, a pair that may lead it a step closer, or -1 if it cannot get there. A target gets
// its first pair.
void attract(const Graph& graph, const bool* usable, const bool* targets, bool terminating,
             int64_t* chosen);

// Finds the pairs after which some policy is sure to terminate or to reach the `targets` (one flag
// for each state). Writes one flag for each pair. Each target must have a pair that stays among
// them.
void sure_pairs(const Graph& graph, const bool* targets, bool* sure);

}  // namespace fastrl
