// The backward pass: the best feedback for an expansion, within the input bounds.
#pragma once

#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// The change of input that goes with a change dx of state: rows[t] times (step length, dx). Each of
// the T blocks is (m, 1 + n), with rows `stride` apart: the feedforward step, and then the gains.
struct Policy {
  explicit Policy(const Problem& p)
      : stride(row_stride(1 + p.states)), rows(p.horizon, p.inputs * stride) {}

  // How far the expansion predicts the cost to fall in a step of this length.
  double expected_drop(double length = 1) const {
    return -length * (slope + 0.5 * length * curvature);
  }

  int64_t stride;
  Blocks rows;
  double slope = 0;  // This and `curvature` are derivatives of the total cost in the step length.
  double curvature = 0;
};

enum class Convexity {
  kConvex,    // The policy is the minimum.
  kSaddle,    // The policy is a direction in which the expansion curves down.
  kSingular,  // The policy means nothing.
};

// Writes `policy`. `damping` (n + m), unless it is null, is added to the diagonal of every step's
// Hessian in (x, u). The inputs on `path` say how much room is left to their bounds.
Convexity backward_pass(const Problem& problem, const Path& path, const Expansion& expansion,
                        const double* damping, Policy& policy);

}  // namespace fastrl::ilqr
