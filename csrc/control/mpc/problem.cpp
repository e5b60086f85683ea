#include "control/mpc/problem.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/interrupt.h"

namespace fastrl::mpc {

Problem::Problem(const riccati::Problems& stages, const double* final_cost, const double* drift,
                 const double* lower, const double* upper)
    : states(stages.states),
      inputs(stages.inputs),
      horizon(stages.count),
      A(stages.A.data, stages.A.data + int64_t{states} * states),
      B(stages.B.data, stages.B.data + int64_t{states} * inputs),
      drift(drift, drift + states),
      lower(lower, lower + size()),
      upper(upper, upper + size()) {
  // A solver allocates each stage's factors only when it first meets a bound, so count them now.
  require_memory(48.0 * horizon * std::pow(size() + 4.0, 2), "a horizon of this length");
  gains = Array<double>(horizon * inputs * states);
  costs_to_go = Array<double>((horizon + 1) * states * states);
  riccati::solve_horizon(stages, final_cost, gains.data(), costs_to_go.data());
  factor_curvatures(stages.R.data);
  measure_responses();
}

// Cholesky's method on each step's R + B'XB.
void Problem::factor_curvatures(const double* R) {
  const int64_t n = states, m = inputs;
  const Matrix effect = Matrix::from(B.data(), n, m), weights = Matrix::from(R, m, m);
  roots = Array<double>(horizon * m * m);
  for (int64_t t = 0; t < horizon; ++t) {
    if (t % 64 == 63) check_interrupt();
    const Matrix X = Matrix::from(&costs_to_go[(t + 1) * n * n], n, n);
    Matrix U = transposed_times(effect, X * effect) + weights;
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
// entry that it can. The columns of U^-1 are impulses that cost 1.
void Problem::measure_responses() {
  const int n = states, m = inputs;
  const Matrix dynamics = Matrix::from(A.data(), n, n), effect = Matrix::from(B.data(), n, m);
  const Matrix feedback = -1 * Matrix::from(gains.data(), m, n);
  const Matrix unit_impulses = inverse(Matrix::from(roots.data(), m, m));
  units.resize(size());
  reach.resize(int64_t{size()} * m);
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
  Matrix x(n, m), u = Matrix::identity(m);
  for (int64_t t = 0; t < std::min<int64_t>(n, horizon); ++t, u = feedback * x) {
    x = dynamics * x + effect * u;
    record(x, 0);
    record(u, n);
  }
  std::replace(units.begin(), units.end(), 0.0, 1.0);  // No input moves that entry.
}

}  // namespace fastrl::mpc
