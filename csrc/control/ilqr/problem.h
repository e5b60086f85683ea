// A trajectory problem, and the two forms that iLQR keeps of it: a path, and its local model.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "base/callback.h"
#include "base/matrix.h"

namespace fastrl::ilqr {

inline constexpr double kPi = 3.141592653589793;

// A difference between two angles, the short way round.
inline double shortest_turn(double change) {
  return std::abs(change) > kPi ? std::remainder(change, 2 * kPi) : change;
}

// A function of the step and of a point, which is the state followed by the input. One call
// evaluates `count` steps from t on. Any thread may call it.
struct Function {
  // fastrl/control/ilqr/_loops.py lists the same fields.
  struct Arguments : Frame {
    const double* points;  // Coordinate i of point k is at k * point_stride + i * axis_stride.
    int64_t point_stride;
    int64_t axis_stride;
    double* out;  // (count, outputs)
    int64_t outputs;
  };

  enum Role { kDynamics, kCost, kConstraints };

  explicit operator bool() const { return bool(callback); }

  // `points` is (count, axes).
  void operator()(int64_t t, int64_t count, const double* points, double* out) const {
    Arguments frame{{}, points, axes, 1, out, outputs};
    callback(frame, t, t + count);
  }

  // For finite differences, whose `points` are (axes, stride) and may lie outside the function's
  // domain. Returns whether the call succeeded.
  bool attempt(int64_t t, int64_t count, const double* points, int64_t stride, double* out) const {
    Arguments frame{{}, points, 1, stride, out, outputs};
    return callback.attempt(frame, t, t + count);
  }

  // The number of constraints shows only when they run. Asked for -1 outputs, they write it.
  void count_outputs(int64_t t, const double* point) {
    double count = 0;
    outputs = -1;
    if (callback) (*this)(t, 1, point, &count);
    outputs = count;
  }

  Callback<Arguments> callback;
  const char* name;  // For messages.
  int axes;          // The coordinates of a point.
  int outputs;       // The numbers in a result.
  Role role;
  std::vector<int> angles = {};  // The outputs that count modulo a full turn.
};

// Minimise the sum of cost(x_t, u_t) and final_cost(x_T) along x_{t+1} = dynamics(x_t, u_t), with
// constraints(x_t, u_t) <= 0 and final_constraints(x_T) <= 0.
struct Problem {
  int size() const { return states + inputs; }
  const Function& cost_at(int64_t t) const { return t < horizon ? cost : final_cost; }
  const Function& constraints_at(int64_t t) const {
    return t < horizon ? constraints : final_constraints;
  }
  int most_constraints() const { return std::max(constraints.outputs, final_constraints.outputs); }

  int states;
  int inputs;
  int64_t horizon;
  const double* u_min;  // (inputs), with infinities where there is no bound.
  const double* u_max;
  Function dynamics;
  Function cost;
  Function final_cost;
  Function constraints;  // This and the next may have no outputs.
  Function final_constraints;
  // Each is optional, and writes its parts one after the other.
  Function dynamics_derivatives;    // f_x, f_u
  Function cost_derivatives;        // l_x, l_u, l_xx, l_uu, l_xu
  Function final_cost_derivatives;  // l_x, l_xx
};

// Adding 1 to an exponent carries into the sign bit only for an infinity or a NaN. Unlike
// std::isfinite, that test vectorises.
inline bool all_finite(const double* values, int64_t count) {
  uint64_t carries = 0;
  for (int64_t i = 0; i < count; ++i) {
    uint64_t bits;
    std::memcpy(&bits, values + i, sizeof bits);
    carries |= (bits & uint64_t{0x7ff} << 52) + (uint64_t{1} << 52);
  }
  return !(carries >> 63);
}

// A trajectory and what it costs.
struct Path {
  explicit Path(const Problem& p)
      : points(p.horizon + 1, p.size()),
        costs(p.horizon + 1),
        constraints(p.horizon + 1, p.most_constraints()) {}

  Array2d points;             // (horizon + 1, n + m). The last one's input stays 0.
  std::vector<double> costs;  // (horizon + 1), with the final cost last.
  Array2d constraints;        // (horizon + 1, most_constraints), likewise.
  double cost = 0;
  double total = 0;         // With the constraints' penalties. This is what the search lowers.
  double penalties = 0;     // The sum of their sizes.
  double strain = 0;        // The sum of each force times the size of its constraint's terms.
  double violation = 0;     // The largest constraint, or 0.
  double magnitude = 0;     // The sum of |costs|, which rounding is relative to.
  double variation = 0;     // What the steps cost above the cheapest one, at most `magnitude`.
  bool rolled_out = false;  // Whether each state follows from the point before by the dynamics.
};

// Linear dynamics and a quadratic cost for each step, in deviations from a path. A step's block
// has a column for each of (1, x, u), so that one product updates a gradient and its Hessian
// together. Its rows are padded with zeros.
struct Expansion {
  explicit Expansion(const Problem& p)
      : stride(padded(1 + p.size())),
        dynamics(p.horizon + 1, (1 + p.states) * stride),
        costs(p.horizon + 1, p.size() * stride),
        constraints(p.horizon + 1, p.most_constraints() * stride) {
    for (int64_t t = 0; t < p.horizon; ++t) dynamics[t][0] = 1;
  }

  // The derivatives of the next state's coordinate j, of constraint j and of the cost, along axis
  // i.
  double& jacobian(int64_t t, int j, int i) { return dynamics[t][(1 + j) * stride + 1 + i]; }
  double& gradient(int64_t t, int j, int i) { return constraints[t][j * stride + i]; }
  double& slope(int64_t t, int i) { return costs[t][i * stride]; }
  double& hessian(int64_t t, int i, int k) { return costs[t][i * stride + 1 + k]; }
  double& curvature(int64_t t, int i) { return hessian(t, i, i); }

  // About what axis i costs over the path, going by its slopes and curvatures. It is infinite if
  // the cost is linear in it, and NaN if the cost does not depend on it.
  double implied_cost(int i) {
    double slopes = 0, curvatures = 0;
    for (int64_t t = 0; t < costs.rows(); ++t) {
      slopes += std::abs(slope(t, i)), curvatures += std::abs(curvature(t, i));
    }
    return slopes * (slopes / curvatures);
  }

  int64_t stride;
  Array2d dynamics;     // Maps (1, x, u) to the next (1, x). The last block is padding.
  Array2d costs;        // A row for each of (x, u): its slope, then its second derivatives.
  Array2d constraints;  // A row for each: its gradient in (x, u).
};

}  // namespace fastrl::ilqr
