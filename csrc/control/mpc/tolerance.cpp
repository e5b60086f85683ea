// How closely each bound can and must be kept.

#include <algorithm>
#include <cmath>

#include "control/mpc/solver.h"

namespace fastrl::mpc {

// How far the terms of the LQR's feedback at step t would move an entry, if they did not cancel.
// The feedback's rounding is relative to this.
double Solver::feedback_terms(int64_t t, int entry) const {
  const int m = problem_.inputs;
  const double* point = least_squares_.path()[t];
  double sum = 0;
  for (int j = 0; j < m; ++j) {
    const double* row = least_squares_.feedback()[t * m + j];
    double terms = 0;
    for (int k = 0; k <= problem_.size(); ++k) terms += std::abs(row[k] * point[k]);
    sum += problem_.reach[int64_t{entry} * m + j] * terms;
  }
  return sum;
}

// A bound's own scale depends neither on the origin nor on other entries' bounds. For an input it
// is the bound itself, and for a state its motion in this step. Apart from a share of that, only
// the rounding of the terms that make up the entry is allowed for.
Solver::Tolerance Solver::tolerance(int64_t t, int b) const {
  const Bound& bound = bounds_[b];
  const int n = problem_.states, i = bound.entry;
  const double extent = extent_[t * bounds_.size() + b];
  double scale = std::abs(bound.value), terms = scale;
  if (i < n) {
    const double *row = least_squares_.dynamics()[i], *point = least_squares_.path()[t];
    scale = std::abs(bounded_value(t, bound) - point[i]);
    for (int j = n; j < problem_.size(); ++j) scale += std::abs(row[j] * point[j]);
    for (int j = 0; j <= problem_.size(); ++j) terms += std::abs(row[j] * point[j]);
  }
  // An entry at rest on a bound of 0 has no scale, so its earlier sizes and the feedback's
  // terms stand in for one.
  const bool zero = bound.value == 0;
  const double noise = 1e-13 * scale + 1e-15 * terms + (zero ? 1e-14 * extent : 0) + kTiny;
  const double fallback_scale = zero ? std::max(feedback_terms(0, i), feedback_terms(t, i)) : 0;
  const double goal = 2 * noise + 1e-12 * scale + 1e-20 * fallback_scale;
  // A far reference makes those terms huge, so their rounding counts only while it costs little.
  const double rounding = 1e-14 * (terms + extent + std::abs(centre_[i])) +
                          std::min(1e-11 * fallback_scale, 1e-10 * problem_.units[i]);
  return {noise, goal, 4 * goal + (i < n ? 1e-7 : 1e-10) * scale + rounding};
}

// The excess that a state may keep if no stiffness removes it: a share of how far the plan moves
// that state, but not of a runaway.
double Solver::fallback_tolerance(int entry) const {
  if (entry >= problem_.states) return 0;
  double moved = 0;
  for (int64_t t = 1; t <= steps_; ++t) {
    moved = std::max(moved, std::abs(least_squares_.path()[t][entry] - start_[entry]));
  }
  return 1e-9 * std::min(moved, problem_.units[entry]);
}

}  // namespace fastrl::mpc
