// Judges a path: whether each bound holds on its own scale, or is proved unable to.

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "control/mpc/solver.h"

namespace fastrl::mpc {
namespace {

// How much larger than all else multipliers must be, for them to count as cancelling each other.
constexpr double kCancellation = 1e12;

}  // namespace

void Solver::measure_extents() {
  const int n = problem_.states, width = bounds_.entries.size();
  for (int k = 0; k < width; ++k) {
    const int i = bounds_.entries[k];
    double extent = i < n ? warm_start.rounding_scale[i] : 0, travel = 0;
    for (int j = 0; i >= problem_.size() && j < n; ++j) {
      extent +=
          std::abs(loop_.step(0).readout[j][i - problem_.size()]) * warm_start.rounding_scale[j];
    }
    for (int64_t t = 0; t < steps_; ++t) {
      extent_[t * width + k] = extent = std::max(extent, std::abs(loop_.bounded(t, i)));
      if (soft_)
        travel_[t * width + k] = travel =
            std::max(travel, std::abs(loop_.bounded(t, i) - loop_.at(0, i)));
    }
  }
}

// The proposed path is the best one under forces of the right sign from its active bounds. So it is
// the minimum if it lies on those and within the rest. A share of the rounding of the LQR's path
// counts as error, since forces that cancel a huge value may hit a bound by luck.
bool Solver::keeps_bounds_exactly() {
  measure_extents();
  const int count = bounds_.count();
  for (int64_t t = 0, at = 0; t < steps_; ++t) {
    for (int b = 0; b < count; ++b, ++at) {
      double error = Bounds::sign(b) * (condensed_->values[at / 2] - bounds_.limits[at]);
      if (warm_start.holds[at] == Hold::kActive) {
        error = std::abs(error) + 0.01 * DBL_EPSILON * std::abs(condensed_->unforced[at / 2]);
      }
      if (!(error <= 0 || error <= tolerance(t, b).rounded)) return false;
    }
  }
  const double* last = loop_.path[steps_];
  return std::all_of(last, last + problem_.states, [](double x) { return std::isfinite(x); });
}

Solver::Violations Solver::measure_violations() const {
  const int count = bounds_.count(), entries = problem_.entries();
  Violations found{std::vector<double>(entries), std::vector<double>(entries)};
  for (int64_t t = 0, at = 0; t < steps_; ++t) {
    for (int b = 0; b < count; ++b, ++at) {
      const int i = bounds_.entry(b);
      const Hold wanted = hold_for(b, excess_[at]);
      const bool active = holds_[at] == Hold::kActive;
      if (wanted == Hold::kOff || (wanted == Hold::kYielding && holds_[at] == wanted)) continue;
      // The path, which has more rounding than the residuals, must confirm them.
      const double on_path = std::abs(excess_on_path(t, b));
      // The active-set method has dropped this bound, and only the feedback's rounding crosses it.
      if (!active && on_path <= 1e-14 * feedback_terms(t, i)) continue;
      const Tolerance allowed = tolerance(t, b);
      if (active && excess_[at] <= allowed.goal && on_path <= allowed.own_leeway) continue;
      const double most = leeway(t, b);
      const double excess = active ? std::max(excess_[at], on_path > most ? on_path : 0) : on_path;
      if (excess > allowed.goal) found.beyond_goal[i] = std::max(found.beyond_goal[i], excess);
      if (excess <= most) continue;
      found.beyond_leeway[i] = std::max(found.beyond_leeway[i], excess);
      found.cycled |= !active;
    }
  }
  return found;
}

// How far the terms of the LQR's feedback at step t would move an entry, if they did not cancel.
// The feedback's rounding is relative to this.
double Solver::feedback_terms(int64_t t, int entry) const {
  const int m = problem_.inputs;
  const double* point = loop_.path[t];
  double sum = 0;
  for (int j = 0; j < m; ++j) {
    const double* row = loop_.feedback[t * m + j];
    double terms = std::abs(loop_.pushes[t * m + j]);
    for (int k = 0; k <= problem_.size(); ++k) terms += std::abs(row[k] * point[k]);
    sum += problem_.reach[int64_t{entry} * m + j] * terms;
  }
  return sum;
}

// A bound's own scale depends neither on the origin nor on other entries' bounds. For a command it
// is the bound itself, and for a state or an output its motion in this step. Apart from a share of
// that, only the rounding of the terms that make up the entry is allowed for.
Solver::Tolerance Solver::tolerance(int64_t t, int b) const {
  const int n = problem_.states, size = problem_.size(), i = bounds_.entry(b);
  const int64_t at = t * bounds_.count() + b;
  const double limit = bounds_.limits[at], extent = extent_[at / 2];
  const bool command = problem_.is_command(i);
  const ClosedLoop::Step& step = loop_.step(t);
  const double* point = loop_.path[t];
  double scale = std::abs(limit), terms = scale, offset = 0;
  if (!command) {
    scale = std::abs(loop_.bounded(t, i) - loop_.at(t, i));
    for (int j = n; j < size; ++j) scale += std::abs(step.effects[i][j] * point[j]);
  }
  const auto add_terms = [&](int k, double share) {
    offset += std::abs(share * centre_[k]);
    for (int j = 0; k < n && j <= size; ++j)
      terms += std::abs(share * step.effects[k][j] * point[j]);
  };
  if (i < size) add_terms(i, 1);
  for (int k = 0; i >= size && k < n; ++k) add_terms(k, step.readout[k][i - size]);

  const double coarseness = soft_ && !command ? coarseness_ * travel_[at / 2] : 0;

  // An entry at rest on a bound of 0 has no scale, so its earlier sizes and the feedback's
  // terms stand in for one.
  const bool zero = limit == 0;
  const double noise =
      1e-13 * scale + 1e-15 * terms + (zero ? 1e-14 * extent : 0) + coarseness + kTiny;
  const double fallback_scale = zero ? std::max(feedback_terms(0, i), feedback_terms(t, i)) : 0;
  const double goal = 2 * noise + 1e-12 * scale + 1e-20 * fallback_scale;
  const double rounding = 1e-14 * (terms + extent + offset) + feedback_rounding(fallback_scale, i);
  return {noise, goal, goal + rounding / 2, 4 * goal + (command ? 1e-10 : 1e-7) * scale + rounding};
}

// A far reference makes the feedback's terms huge, so their rounding counts only while it costs
// little.
double Solver::feedback_rounding(double terms, int entry) const {
  return std::min(1e-11 * terms, 1e-10 * problem_.units[entry]);
}

// The rounding of earlier inputs can leave a state at rest just beyond its bound.
double Solver::leeway(int64_t t, int b) const {
  const int i = bounds_.entry(b);
  const double inherited = problem_.is_command(i) ? 0 : feedback_rounding(feedback_terms(0, i), i);
  return tolerance(t, b).own_leeway + inherited;
}

// The excess that an entry may keep if no stiffness removes it: a share of how far the plan moves
// that entry, but not of a runaway.
double Solver::fallback_tolerance(int entry) const {
  double moved = 0;
  for (int64_t t = 0; t < steps_; ++t) {
    moved = std::max(moved, std::abs(loop_.bounded(t, entry) - loop_.at(0, entry)));
  }
  return 1e-9 * std::min(moved, problem_.units[entry]);
}

// Farkas's lemma. Each active bound exerts a force on z, its multiplier, and z is the sum of the
// forces. If those up to some stage dwarf both z and all later ones, they cancel each other: no
// input changes their weighted excess, and the problem is infeasible if that is beyond the leeway.
bool Solver::proves_infeasible() {
  const int count = bounds_.count();
  const auto multiplier = [&](int64_t t, int b) {
    const int64_t at = t * count + b;
    const double excess = holds_[at] == Hold::kActive ? std::abs(excess_[at]) : 0;
    return spring(b).stiffness * (excess / problem_.units[bounds_.entry(b)]);
  };
  int64_t last = -1;   // Of the stages whose forces cancel.
  double largest = 0;  // Of the forces and z from this stage on.
  for (int64_t t = steps_ - 1; t >= 0; --t) {
    double z = 0, force = 0;
    for (int j = 0; j < problem_.inputs; ++j) {
      z = std::max(z, std::abs(least_squares_->departures[t * problem_.inputs + j]));
    }
    for (int b = 0; b < count; ++b) force = std::max(force, multiplier(t, b));
    if (last < 0 && force > kCancellation * largest) last = t;
    largest = std::max({largest, force, z});
    if (!(largest > kCancellation * z)) last = -1;
  }

  double weighted_excess = 0, strongest = 0;
  for (int64_t t = 0; t <= last; ++t) {
    for (int b = 0; b < count; ++b) {
      const int i = bounds_.entry(b);
      const double force = multiplier(t, b), excess = excess_[t * count + b];
      if (force == 0) continue;
      const double beyond = std::abs(excess) - leeway(t, b);
      weighted_excess += force * (beyond / problem_.units[i]);
      if (!problem_.is_command(i) && force > strongest) {
        strongest = force;
        conflict_ = {t, i, Bounds::sign(b) * excess > 0};
      }
    }
  }
  return weighted_excess > 0 && strongest > 0;
}

}  // namespace fastrl::mpc
