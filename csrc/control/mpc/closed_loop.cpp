#include "control/mpc/closed_loop.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/interrupt.h"

#define FASTRL_KERNELS "control/mpc/closed_loop_simd.h"
#include "base/each_level.h"

namespace fastrl::mpc {

ClosedLoop::ClosedLoop(const Problem& problem)
    : problem(problem),
      feedback(problem.horizon * problem.inputs, padded(problem.size() + 1)),
      pushes(problem.horizon * problem.inputs),
      forces(problem.horizon, padded(problem.entries())),
      path(problem.horizon + 1, feedback.stride()),
      outputs(problem.horizon + 1, padded(problem.outputs)),
      scratch(2, feedback.stride()) {
  const int n = problem.states;
  for (int64_t r = 0; r < feedback.rows(); ++r) {
    for (int i = 0; i < n; ++i) feedback[r][i] = -problem.gains[r * n + i];
  }
}

// All but the constants, which depend on the centre.
void ClosedLoop::lay_out_steps() {
  const int64_t n = problem.states, m = problem.inputs, p = problem.outputs, size = n + m;
  for (int64_t t = steps_.size(); t < (varies_ ? problem.horizon : 1); ++t) {
    if (t % 64 == 63) check_interrupt();
    Step step{{problem.entries(), path.stride()}, {size + 1, path.stride()}, {n, padded(p)}};
    for (int i = 0; i < n; ++i) {
      double* row = step.effects[i];
      std::copy_n(problem.B[t] + i * m, m, std::copy_n(problem.A[t] + i * n, n, row));
      for (int j = 0; j < size; ++j) step.motion[j][i] = row[j];
      for (int k = 0; k < p; ++k) {
        const double share = step.readout[i][k] = problem.C[t][k * n + i];
        for (int j = 0; j < size; ++j) step.effects[size + k][j] += share * row[j];
      }
    }
    for (int j = n; j < size; ++j) step.effects[j][j] = 1;
    step.motion[size][size] = 1;
    steps_.push_back(std::move(step));
  }
}

// Where step t takes `point`, less the state in `next`. Far from the origin A x nearly equals the
// next state, so those two are subtracted first.
void ClosedLoop::drift_from(int64_t t, const double* point, const double* next, double* out) const {
  const Array2d& motion = step(t).motion;
  const int n = problem.states;
  for (int i = 0; i < n; ++i) out[i] = (motion[i][i] - 1) * point[i] + (point[i] - next[i]);
  for (int j = 0; j < problem.size(); ++j) {
    if (point[j] == 0) continue;
    const double *row = motion[j], own = out[j];
    for (int i = 0; i < n; ++i) out[i] += row[i] * point[j];
    out[j] = own;
  }
  for (int i = 0; i < n; ++i) out[i] += task.drift[t][i];
}

// Where the plant drifts off the reference, the cost-to-go pulls it back as a force would.
void ClosedLoop::set_task(const Task& next) {
  task = next;
  varies_ = problem.varies() || task.drift.stride;
  lay_out_steps();
  const int64_t n = problem.states;
  double* drift = scratch[0];
  for (int64_t t = 0; t < problem.horizon; ++t) {
    if (t % 64 == 63) check_interrupt();
    if (t == 0 || varies_ || task.reference.stride) {
      drift_from(t, task.reference[t], task.reference[t + 1], drift);
    }
    for (int j = 0; j < n; ++j) {
      const double *X = &problem.costs_to_go[((t + 1) * n + j) * n], gap = drift[j];
      for (int i = 0; i < n; ++i) forces[t][i] += X[i] * gap;
    }
  }
  forced_ = problem.horizon;
  apply_forces();
  feedforward_ = pushes;
  centre_.clear();
}

void ClosedLoop::set_centre(const std::vector<double>& centre) {
  if (centre == centre_) return;
  const int n = problem.states, m = problem.inputs, size = n + m;
  centre_ = centre;
  double* drift = scratch[0];
  for (int64_t t = 0; t < (varies_ ? problem.horizon : 1); ++t) {
    Step& step = steps_[t];
    drift_from(t, centre.data(), centre.data(), drift);
    for (int i = 0; i < n; ++i) step.effects[i][size] = step.motion[size][i] = drift[i];
    for (int k = 0; k < problem.outputs; ++k) {
      double sum = 0;
      for (int i = 0; i < n; ++i) sum += step.readout[i][k] * drift[i];
      step.effects[size + k][size] = sum;
    }
  }
  for (int64_t t = 0; t < problem.horizon; ++t) {
    const double* goal = task.reference[t];
    for (int j = 0; j < m; ++j) {
      double* row = feedback[t * m + j];
      double offset = goal[n + j] - centre[n + j] + feedforward_[t * m + j];
      for (int i = 0; i < n; ++i) offset += row[i] * (centre[i] - goal[i]);
      row[size] = offset;
    }
  }
}

void ClosedLoop::add_force(int64_t t, int entry, double force) {
  forces[t][entry] += force;
  forced_ = std::max(forced_, t + 1);
}

void ClosedLoop::apply_forces() {
  std::fill(pushes.begin() + forced_ * problem.inputs, pushes.end(), 0);
  FASTRL_DISPATCH(respond_to_forces)(*this, std::exchange(forced_, 0));
}

void ClosedLoop::start_at(const double* state, double constant) {
  std::fill_n(std::copy_n(state, problem.states, path[0]), problem.inputs, 0);
  path[0][problem.size()] = constant;
  FASTRL_DISPATCH(read_outputs)(*this, 0);
}

void ClosedLoop::simulate(const double* state, double constant) {
  start_at(state, constant);
  FASTRL_DISPATCH(follow_feedback)(*this, 0, problem.horizon);
}

}  // namespace fastrl::mpc
