// The discrete algebraic Riccati equation
//
//   X = Q + A'XA - (A'XB + N) K,   K = (R + B'XB)^-1 (B'XA + N').
//
// It is solved in three stages, of which an ordinary problem needs the first two:
//
//   1. Doubling finds X in double precision (doubling_simd.h).
//   2. A check proves that A - BK is stable, and estimates the error of X (also there).
//   3. Where that check fails, refinement solves again in double-double arithmetic, or finds why
//      there is no solution (refinement.h).
#pragma once

#include <cstdint>

#include "control/riccati/problems.h"

namespace fastrl::riccati {

// A pole this near the unit circle counts as on it. Rounding alone moves a repeated pole as far.
inline constexpr double kStabilityMargin = 1e-8;

enum class Status : uint8_t {
  kStable,    // Solved, with every pole of A - BK inside the unit circle by kStabilityMargin.
  kMarginal,  // Solved, with some pole on the circle, up to noise or the rounding of K.
  kUnstabilisable,
  kSingular,
  kNoSolution,
  kIllConditioned,
};

inline bool solved(Status status) { return status <= Status::kMarginal; }

// Says in words why a problem was not solved.
const char* explain(Status status);

// Dense row-major outputs, which the caller allocates.
struct Solutions {
  double* cost_to_go;  // (count, states, states): X
  double* gain;        // (count, inputs, states): K. May be null.
  Status* statuses;    // (count)
};

// Writes checked solutions, and NaN for a problem that has none. Throws ValueError if a number is
// not finite, or Q or R is not symmetric.
//
// With no inputs, this solves the Lyapunov equation of a stable A, and kStable needs no margin.
void solve_dare(const Problems& problems, const Solutions& out);

}  // namespace fastrl::riccati
