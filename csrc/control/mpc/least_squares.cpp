#include "control/mpc/least_squares.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

#include "base/interrupt.h"

#define FASTRL_KERNELS "control/mpc/least_squares_simd.h"
#include "base/each_level.h"

namespace fastrl::mpc {

LeastSquares::LeastSquares(const Problem& problem)
    : problem(problem),
      dynamics(problem.states, padded(problem.size() + 1)),
      feedback(problem.horizon * problem.inputs, padded(problem.size() + 1)),
      stages(problem.horizon),
      path(problem.horizon + 1, padded(problem.size() + 1)),
      departures(problem.horizon * problem.inputs),
      scratch(2,
              padded(most_cost_to_go_rows(problem.states) + 2 * problem.size() + problem.inputs)),
      feedforward_(problem.horizon * problem.inputs) {
  const int64_t n = problem.states, m = problem.inputs;
  for (int i = 0; i < n; ++i) {
    std::copy_n(&problem.A[i * n], n, dynamics[i]);
    std::copy_n(&problem.B[i * m], m, dynamics[i] + n);
  }
  for (int64_t r = 0; r < feedback.rows(); ++r) {
    for (int i = 0; i < n; ++i) feedback[r][i] = -problem.gains[r * n + i];
  }
}

// Where the plant takes `point`, less the state in `next`. Far from the origin A x nearly equals
// the next state, so those two are subtracted first.
void LeastSquares::drift_from(const double* point, const double* next, double* out) const {
  for (int i = 0; i < problem.states; ++i) {
    double sum = (dynamics[i][i] - 1) * point[i] + (point[i] - next[i]);
    for (int j = 0; j < problem.size(); ++j) sum += j == i ? 0 : dynamics[i][j] * point[j];
    out[i] = sum + problem.drift[i];
  }
}

// Finds the LQR's feedforward for this reference, by the linear part of the Riccati recursion.
void LeastSquares::set_reference(const double* points) {
  const int n = problem.states, m = problem.inputs, size = n + m;
  // Half the slope of the cost-to-go at the reference, and of one step and what follows it.
  std::vector<double> slope(n), drift(n), joint(size);
  for (int64_t t = problem.horizon - 1; t >= 0; --t) {
    if (t % 64 == 63) check_interrupt();
    drift_from(points + t * size, points + (t + 1) * size, drift.data());
    std::fill(joint.begin(), joint.end(), 0);
    for (int i = 0; i < n; ++i) {
      const double* X = &problem.costs_to_go[((t + 1) * n + i) * n];
      const double next = std::inner_product(X, X + n, drift.begin(), slope[i]);
      for (int j = 0; j < size; ++j) joint[j] += next * dynamics[i][j];
    }
    std::copy_n(joint.begin(), n, slope.begin());
    for (int j = 0; j < m; ++j) {
      for (int i = 0; i < n; ++i) slope[i] += joint[n + j] * feedback[t * m + j][i];
    }
    const double* U = &problem.roots[t * m * m];
    double* k = &feedforward_[t * m];  // Solves U'U k = -B' slope.
    for (int j = 0; j < m; ++j) {
      k[j] = -joint[n + j];
      for (int i = 0; i < j; ++i) k[j] -= U[i * m + j] * k[i];
      k[j] /= U[j * m + j];
    }
    for (int j = m - 1; j >= 0; --j) {
      for (int i = j + 1; i < m; ++i) k[j] -= U[j * m + i] * k[i];
      k[j] /= U[j * m + j];
    }
  }
  reference = points;
  centre_.clear();
}

void LeastSquares::set_centre(const std::vector<double>& centre) {
  if (centre == centre_) return;
  const int n = problem.states, m = problem.inputs, size = n + m;
  centre_ = centre;
  stale_ = problem.horizon;
  drift_from(centre.data(), centre.data(), scratch[0]);
  for (int i = 0; i < n; ++i) dynamics[i][size] = scratch[0][i];
  // The transpose has one more column, which copies the point's constant 1 to the next point.
  transposed_dynamics.reset(size + 1, padded(size + 1));
  transposed_dynamics[size][size] = 1;
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j <= size; ++j) transposed_dynamics[j][i] = dynamics[i][j];
  }
  for (int64_t t = 0; t < problem.horizon; ++t) {
    const double* goal = reference + t * size;
    for (int j = 0; j < m; ++j) {
      double* row = feedback[t * m + j];
      double offset = goal[n + j] - centre[n + j] + feedforward_[t * m + j];
      for (int i = 0; i < n; ++i) offset += row[i] * (centre[i] - goal[i]);
      row[size] = offset;
    }
  }
}

std::vector<Penalty>& LeastSquares::change_penalties(int64_t t) {
  stale_ = std::max(stale_, t + 1);
  penalised = std::max(penalised, t + 1);
  return stages[t].penalties;
}

void LeastSquares::solve(const double* start, int64_t steps) {
  while (penalised > 0 && stages[penalised - 1].penalties.empty()) --penalised;
  for (int64_t t = std::min(stale_, penalised) - 1; t >= 0; --t) {
    if (t % 16 == 0) check_interrupt();
    FASTRL_DISPATCH(factor_stage)(*this, t);
  }
  stale_ = 0;
  std::fill_n(std::copy_n(start, problem.states, path[0]), problem.inputs, 0);
  path[0][problem.size()] = 1;
  std::fill(departures.begin(), departures.begin() + steps * problem.inputs, 0);
  FASTRL_DISPATCH(recover_residuals)(*this);
  FASTRL_DISPATCH(simulate)(*this, steps);
}

}  // namespace fastrl::mpc
