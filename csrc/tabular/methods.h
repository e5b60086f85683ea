// The tabular methods. fastrl/tabular gives each one's equations.
#pragma once

#include <memory>

#include "tabular/action_values.h"

namespace fastrl::tabular {

// What stands for the next state in a target: Q-learning's, SARSA's or expected SARSA's.
enum class Target { kBest, kChosen, kExpected };

// `trace_decay` is lambda. A visit sets a trace to 1 if `replacing`, and otherwise adds 1 to it.
std::unique_ptr<Learner> temporal_difference(Setup setup, Exploration exploration, Target target,
                                             double trace_decay, bool replacing);
std::unique_ptr<Learner> double_q(Setup setup, Exploration exploration);
std::unique_ptr<Learner> dyna_q(Setup setup, Exploration exploration, int64_t planning_steps);

// Prioritised sweeping, which as active ADP also solves its model every `solve_every` steps.
inline constexpr int64_t kNeverSolve = -1, kSolveAsNeeded = 0;
std::unique_ptr<Learner> sweeping(Setup setup, Exploration exploration, int64_t planning_steps,
                                  double threshold, int64_t solve_every);

// Exactly one of the two is empty.
struct Policy {
  std::vector<int64_t> actions;       // (states)
  std::vector<double> probabilities;  // (states, actions), row-major. Each row sums to 1.
};

// These have a table with one entry for each state.
std::unique_ptr<Learner> passive_td(Setup setup, Policy policy, double trace_decay, bool replacing);
std::unique_ptr<Learner> monte_carlo(Setup setup, Policy policy, bool first_visit);
std::unique_ptr<Learner> passive_counting(Setup setup, Policy policy);

}  // namespace fastrl::tabular
