// The solve for problems that plain doubling fails on, or cannot vouch for.
#pragma once

#include "control/riccati/riccati.h"

namespace fastrl {

// Replaces what plain doubling left in `out` for one problem, which it takes as a first guess.
void solve_by_refinement(const LqProblems& problems, int64_t index, const Regulators& out);

}  // namespace fastrl
