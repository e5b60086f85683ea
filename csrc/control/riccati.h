// The discrete algebraic Riccati equation
//
//   X = Q + A'XA - (A'XB + N) K,   K = (R + B'XB)^-1 (B'XA + N').
#pragma once

#include <cstdint>

namespace fastrl {

// Dense row-major matrices, `stride` doubles apart. With a stride of 0, one serves for all.
struct Stack {
  const double* operator[](int64_t index) const { return data + index * stride; }

  const double* data = nullptr;
  int64_t stride = 0;
};

// Plants x <- Ax + Bu with stage costs x'Qx + u'Ru + 2x'Nu. N may be left null.
struct LqProblems {
  int64_t count;
  int states;
  int inputs;
  Stack A, B, Q, R, N;
};

enum class Verdict : uint8_t {
  kStable,    // Solved, with every pole of A - BK inside the unit circle.
  kMarginal,  // Solved, with some pole on the circle, exactly or up to noise.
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

// Writes checked solutions, and NaN for a problem that has none. Throws ValueError if a number is
// not finite, or Q or R is not symmetric.
void solve_dare(const LqProblems& problems, const Regulators& out);

}  // namespace fastrl
