// Riccati and Lyapunov equations. The algebraic Riccati equation is
//
//   X = Q + A'XA - (A'XB + N) K,      K = (R + B'XB)^-1 (B'XA + N')   in discrete time, and
//   0 = Q + A'X + XA - (XB + N) K,    K = R^-1 (B'X + N')             in continuous time.
//
// The second is turned into the first (continuous_simd.h), which is solved in three stages. An
// ordinary problem needs the first two:
//
//   1. Doubling finds X in double precision (doubling_simd.h).
//   2. A check proves that A - BK is stable, and estimates the error of X (also there).
//   3. Where that check fails, refinement solves again in double-double arithmetic, or finds why
//      there is no solution (refinement.cpp).
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/matrix.h"

namespace fastrl::riccati {

enum class Time : bool { kDiscrete, kContinuous };

// Dense row-major matrices, `stride` doubles apart. With a stride of 0, one serves for all.
struct Stack {
  const double* operator[](int64_t index) const { return data + index * stride; }

  const double* data = nullptr;
  int64_t stride = 0;
};

// `count` plants x <- Ax + Bu or dx/dt = Ax + Bu, with costs x'Qx + u'Ru + 2x'Nu, in any consistent
// units.
struct Problems {
  int size() const { return std::max(states, inputs); }

  int64_t count;
  int states;           // n
  int inputs;           // m
  Stack A, B, Q, R, N;  // Of (n, n), (n, m), (n, n), (m, m) and (n, m). A null N stands for 0.
};

// Weights count as symmetric within this share of sqrt(|q_ii q_jj|), or of the two entries if they
// are larger. That lets through those that were computed in float32, in any units.
inline constexpr double kAsymmetry = 1e-6;

// Each throws a ValueError that names the fault: sizes that are negative or beyond the machine's
// memory, or in matrix `index` an entry that is not finite or a weight that is not symmetric.
void check_sizes(const Problems& problems);
void check_entries(const Problems& problems, int64_t index);
void check_weights(const char* name, const Stack& stack, int64_t index, int64_t size);

// A pole this near the unit circle counts as on it. Rounding alone moves a repeated pole as far.
inline constexpr double kStabilityMargin = 1e-8;
// The same for the imaginary axis, as a share of the fastest pole, which may be far faster.
inline constexpr double kAxisMargin = 1e-14;

enum class Status : uint8_t {
  kStable,    // Solved, with every pole of A - BK stable by that margin.
  kMarginal,  // Solved, with some pole on the circle or axis, up to noise or the rounding of K.
  kUnstabilisable,
  kSingular,
  kNoSolution,
  kIllConditioned,
  kSingularR,  // Only in continuous time.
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
void solve(Time time, const Problems& problems, const Solutions& out);

inline void solve_dare(const Problems& problems, const Solutions& out) {
  solve(Time::kDiscrete, problems, out);
}

// Stage 3. Solves problem `index`, with the X that doubling left in `out` as the
// first guess. Overwrites its X, K and status.
void solve_by_refinement(Time time, const Problems& problems, int64_t index, const Solutions& out);

// Finite-horizon LQR: the Riccati recursion, backwards from a final cost.
//
// `stages` holds a plant for each of T = stages.count steps, and `final_cost` is (n, n). Writes
// `gains` (T, m, n) and `costs_to_go` (T + 1, n, n). All are dense and row-major. Throws ValueError
// on bad input, and LinAlgError at a step that has no optimum.
void solve_horizon(const Problems& stages, const double* final_cost, double* gains,
                   double* costs_to_go);

// Solves X = AXA' + Q or AX + XA' + Q = 0 for any A and Q, all (n, n), given A = ZTZ' as LAPACK has
// it: Z is orthogonal, and T is upper triangular but for a block [[a, b], [c, a]] with bc < 0 on
// its diagonal for each complex pair of eigenvalues. Refines until a correction is negligible.
// Returns nothing if two eigenvalues of A multiply to 1 (in continuous time, add to 0), or so
// nearly that the corrections do not shrink.
std::optional<Matrix> solve_lyapunov(Time time, const Matrix& A, const Matrix& Q, const Matrix& T,
                                     const Matrix& Z);

}  // namespace fastrl::riccati
