// Finite-horizon LQR: the Riccati recursion, backwards from a final cost.
#pragma once

#include "control/riccati/problems.h"

namespace fastrl {

// `stages` holds one plant per step. Writes count gains (inputs, states) and count + 1 costs-to-go
// (states, states). Throws ValueError on bad input, and LinAlgError at a step that has no optimum.
void solve_horizon(const LqProblems& stages, const double* final_cost, double* gains,
                   double* costs_to_go);

}  // namespace fastrl
