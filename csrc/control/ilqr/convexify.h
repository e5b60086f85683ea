// Makes each step's cost convex, by the least change to its Hessian.
#pragma once

#include <vector>

#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// Raises negative eigenvalues to 0, with each coordinate measured in its `units`.
void convexify(const Problem& problem, const std::vector<double>& units, Expansion& expansion);

}  // namespace fastrl::ilqr
