// Iterative LQR: a local minimum of a trajectory problem, and the feedback around it.
//
// Each iteration expands the problem around the path (expander.h), finds a policy
// (backward_simd.h), and searches along it (descent.h). The result counts as a minimum only once
// certificate.cpp has confirmed it with derivatives of its own. Constraints enter as penalties on
// the cost (lagrangian.h).
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// The feedback u = controls[t] - gains[t] (x - states[t]), as dense row-major arrays.
struct Plan {
  std::vector<double> states;            // (horizon + 1, n)
  std::vector<double> controls;          // (horizon, m)
  std::vector<double> gains;             // (horizon, m, n)
  std::vector<double> multipliers = {};  // (horizon + 1, most_constraints), or none.
  double cost = 0;
  double violation = 0;
};

struct Settings {
  double tolerance;             // On a step's expected drop, relative to Descent::cost_size().
  double constraint_tolerance;  // On each constraint, in its own units.
  int64_t max_iterations;
  std::optional<std::chrono::steady_clock::time_point> deadline;
  std::function<void(int64_t iterations, double cost)> report;  // May be empty.
};

struct Outcome {
  Plan plan;                  // The last iterate, or the best one if time ran out.
  std::vector<double> costs;  // Of the guess, and after each iteration.
  std::string failure;        // Empty if the plan is a certified minimum, or if time ran out.
  bool converged;
};

// Throws ValueError if a solve with `size` states and inputs in all cannot fit in memory. The host
// asks first, before it copies a guess.
inline void require_room(double size, double constraints, double horizon) {
  require_memory(8 * (horizon + 3) * (8 * size + 5 * constraints + 16) * (size + 8),
                 "a trajectory of this size");
}

// Sets the outputs of both kinds of constraints, by a call at the state x0 (n) and the input u0
// (m).
void count_constraints(Problem& problem, const double* x0, const double* u0);

// Starts from x0 (n). A guess without feedback has no states and no gains. Throws ValueError if no
// finite path can be made of the guess, or if the search ends at a jump.
Outcome solve(const Problem& problem, const double* x0, const Plan& guess,
              const Settings& settings);

}  // namespace fastrl::ilqr
