// The tabular methods. fastrl/tabular gives each one's equations.
#pragma once

#include <memory>

#include "tabular/action_values.h"

namespace fastrl::tabular {

// What stands for the next state in a target: Q-learning's, SARSA's or expected SARSA's.
enum class Target { kBest, kChosen, kExpected };

std::unique_ptr<Learner> temporal_difference(Setup setup, Exploration exploration, Target target,
                                             double trace_decay, bool replacing);
std::unique_ptr<Learner> double_q(Setup setup, Exploration exploration);
std::unique_ptr<Learner> dyna_q(Setup setup, Exploration exploration, int64_t planning_steps);

// Besides its planning steps, it solves its model every `solve_every` steps.
inline constexpr int64_t kNeverSolve = -1, kSolveAsNeeded = 0;
std::unique_ptr<Learner> sweeping(Setup setup, Exploration exploration, int64_t planning_steps,
                                  double threshold, int64_t solve_every);

// An action for each state, or else the chance of each action in each state.
struct Policy {
  std::vector<int64_t> actions;
  std::vector<double> chances;
};

// These have a table with one entry for each state.
std::unique_ptr<Learner> passive_td(Setup setup, Policy policy, double trace_decay, bool replacing);
std::unique_ptr<Learner> monte_carlo(Setup setup, Policy policy, bool first_visit);
std::unique_ptr<Learner> passive_counting(Setup setup, Policy policy);

}  // namespace fastrl::tabular
