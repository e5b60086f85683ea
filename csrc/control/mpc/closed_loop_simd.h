// The closed loop's two passes: forces act backwards in time, and the plant moves forwards.

#include "control/mpc/rows_simd.h"

using namespace mpc;

// The linear part of the Riccati recursion, which uses up the forces before step `end`.
inline void respond_to_forces(ClosedLoop& loop, int64_t end) {
  const int n = loop.problem.states, m = loop.problem.inputs;
  // Half the slope of the cost-to-go, and of one step and what follows it.
  double *slope = loop.scratch[0], *joint = loop.scratch[1];
  std::fill_n(slope, n, 0);
  for (int64_t t = end - 1; t >= 0; --t) {
    double* forces = loop.forces[t];
    for (int i = 0; i < n; ++i) forces[i] += slope[i];
    sum_rows(forces, loop.step(t).effects, loop.problem.entries(), joint);
    std::fill_n(forces, loop.forces.stride(), 0);

    const double* U = &loop.problem.roots[t * m * m];
    double* push = &loop.pushes[t * m];  // Solves U'U push = -(the slope in the input).
    for (int j = 0; j < m; ++j) {
      push[j] = -joint[n + j];
      add_multiple(joint[n + j], loop.feedback[t * m + j], n, joint);
      for (int i = 0; i < j; ++i) push[j] -= U[i * m + j] * push[i];
      push[j] /= U[j * m + j];
    }
    for (int j = m - 1; j >= 0; --j) {
      for (int i = j + 1; i < m; ++i) push[j] -= U[j * m + i] * push[i];
      push[j] /= U[j * m + j];
    }
    std::swap(slope, joint);
  }
}

inline void read_outputs(ClosedLoop& loop, int64_t t) {
  const Array2d& readout = loop.step(std::max<int64_t>(t - 1, 0)).readout;
  sum_rows(loop.path[t], readout, loop.problem.states, loop.outputs[t]);
}

// From the point at t to the next state and its outputs.
inline void advance(ClosedLoop& loop, int64_t t) {
  sum_rows(loop.path[t], loop.step(t).motion, loop.problem.size() + 1, loop.path[t + 1]);
  if (loop.problem.outputs) read_outputs(loop, t + 1);
}

inline void follow_feedback(ClosedLoop& loop, int64_t begin, int64_t end) {
  const int n = loop.problem.states, m = loop.problem.inputs;
  double* input = loop.scratch[0];
  for (int64_t t = begin; t < end; ++t) {
    double* point = loop.path[t];
    for (int j = 0; j < m; ++j) input[j] = dot(loop.feedback[t * m + j], point, loop.path.stride());
    for (int j = 0; j < m; ++j) point[n + j] = input[j] + loop.pushes[t * m + j];
    advance(loop, t);
  }
}
