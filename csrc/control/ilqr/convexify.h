// Makes each step's cost convex, by the least change to its Hessian.
#pragma once

#include <vector>

#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// Raises the negative eigenvalues of each step's cost Hessian to 0, in place. Each coordinate is
// measured in its entry of `units` (n + m).
void convexify(const Problem& problem, const std::vector<double>& units, Expansion& expansion);

}  // namespace fastrl::ilqr
