// The third stage of a Riccati solve, for a problem whose answer from doubling failed its check.
//
// The plant is rescaled (scaling.h), and Newton's method refines X with a residual in double-double
// arithmetic (iterations.h). If that finds no stabilising solution, doubling restarts from other
// guesses, a solution with poles on the unit circle is sought (marginal.h), and last the basis is
// changed (staircase.h).
#pragma once

#include "control/riccati/riccati.h"

namespace fastrl::riccati {

// Solves problem `index`, with the X that doubling left in `out` as the first guess. Overwrites its
// X, K and status.
void solve_by_refinement(const Problems& problems, int64_t index, const Solutions& out);

}  // namespace fastrl::riccati
