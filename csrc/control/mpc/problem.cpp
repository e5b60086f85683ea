#include "control/mpc/problem.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/interrupt.h"

namespace fastrl::mpc {

Problem::Problem(const riccati::Problems& stages, const double* final_cost, int outputs, Stack C,
                 bool incremental)
    : states(stages.states),
      inputs(stages.inputs),
      outputs(outputs),
      horizon(stages.count),
      incremental(incremental),
      A(stages.A),
      B(stages.B),
      C(C) {
  // A solver allocates each stage's factors only when it first meets a bound, so count them now.
  require_memory(48.0 * horizon * std::pow(entries() + 4.0, 2), "a horizon of this length");
  gains = Array<double>(horizon * inputs * states);
  costs_to_go = Array<double>((horizon + 1) * states * states);
  riccati::solve_horizon(stages, final_cost, gains.data(), costs_to_go.data());
  factor_curvatures(stages.R);
  measure_responses();
}

// Cholesky's method on each step's R + B'XB.
void Problem::factor_curvatures(Stack R) {
  const int64_t n = states, m = inputs;
  roots = Array<double>(horizon * m * m);
  for (int64_t t = 0; t < horizon; ++t) {
    if (t % 64 == 63) check_interrupt();
    const Matrix X = Matrix::from(&costs_to_go[(t + 1) * n * n], n, n);
    const Matrix effect = Matrix::from(B[t], n, m);
    Matrix U = transposed_times(effect, X * effect) + Matrix::from(R[t], m, m);
    for (int k = 0; k < m; ++k) {
      if (!(U[k][k] > 0)) {
        fail<LinAlgError>(
            "the cost is not strictly convex in the inputs: R + B'XB must be positive definite");
      }
      const double root = std::sqrt(U[k][k]);
      for (int j = 0; j < m; ++j) U[k][j] = j < k ? 0 : U[k][j] / root;
      for (int i = k + 1; i < m; ++i) {
        for (int j = i; j < m; ++j) U[i][j] -= U[k][i] * U[k][j];
      }
    }
    U.copy_to(&roots[t * m * m], m, m);
  }
}

// Follows an impulse in each input under the LQR's feedback. After n steps it has reached every
// entry that it can, and a plant that varies then gets another. The columns of U^-1 are impulses
// that cost 1.
void Problem::measure_responses() {
  const int64_t n = states, m = inputs;
  units.resize(entries());
  reach.resize(entries() * m);
  Matrix x, u, unit_impulses;
  const auto record = [&](const Matrix& response, int64_t first_entry) {
    const Matrix at_unit_cost = response * unit_impulses;
    for (int64_t i = 0, entry = first_entry; i < response.rows(); ++i, ++entry) {
      for (int j = 0; j < m; ++j) {
        if (!std::isfinite(at_unit_cost[i][j])) {
          fail<ValueError>("A, B, Q, R: out of the range of a float (the response overflows)");
        }
        units[entry] = std::max(units[entry], std::abs(at_unit_cost[i][j]));
        reach[entry * m + j] = std::max(reach[entry * m + j], std::abs(response[i][j]));
      }
    }
  };
  for (int64_t t = 0; t < horizon && (varies() || t < n); ++t) {
    if (t % 64 == 63) check_interrupt();
    if (t % n == 0) {
      x = Matrix(n, m), u = Matrix::identity(m);
      unit_impulses = inverse(Matrix::from(&roots[t * m * m], m, m));
    } else {
      u = -1 * Matrix::from(&gains[t * m * n], m, n) * x;
    }
    x = Matrix::from(A[t], n, n) * x + Matrix::from(B[t], n, m) * u;
    record(x, 0);
    record(u, n);
    if (outputs) record(Matrix::from(C[t], outputs, n) * x, size());
  }
  std::replace(units.begin(), units.end(), 0.0, 1.0);  // No input moves that entry.
}

}  // namespace fastrl::mpc
