// The plant under its LQR, which is the best path until a bound exerts a force on it.
#pragma once

#include <vector>

#include "base/matrix.h"
#include "control/mpc/problem.h"

namespace fastrl::mpc {

// All coordinates are measured from the centre that was last set, and outputs from that centre's.
// A row is an affine function of a point, laid out as (x, u, 1) and padded by zeros. The members
// are open to the kernels of closed_loop_simd.h.
class ClosedLoop {
 public:
  struct Step {
    Array2d effects;  // A row for each entry: the next state, the input and the next outputs.
    Array2d motion;   // The point times this is the next point, with no input yet.
    Array2d readout;  // (n, p): C'
  };

  explicit ClosedLoop(const Problem& problem);  // The problem must outlive it.

  void set_task(const Task& task);                     // It must live until the next is set.
  void set_centre(const std::vector<double>& centre);  // (n + m)

  // A force adds 2 * force * entry to the cost. apply_forces() replaces the pushes by the response
  // to those that were added since it was last called.
  void add_force(int64_t t, int entry, double force);
  void apply_forces();

  // Each starts at `state` (n). With a `constant` of 0 the task drops out, and leaves the response
  // to the state and the pushes alone.
  void start_at(const double* state, double constant = 1);
  void simulate(const double* state, double constant = 1);

  const Step& step(int64_t t) const { return steps_[t * varies_]; }
  double at(int64_t t, int entry) const {
    return entry < problem.size() ? path[t][entry] : outputs[t][entry - problem.size()];
  }
  // What the bounds of step t apply to.
  double bounded(int64_t t, int entry) const {
    return at(t + (entry < problem.states || entry >= problem.size()), entry);
  }

  const Problem& problem;
  Task task{};
  Array2d feedback;            // (Tm) rows: the LQR's input
  std::vector<double> pushes;  // (T, m): what forces add to that
  Array2d forces;              // (T, entries)
  Array2d path;                // (T + 1) points
  Array2d outputs;             // (T + 1, p)
  Array2d scratch;

 private:
  void lay_out_steps();
  void drift_from(int64_t t, const double* point, const double* next, double* out) const;

  std::vector<Step> steps_;  // One serves for all, unless the plant or its drift varies.
  bool varies_ = false;
  std::vector<double> centre_;
  std::vector<double> feedforward_;  // (T, m): the LQR's u - u_ref where x = x_ref.
  int64_t forced_ = 0;               // There is no force from this step on.
};

}  // namespace fastrl::mpc
