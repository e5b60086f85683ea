// The optimal values of a counted model, from the planner.
#pragma once

#include <vector>

#include "base/memory.h"
#include "tabular/counts.h"

namespace fastrl::tabular {

// Collects states and their actions, and solves them at a cost that ignores every other state.
class CountedProblem {
 public:
  explicit CountedProblem(const Counts& counts);

  // The states that an outcome goes on to. Give each one's actions in turn, then call `end_state`.
  const std::vector<int64_t>& states() const { return states_; }

  // An action that is worth `constant`, plus `weight` (from 0 to 1) times the backup of `pair`.
  void add_action(int64_t pair, double constant, double weight);
  void end_state();

  // Replaces a guess at the value of each of `states()` by the solution. The discount is below 1.
  void solve(double discount, std::vector<double>& values) const;

 private:
  void add_outcome(int32_t next, double probability);
  void end_row(double reward);

  static constexpr int32_t kTerminates = -1;

  const Counts& counts_;
  std::vector<int64_t> states_;
  Array<int32_t> number_;  // Each state's place in `states_`, and unwritten if it has none.
  double best_constant_ = kForbidden;

  std::vector<int64_t> first_pair_{0}, first_entry_{0};
  std::vector<int32_t> next_;
  std::vector<double> probability_, rewards_;
};

}  // namespace fastrl::tabular
