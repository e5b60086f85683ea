#include "control/riccati.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "base/errors.h"
#include "base/matrix.h"
#include "base/memory.h"
#include "base/threads.h"
#include "control/careful.h"

namespace fastrl {
namespace {

constexpr int kQuickDoublings = 24;
// Doubling squares the error, so after a step this small the next would change nothing.
constexpr double kSettled = 1e-8;
// A loop that takes over 2^10 steps to decay can hide an error from a residual in double.
constexpr int kQuickSquarings = 10;
// A power of the closed loop with a sum of squares this small proves it stable.
constexpr double kDecayed = 0.25;
constexpr double kQuickTolerance = 2e-13;
constexpr double kTiny = std::numeric_limits<double>::min();

}  // namespace
}  // namespace fastrl

#define FASTRL_KERNELS "control/quick_simd.h"
#include "base/each_level.h"

namespace fastrl {
namespace {

// Loose enough for weights that were worked out in float32.
constexpr double kAsymmetry = 1e-6;

std::string in_matrix(const Stack& stack, int64_t index) {
  return stack.stride ? concat(" of matrix ", index) : "";
}

void check_finite(const char* name, const Stack& stack, int64_t index, int64_t rows, int64_t cols) {
  const double* a = stack[index];
  for (int64_t at = 0; a && at < rows * cols; ++at) {
    if (std::isfinite(a[at])) continue;
    fail<ValueError>(name, ": must be finite, not ", a[at], " at index (", at / cols, ", ",
                     at % cols, ")", in_matrix(stack, index));
  }
}

void check_symmetric(const char* name, const Stack& stack, int64_t index, int64_t size) {
  const double* a = stack[index];
  double largest = 0;
  for (int64_t at = 0; at < size * size; ++at) largest = std::max(largest, std::abs(a[at]));
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = i + 1; j < size; ++j) {
      if (std::abs(a[i * size + j] - a[j * size + i]) <= kAsymmetry * largest) continue;
      fail<ValueError>(name, ": must be symmetric, but has ", a[i * size + j], " at (", i, ", ", j,
                       ") and ", a[j * size + i], " at (", j, ", ", i, ")",
                       in_matrix(stack, index));
    }
  }
}

void check(const LqProblems& p, int64_t index) {
  check_finite("A", p.A, index, p.states, p.states);
  check_finite("B", p.B, index, p.states, p.inputs);
  check_finite("Q", p.Q, index, p.states, p.states);
  check_finite("R", p.R, index, p.inputs, p.inputs);
  check_finite("N", p.N, index, p.states, p.inputs);
  check_symmetric("Q", p.Q, index, p.states);
  check_symmetric("R", p.R, index, p.inputs);
}

template <class Plant>
Plant load_plant(const LqProblems& p, int64_t index) {
  const int n = p.states, m = p.inputs;
  return {Matrix(n, n, p.A[index]), Matrix(n, m, p.B[index]),
          symmetric_part(Matrix(n, n, p.Q[index])), symmetric_part(Matrix(m, m, p.R[index])),
          Matrix(n, m, p.N[index])};
}

void solve_on_matrices(const LqProblems& p, int64_t index, const Regulators& out) {
  const int n = p.states, m = p.inputs;
  const auto answer =
      baseline::solve_quickly(load_plant<baseline::Plant<Matrix>>(p, index), p.N.data);
  answer.X.copy_to(out.cost_to_go + index * n * n);
  if (out.gain) answer.gain.copy_to(out.gain + index * m * n);
  out.verdicts[index] = answer.trusted ? Verdict::kStable : Verdict::kIllConditioned;
}

// Replaces an answer that the quick solve did not trust.
void solve_again(const LqProblems& p, int64_t index, const Regulators& out) {
  const int64_t n = p.states, m = p.inputs;
  double* const X = out.cost_to_go + index * n * n;
  double* const K = out.gain ? out.gain + index * m * n : nullptr;
  const Solution solution = solve_carefully(load_plant<Plant<Matrix>>(p, index), Matrix(n, n, X));
  out.verdicts[index] = solution.verdict;
  if (solved(solution.verdict)) {
    solution.X.copy_to(X);
    if (K) solution.gain.copy_to(K);
  } else {
    std::fill_n(X, n * n, NAN);
    if (K) std::fill_n(K, m * n, NAN);
  }
}

}  // namespace

const char* explain(Verdict verdict) {
  switch (verdict) {
    case Verdict::kUnstabilisable:
      return "(A, B) is not stabilisable: a mode on or outside the unit circle is out of the "
             "inputs' reach, so there is no finite stabilising solution";
    case Verdict::kSingular:
      return "R + B'XB is singular: some combination of inputs changes no cost, so the gain is "
             "not determined";
    case Verdict::kNoSolution:
      return "there is no real stabilising solution: the weights [[Q, N], [N', R]] are indefinite, "
             "and the cost has no finite optimum";
    default:
      return "the problem is too ill-conditioned to solve, even in 31-digit arithmetic, or its "
             "solution overflows";
  }
}

void solve_dare(const LqProblems& problems, const Regulators& out) {
  if (problems.states < 0 || problems.inputs < 0) fail<ValueError>("sizes must not be negative");
  const int size = std::max(problems.states, problems.inputs);
  require_memory(32.0 * size * size * sizeof(double), "a Riccati equation of this size");
  const auto solve_one = size <= 4   ? FASTRL_DISPATCH(solve_on_tiles<4>)
                         : size <= 8 ? FASTRL_DISPATCH(solve_on_tiles<8>)
                                     : solve_on_matrices;
  parallel_for(problems.count, size <= 8 ? 32 : 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      check(problems, index);
      solve_one(problems, index, out);
      if (!solved(out.verdicts[index])) solve_again(problems, index, out);
    }
  });
}

}  // namespace fastrl
