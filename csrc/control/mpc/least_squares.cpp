#include "control/mpc/least_squares.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

#include "base/interrupt.h"

namespace fastrl {
namespace {

using mpc::Penalty;
using mpc::Rows;
using mpc::Stage;

constexpr int most_cost_to_go_rows(int states) { return states + states / 2 + 2; }

// What the kernels see of a LeastSquares.
struct Sweep {
  // How many rows stage t takes over from the next one.
  int inherited_rows(int64_t t) const {
    return t + 1 < penalised ? stages[t + 1].cost_to_go_rows : 0;
  }

  const mpc::Problem& problem;
  const Rows& dynamics;
  const Rows& transposed_dynamics;
  const Rows& feedback;
  std::vector<Stage>& stages;
  int64_t penalised;
  Rows& scratch;
};

}  // namespace
}  // namespace fastrl

#define FASTRL_KERNELS "control/mpc/least_squares_simd.h"
#include "base/each_level.h"

namespace fastrl::mpc {

LeastSquares::LeastSquares(const Problem& problem)
    : problem_(problem),
      feedforward_(problem.horizon * problem.inputs),
      dynamics_(problem.states, problem.size() + 1),
      feedback_(problem.horizon * problem.inputs, problem.size() + 1),
      stages_(problem.horizon),
      path_(problem.horizon + 1, problem.size() + 1),
      z_(problem.horizon * problem.inputs),
      scratch_(2, most_cost_to_go_rows(problem.states) + 2 * problem.size() + problem.inputs) {
  const int64_t n = problem.states, m = problem.inputs;
  for (int i = 0; i < n; ++i) {
    std::copy_n(&problem.A[i * n], n, dynamics_[i]);
    std::copy_n(&problem.B[i * m], m, dynamics_[i] + n);
  }
  for (int64_t r = 0; r < feedback_.rows(); ++r) {
    for (int i = 0; i < n; ++i) feedback_[r][i] = -problem.gains[r * n + i];
  }
}

// Where the plant takes `point`, less the state in `next`. Far from the origin A x nearly equals
// the next state, so those two are subtracted first.
void LeastSquares::drift_from(const double* point, const double* next, double* out) const {
  for (int i = 0; i < problem_.states; ++i) {
    double sum = (dynamics_[i][i] - 1) * point[i] + (point[i] - next[i]);
    for (int j = 0; j < problem_.size(); ++j) sum += j == i ? 0 : dynamics_[i][j] * point[j];
    out[i] = sum + problem_.drift[i];
  }
}

// Finds the LQR's feedforward for this reference, by the linear part of the Riccati recursion.
void LeastSquares::set_reference(const double* reference) {
  const int n = problem_.states, m = problem_.inputs, size = n + m;
  // Half the slope of the cost-to-go at the reference, and of one step and what follows it.
  std::vector<double> slope(n), drift(n), joint(size);
  for (int64_t t = problem_.horizon - 1; t >= 0; --t) {
    if (t % 64 == 63) check_interrupt();
    drift_from(reference + t * size, reference + (t + 1) * size, drift.data());
    std::fill(joint.begin(), joint.end(), 0);
    for (int i = 0; i < n; ++i) {
      const double* X = &problem_.costs_to_go[((t + 1) * n + i) * n];
      const double next = std::inner_product(X, X + n, drift.begin(), slope[i]);
      for (int j = 0; j < size; ++j) joint[j] += next * dynamics_[i][j];
    }
    std::copy_n(joint.begin(), n, slope.begin());
    for (int j = 0; j < m; ++j) {
      for (int i = 0; i < n; ++i) slope[i] += joint[n + j] * feedback_[t * m + j][i];
    }
    const double* U = &problem_.roots[t * m * m];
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
  reference_ = reference;
  centre_.clear();
}

void LeastSquares::set_centre(const std::vector<double>& centre) {
  if (centre == centre_) return;
  const int n = problem_.states, m = problem_.inputs, size = n + m;
  centre_ = centre;
  stale_ = problem_.horizon;
  drift_from(centre.data(), centre.data(), scratch_[0]);
  for (int i = 0; i < n; ++i) dynamics_[i][size] = scratch_[0][i];
  // The transpose has one more column, which copies the point's constant 1 to the next point.
  transposed_dynamics_.reset(size + 1, size + 1);
  transposed_dynamics_[size][size] = 1;
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j <= size; ++j) transposed_dynamics_[j][i] = dynamics_[i][j];
  }
  for (int64_t t = 0; t < problem_.horizon; ++t) {
    const double* reference = reference_ + t * size;
    for (int j = 0; j < m; ++j) {
      double* row = feedback_[t * m + j];
      double offset = reference[n + j] - centre[n + j] + feedforward_[t * m + j];
      for (int i = 0; i < n; ++i) offset += row[i] * (centre[i] - reference[i]);
      row[size] = offset;
    }
  }
}

std::vector<Penalty>& LeastSquares::change_penalties(int64_t t) {
  stale_ = std::max(stale_, t + 1);
  penalised_ = std::max(penalised_, t + 1);
  return stages_[t].penalties;
}

void LeastSquares::solve(const double* start, int64_t steps) {
  while (penalised_ > 0 && stages_[penalised_ - 1].penalties.empty()) --penalised_;
  const Sweep sweep{problem_,   dynamics_, transposed_dynamics_, feedback_, stages_,
                    penalised_, scratch_};
  for (int64_t t = std::min(stale_, penalised_) - 1; t >= 0; --t) {
    if (t % 16 == 0) check_interrupt();
    FASTRL_DISPATCH(factor_stage)(sweep, t);
  }
  stale_ = 0;
  std::fill_n(std::copy_n(start, problem_.states, path_[0]), problem_.inputs, 0);
  path_[0][problem_.size()] = 1;
  std::fill(z_.begin(), z_.begin() + steps * problem_.inputs, 0);
  FASTRL_DISPATCH(recover_residuals)(sweep, path_[0], z_.data());
  FASTRL_DISPATCH(simulate)(sweep, z_.data(), steps, path_);
}

}  // namespace fastrl::mpc
