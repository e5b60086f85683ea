#include "control/riccati/riccati.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "base/blas.h"
#include "base/threads.h"

// The kernels are compiled into a namespace for each instruction level, which sees these names.
namespace fastrl {
namespace {

using namespace riccati;

constexpr int kPlainDoublings = 24;  // A problem that needs more goes on to refinement.
// Doubling squares the error, so after a step this small the next would change nothing.
constexpr double kConverged = 1e-8;
// A loop that takes over 2^10 steps to decay can hide an error from a residual in double.
constexpr int kCheckSquarings = 10;
// A power of the closed loop with a sum of squares this small proves it stable.
constexpr double kDecayed = 0.25;
constexpr double kCheckTolerance = 2e-13;  // On the relative error of each entry of X.
// An R that leaves less than this to a pivot is too ill-conditioned to measure a gain's error by.
constexpr double kLeastPivot = 1e-4;
constexpr double kTiny = DBL_MIN;
// Marks a problem between the stages. Refinement overwrites it with the final status.
constexpr Status kNeedsRefinement = Status::kIllConditioned;

}  // namespace
}  // namespace fastrl

#define FASTRL_KERNELS "control/riccati/doubling_simd.h"
#include "base/each_level.h"

namespace fastrl::riccati {
namespace {

// The series whose sum is all that the cost W adds up to, along the dynamics A.
baseline::PowerSum<Matrix> total_cost(Time time, const Matrix& A, const Matrix& W) {
  if (time == Time::kDiscrete) return {A, W};
  return baseline::integral(A, W, Matrix(A.rows(), A.rows()), A.rows());
}

// Solves the Lyapunov equation, and returns whether X passed its check. Without inputs, doubling is
// a power sum whose own powers show the stability. If they never grow large, the error is about the
// residual times the steps that they take to decay.
bool sum_by_squaring(Time time, const Problems& p, int64_t index, double* out) {
  const int n = p.states;
  const Matrix A = Matrix::from(p.A[index], n, n);
  Matrix Q = Matrix::from(p.Q[index], n, n);
  if (!baseline::symmetrise(Q)) return false;
  auto series = total_cost(time, A, Q);
  double steps = 1;
  for (double size; (size = sum_of_squares(series.power)) > 1e-17; series.step()) {
    if (size > kDecayed) steps *= 2;
    if (size > 4 * n || steps > 1 << kCheckSquarings) return false;
  }
  const Matrix X = symmetric_part(series.sum);
  X.copy_to(out, n, n);
  const Matrix cost = baseline::advance(A, X, time) + Q;
  const Matrix residual = time == Time::kDiscrete ? cost - X : total_cost(time, A, cost).sum;
  return steps * relative_size(residual, X, kTiny) <= kCheckTolerance;
}

// Proves instability cheaply: no power of a stable matrix has a trace beyond n. `error` bounds the
// rounding in the power.
bool clearly_unstable(Time time, const Matrix& A) {
  const int n = A.rows();
  Matrix power = total_cost(time, A, Matrix(n, n)).power;
  double error = 0;
  for (int squarings = 0; squarings <= kCheckSquarings; ++squarings, power = power * power) {
    double trace = 0;
    for (int i = 0; i < n; ++i) trace += power[i][i];
    const double norm = std::sqrt(sum_of_squares(power)), rounding = n * DBL_EPSILON * norm;
    if (std::abs(trace) > n * (2 + error + rounding)) return true;
    error = (2 * norm + error) * error + rounding * norm;
  }
  return false;
}

bool exactly_symmetric(const Matrix& a) {
  bool equal = true;
  for (int i = 0; i < a.rows(); ++i) {
    for (int j = 0; j < i; ++j) equal &= a[i][j] == a[j][i];
  }
  return equal;
}

// With more inputs than states, all the work is in R. This factors it once, and never forms
// S = R + B'XB: the gain is K = R^-1 (B'XF + N'), where the closed loop F needs only n x n algebra.
bool solve_with_many_inputs(const Problems& p, int64_t index, const Solutions& out) {
  const int n = p.states, m = p.inputs;
  auto plant = baseline::load_plant<Matrix>(p, index);
  auto& [A, B, Q, R, N] = plant;
  if (!baseline::symmetrise(Q) || !(exactly_symmetric(R) || baseline::symmetrise(R))) return false;
  const Cholesky weights(R);
  if (weights.least_pivot() < kLeastPivot) return false;

  const Matrix Nt = transpose(N), offset = p.N.data ? weights.solve(Nt) : Nt;
  const Matrix dynamics = A - B * offset;  // With the cross term absorbed.
  const Matrix unit_gain = weights.solve(transpose(B)), G = B * unit_gain;
  baseline::Doubling<Matrix> doubling{dynamics, G, Q - N * offset};
  const Matrix X = baseline::double_until_converged(doubling);
  const Matrix K = unit_gain * (X * (inverse(plus_identity(G * X)) * dynamics)) + offset;
  X.copy_to(out.cost_to_go + index * n * n, n, n);
  if (out.gain) K.copy_to(out.gain + index * m * n, m, n);

  // K costs slope' S^-1 slope more than the greedy gain. A definite X makes S exceed R, so R^-1
  // bounds that regret.
  const Matrix slope = R * K - Nt - transposed_times(B, X * (A - B * K));
  const double regret = relative_size(transposed_times(slope, weights.solve(slope)), X, kTiny);
  auto [loop, cost] = baseline::close_loop(plant, K, X);
  return least_pivot(X) > 0 && regret <= kCheckTolerance * kCheckTolerance &&
         baseline::is_negligible({std::move(loop), std::move(cost) - X}, X);
}

void solve_on_matrices(Time time, const Problems& p, int64_t begin, int64_t end,
                       const Solutions& out) {
  const int n = p.states;
  for (int64_t i = begin; i < end; ++i) {
    double* const X = out.cost_to_go + i * n * n;
    if ((p.inputs == 0 && sum_by_squaring(time, p, i, X)) ||
        (p.inputs > n && time == Time::kDiscrete && solve_with_many_inputs(p, i, out))) {
      out.statuses[i] = Status::kStable;
    } else if (p.inputs == 0 && clearly_unstable(time, Matrix::from(p.A[i], n, n))) {
      check_entries(p, i);
      std::fill_n(X, n * n, NAN);
      out.statuses[i] = Status::kUnstabilisable;
    } else {
      baseline::solve_one_by_one<Matrix>(time, p, i, i + 1, out);  // Matrix dispatches by itself.
    }
  }
}

// Small problems are solved in registers: one to a vector lane in a batch, and else one to a tile.
auto doubling_kernel(const Problems& problems) {
  const int size = problems.size();
  if (problems.count >= 8 && size <= 6) {
    if (size <= 2) return FASTRL_DISPATCH(solve_on_lanes<2>);
    return size <= 4 ? FASTRL_DISPATCH(solve_on_lanes<4>) : FASTRL_DISPATCH(solve_on_lanes<6>);
  }
  return problems.inputs > 0 && size <= 12 ? FASTRL_DISPATCH(solve_on_tiles) : &solve_on_matrices;
}

}  // namespace

const char* explain(Status status) {
  switch (status) {
    case Status::kUnstabilisable:
      return "(A, B) is not stabilisable: a mode that does not decay is out of the "
             "inputs' reach, or so nearly that rounding hides them, so there is no finite solution";
    case Status::kSingular:
      return "R + B'XB is singular: some combination of inputs changes no cost, so the gain is "
             "not determined";
    case Status::kSingularR:
      return "R is singular: some combination of inputs is free, so in continuous time the gain "
             "has no bound";
    case Status::kNoSolution:
      return "there is no real stabilising solution: the weights [[Q, N], [N', R]] are indefinite, "
             "and the cost has no finite optimum";
    default:
      return "the solution overflows, or is too ill-conditioned to find in 31-digit arithmetic";
  }
}

void solve(Time time, const Problems& problems, const Solutions& out) {
  check_sizes(problems);
  const auto solve_by_doubling = doubling_kernel(problems);
  const auto solve_range = [&](int64_t begin, int64_t end) {
    solve_by_doubling(time, problems, begin, end, out);
    for (int64_t index = begin; index < end; ++index) {
      if (out.statuses[index] == kNeedsRefinement) solve_by_refinement(time, problems, index, out);
    }
  };
  const int size = problems.size();
  if (size >= kBlasSize && host_blas)
    return solve_range(0, problems.count);  // BLAS has its own threads.
  parallel_for(problems.count, size <= 4 ? 128 : size <= 8 ? 32 : 1, solve_range);
}

}  // namespace fastrl::riccati
