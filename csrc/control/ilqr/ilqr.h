// Iterative LQR: a local minimum of a trajectory problem, and the feedback around it.
//
// search.h iterates from one guess. Each iteration expands the problem around the path
// (expander.h), finds a policy (backward.h), and searches along it (descent.h). The result counts
// as a minimum only once certificate.h has confirmed it with derivatives of its own.
#pragma once

#include <functional>
#include <string>

#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// The feedback u = controls[t] - gains[t] (x - states[t]), as dense row-major arrays.
template <class Number>
struct Plan {
  Number* states;    // (horizon + 1, n)
  Number* controls;  // (horizon, m)
  Number* gains;     // (horizon, m, n)
};

struct Settings {
  double tolerance;  // On a step's expected drop, relative to Path::variation.
  int64_t max_iterations;
  std::function<void(int64_t iterations, double cost)> report;  // May be empty.
};

struct Outcome {
  std::vector<double> costs;  // Of the guess, and after each iteration.
  std::string failure;        // Empty if the plan is a certified minimum.
};

// Starts from x0 (n), and writes the last iterate to `plan`, converged or not. The guess's states
// and gains may be null.
// Throws ValueError if no finite path can be made of the guess, or if the search ends at a jump.
Outcome solve(const Problem& problem, const double* x0, Plan<const double> guess,
              const Settings& settings, Plan<double> plan);

// Throws ValueError if a solve of this size cannot fit in memory.
void require_room(int64_t states, int64_t inputs, int64_t horizon);

}  // namespace fastrl::ilqr
