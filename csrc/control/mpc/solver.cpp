#include "control/mpc/solver.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <utility>

namespace fastrl::mpc {
namespace {

// At these first stiffnesses an ordinary bound is exceeded only by rounding. The inputs' is higher,
// so that in a conflict the states' bounds are the ones exceeded.
constexpr double kStateStiffness = 1e16;
constexpr double kInputStiffness = 1e20;
constexpr double kStiffening = 1e6;
constexpr double kMostStiffness = 1e302;

// Riding a bound against an unstable zero amplifies rounding. A later bound may then be exceeded
// while it is off, yet have a slightly negative multiplier while it is on. Solver::release_ keeps
// it on, and rises between these limits until such a cycle ends.
constexpr double kLeastRelease = 1e-14;
constexpr double kMostRelease = 1e-8;

// The limits of the first attempt, on the whole horizon, before shorter horizons are tried.
constexpr int kFirstRounds = 3;
constexpr int64_t kFirstDualSteps = 100;

// How much larger than all else multipliers must be, for them to count as cancelling each other.
constexpr double kCancellation = 1e12;

}  // namespace

Solver::Solver(const Problem& problem)
    : problem_(problem),
      least_squares_(problem),
      centre_(problem.size()),
      start_(problem.size()),
      rounding_scale_(problem.size()),
      stiffness_(problem.size()) {
  for (int i = 0; i < problem.size(); ++i) {
    const bool fixed = problem.lower[i] == problem.upper[i];
    if (std::isfinite(problem.lower[i]) && !fixed) bounds_.push_back({i, -1, false});
    if (std::isfinite(problem.upper[i])) bounds_.push_back({i, 1, fixed});
  }
  active_.resize(problem.horizon * bounds_.size());
  earlier_active_.resize(active_.size());
  extent_.resize(active_.size());
  excess_.resize(active_.size());
  trial_.resize(active_.size());
}

double Solver::entry(int64_t t, int index) const {
  const double value = least_squares_.path[t][index] + centre_[index];
  if (t == 0 && index < problem_.states) return value;
  return std::clamp(value, problem_.lower[index], problem_.upper[index]);
}

Status Solver::solve(const double* state) {
  centre_on(state);
  guess_from_last_call();
  steps_ = problem_.horizon;
  Status status = enforce_bounds(kFirstRounds, kFirstDualSteps);
  if (status != Status::kUnsolved) return status;

  // An unstable plant's multipliers grow exponentially with the horizon, and bury a conflict near
  // the start. So the horizon grows too, and the first that is infeasible settles the matter.
  std::fill(excess_.begin(), excess_.end(), 0);
  double log_size = 0;
  for (steps_ = 1;; steps_ = std::min(2 * steps_, problem_.horizon)) {
    status = enforce_bounds(INT_MAX, 1000 + 50 * steps_);
    if (status != Status::kSolved || steps_ == problem_.horizon) return status;

    // A runaway that will outgrow the stiffest penalty is refused now, and not after minutes.
    const double earlier = std::exchange(log_size, log_size_at_end());
    const double growth = (log_size - earlier) * 2 * (problem_.horizon - steps_) / steps_;
    if (earlier > std::log(1e20) && 2 * (log_size + growth) > std::log(kMostStiffness)) {
      return Status::kUnsolved;
    }
  }
}

// The logarithm of the largest entry of the path's last state, each in its unit.
double Solver::log_size_at_end() const {
  double size = 1;
  for (int i = 0; i < problem_.states; ++i) {
    size = std::max(size, std::abs(least_squares_.path[steps_][i]) / problem_.units[i]);
  }
  return std::log(size);
}

// The warm start. While a plant moves, the active set shifts one stage earlier with each call, and
// once it has settled the set stays put. The guess is whichever would have been better last time.
void Solver::guess_from_last_call() {
  const size_t count = bounds_.size();
  int64_t votes_to_shift = 0;
  for (size_t i = count; i < active_.size(); ++i) {
    const char active = active_[i - count];
    votes_to_shift += (active == earlier_active_[i]) - (active == earlier_active_[i - count]);
  }
  if (votes_to_shift > 0) std::copy(excess_.begin() + count, excess_.end(), excess_.begin());
  earlier_active_ = active_;
}

// Measures each entry from the value nearest to 0 between its start and its goal. A plant far from
// the origin then keeps its digits, and so does one on its way there.
void Solver::centre_on(const double* state) {
  for (int i = 0; i < problem_.size(); ++i) {
    const double goal =
        std::clamp(least_squares_.reference[i], problem_.lower[i], problem_.upper[i]);
    const double start = i < problem_.states ? state[i] : goal;
    // A state that is where the last plan took it has the rounding of where it came from.
    const double last_size = rounding_scale_[i];
    const bool followed = std::abs(start - entry(1, i)) < 1e-13 * last_size;
    centre_[i] = std::clamp(0.0, std::min(start, goal), std::max(start, goal));
    start_[i] = start - centre_[i];
    rounding_scale_[i] = std::max(std::abs(start_[i]), followed ? last_size : 0);
  }
  for (Bound& bound : bounds_) {
    const std::vector<double>& values = bound.sign > 0 ? problem_.upper : problem_.lower;
    bound.value = values[bound.entry] - centre_[bound.entry];
  }
  least_squares_.set_centre(centre_);
}

// Each round minimises the penalised cost, and stiffens the penalties of each entry that exceeds a
// bound, until none does. Stiffer penalties can amplify more rounding than they remove, so the last
// round that was within the fallback tolerance is kept to go back to.
Status Solver::enforce_bounds(int most_rounds, int64_t most_dual_steps) {
  const int size = problem_.size();
  std::fill(stiffness_.begin(), stiffness_.end(), kInputStiffness);
  std::fill_n(stiffness_.begin(), problem_.states, kStateStiffness);
  std::vector<double> before(size, INFINITY);  // Each entry's excess when it was last stiffened.
  std::vector<double> fallback_stiffness;
  std::vector<char> fallback_active;
  release_ = kLeastRelease;
  for (int round = 0; round < most_rounds && minimise(most_dual_steps, round == 0); ++round) {
    const double* last = least_squares_.path[steps_];
    if (!std::all_of(last, last + size, [](double x) { return std::isfinite(x); })) break;

    const auto [excess, beyond_leeway, cycled] = measure_violations();
    bool usable = true;
    std::vector<int> to_stiffen;
    for (int i = 0; i < size; ++i) {
      if (beyond_leeway[i] > 0) {
        usable &= beyond_leeway[i] <= fallback_tolerance(i);
        before[i] = INFINITY;
      }
      // Within the leeway, an entry is stiffened only for as long as that helps.
      if (excess[i] > 0 && excess[i] <= before[i] / 10) to_stiffen.push_back(i);
    }
    if (!usable && !fallback_stiffness.empty()) break;
    if (cycled && release_ < kMostRelease) {
      release_ *= 100;
      continue;
    }
    if (to_stiffen.empty()) return Status::kSolved;
    if (proves_infeasible()) return Status::kInfeasible;
    if (usable) fallback_stiffness = stiffness_, fallback_active = active_;
    for (const int i : to_stiffen) {
      if (stiffness_[i] == kMostStiffness) return usable ? Status::kSolved : Status::kUnsolved;
      before[i] = excess[i];
      stiffness_[i] = std::min(stiffness_[i] * kStiffening, kMostStiffness);
    }
  }
  if (fallback_stiffness.empty()) return Status::kUnsolved;
  stiffness_ = fallback_stiffness;
  return_to(fallback_active);
  return Status::kSolved;
}

Solver::Violations Solver::measure_violations() const {
  const int count = bounds_.size();
  Violations found{std::vector<double>(problem_.size()), std::vector<double>(problem_.size())};
  for (int64_t t = 0, at = 0; t < steps_; ++t) {
    for (int b = 0; b < count; ++b, ++at) {
      const Bound& bound = bounds_[b];
      const int i = bound.entry;
      if (!bound.binds(excess_[at])) continue;
      // The active-set method has dropped this bound, and only the feedback's rounding exceeds it.
      if (!active_[at] && excess_[at] <= 1e-14 * feedback_terms(t, i)) continue;
      const Tolerance allowed = tolerance(t, b);
      // The path, which has more rounding than the residuals, must confirm them.
      const double on_path = std::abs(bounded_value(t, bound) - bound.value);
      const double excess = std::max(std::abs(excess_[at]), on_path > allowed.leeway ? on_path : 0);
      if (excess > allowed.goal) found.beyond_goal[i] = std::max(found.beyond_goal[i], excess);
      if (excess <= allowed.leeway) continue;
      found.beyond_leeway[i] = std::max(found.beyond_leeway[i], excess);
      found.cycled |= !active_[at];
    }
  }
  return found;
}

// How far the terms of the LQR's feedback at step t would move an entry, if they did not cancel.
// The feedback's rounding is relative to this.
double Solver::feedback_terms(int64_t t, int entry) const {
  const int m = problem_.inputs;
  const double* point = least_squares_.path[t];
  double sum = 0;
  for (int j = 0; j < m; ++j) {
    const double* row = least_squares_.feedback[t * m + j];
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
    const double *row = least_squares_.dynamics[i], *point = least_squares_.path[t];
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
    moved = std::max(moved, std::abs(least_squares_.path[t][entry] - start_[entry]));
  }
  return 1e-9 * std::min(moved, problem_.units[entry]);
}

// Farkas's lemma. Each active bound exerts a force on z, its multiplier, and z is the sum of the
// forces. If those up to some stage dwarf both z and all later ones, they cancel each other: no
// input changes their weighted excess, and the problem is infeasible if that is beyond the leeway.
bool Solver::proves_infeasible() {
  const int count = bounds_.size();
  const auto multiplier = [&](int64_t t, int b) {
    const int i = bounds_[b].entry;
    const double excess = active_[t * count + b] ? std::abs(excess_[t * count + b]) : 0;
    return stiffness_[i] * (excess / problem_.units[i]);
  };
  int64_t last = -1;   // Of the stages whose forces cancel.
  double largest = 0;  // Of the forces and z from this stage on.
  for (int64_t t = steps_ - 1; t >= 0; --t) {
    double z = 0, force = 0;
    for (int j = 0; j < problem_.inputs; ++j) {
      z = std::max(z, std::abs(least_squares_.departures[t * problem_.inputs + j]));
    }
    for (int b = 0; b < count; ++b) force = std::max(force, multiplier(t, b));
    if (last < 0 && force > kCancellation * largest) last = t;
    largest = std::max({largest, force, z});
    if (!(largest > kCancellation * z)) last = -1;
  }

  double weighted_excess = 0, strongest = 0;
  for (int64_t t = 0; t <= last; ++t) {
    for (int b = 0; b < count; ++b) {
      const Bound& bound = bounds_[b];
      const double force = multiplier(t, b), excess = excess_[t * count + b];
      if (force == 0) continue;
      const double beyond = std::abs(excess) - tolerance(t, b).leeway;
      weighted_excess += force * (beyond / problem_.units[bound.entry]);
      if (bound.entry < problem_.states && force > strongest) {
        strongest = force;
        conflict_ = {t + 1, bound.entry, bound.sign * excess > 0};
      }
    }
  }
  return weighted_excess > 0 && strongest > 0;
}

}  // namespace fastrl::mpc
