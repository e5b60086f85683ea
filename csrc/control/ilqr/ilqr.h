// Iterative LQR: a local minimum of a trajectory problem, and the feedback around it.
//
// Each iteration expands the problem around the path (expander.h), finds a policy
// (backward_simd.h), and searches along it (descent.h). The result counts as a minimum only once
// certificate.cpp has confirmed it with derivatives of its own.
#pragma once

#include <functional>
#include <string>

#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// The feedback u = controls[t] - gains[t] (x - states[t]), as dense row-major arrays.
struct Plan {
  std::vector<double> states;    // (horizon + 1, n)
  std::vector<double> controls;  // (horizon, m)
  std::vector<double> gains;     // (horizon, m, n)
};

struct Settings {
  double tolerance;  // On a step's expected drop, relative to Path::variation.
  int64_t max_iterations;
  std::function<void(int64_t iterations, double cost)> report;  // May be empty.
};

struct Outcome {
  Plan plan;                  // The last iterate, converged or not.
  std::vector<double> costs;  // Of the guess, and after each iteration.
  std::string failure;        // Empty if the plan is a certified minimum.
};

// Throws ValueError if a solve with `size` states and inputs in all cannot fit in memory. The host
// asks first, before it copies a guess.
inline void require_room(double size, double horizon) {
  require_memory(8 * (horizon + 3) * (8 * size + 16) * (size + 8), "a trajectory of this size");
}

// Starts from x0 (n). A guess without feedback has no states and no gains. Throws ValueError if no
// finite path can be made of the guess, or if the search ends at a jump.
Outcome solve(const Problem& problem, const double* x0, const Plan& guess,
              const Settings& settings);

}  // namespace fastrl::ilqr
