// The backward pass: the best feedback for an expansion, within the input bounds.
#pragma once

#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// The change of input that goes with a change dx of state: rows[t] times (step length, dx).
struct Policy {
  explicit Policy(const Problem& p)
      : stride(row_stride(1 + p.states)), rows(p.horizon, p.inputs * stride) {}

  // What the expansion expects the cost to fall by.
  double promise(double length = 1) const { return -length * (slope + 0.5 * length * curvature); }

  int64_t stride;
  Blocks rows;
  double slope = 0;
  double curvature = 0;
};

enum class Shape {
  kConvex,    // The policy is the minimum.
  kSaddle,    // The policy is a direction in which the expansion curves down.
  kSingular,  // The policy means nothing.
};

// `damping` is added to the diagonal of every step's Hessian in (x, u).
Shape backward_pass(const Problem& problem, const Path& path, const Expansion& expansion,
                    const double* damping, Policy& policy);

}  // namespace fastrl::ilqr
