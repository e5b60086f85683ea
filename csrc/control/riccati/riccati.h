// The discrete algebraic Riccati equation
//
//   X = Q + A'XA - (A'XB + N) K,   K = (R + B'XB)^-1 (B'XA + N').
#pragma once

#include <cstdint>

#include "control/riccati/problems.h"

namespace fastrl {

// A pole this near the unit circle counts as on it. Rounding alone moves a repeated pole as far.
inline constexpr double kStabilityMargin = 1e-8;

enum class Verdict : uint8_t {
  kStable,    // Solved, with every pole of A - BK inside the unit circle by kStabilityMargin.
  kMarginal,  // Solved, with some pole on the circle, up to noise or the rounding of K.
  kUnstabilisable,
  kSingular,
  kNoSolution,
  kIllConditioned,
};

inline bool solved(Verdict verdict) { return verdict <= Verdict::kMarginal; }

// Why a problem was not solved, in words.
const char* explain(Verdict verdict);

// Per problem: X (states, states), K (inputs, states) and a verdict. `gain` may be null.
struct Regulators {
  double* cost_to_go;
  double* gain;
  Verdict* verdicts;
};

// With no inputs, this is the Lyapunov equation of a stable A, and kStable needs no margin.
//
// Writes checked solutions, and NaN for a problem that has none. Throws ValueError if a number is
// not finite, or Q or R is not symmetric.
void solve_dare(const LqProblems& problems, const Regulators& out);

}  // namespace fastrl
