// Finite-horizon LQR: the Riccati recursion, backwards from a final cost.
#pragma once

#include "control/riccati/problems.h"

namespace fastrl::riccati {

// `stages` holds a plant for each of T = stages.count steps, and `final_cost` is (n, n). Writes
// `gains` (T, m, n) and `costs_to_go` (T + 1, n, n). All are dense and row-major. Throws ValueError
// on bad input, and LinAlgError at a step that has no optimum.
void solve_horizon(const Problems& stages, const double* final_cost, double* gains,
                   double* costs_to_go);

}  // namespace fastrl::riccati
