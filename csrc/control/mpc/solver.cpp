#include "control/mpc/solver.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace fastrl::mpc {
namespace {

// An ordinary bound is then exceeded only by rounding. In a conflict, it is the states that give.
constexpr double kStateStiffness = 1e16;
constexpr double kInputStiffness = 1e20;
constexpr double kStiffening = 1e6;
constexpr double kMostStiffness = 1e302;

// Riding a bound against an unstable zero amplifies rounding. A later bound may then be exceeded
// while it is off, and pull the wrong way by a hair while it is on. It stays on, up to this share.
constexpr double kLeastRelease = 1e-14;
constexpr double kMostRelease = 1e-8;

constexpr int kQuickRounds = 3;  // Of stiffening, before shorter horizons are tried.

// How much larger than all else multipliers must be, for them to count as cancelling each other.
constexpr double kCancellation = 1e12;

}  // namespace

Solver::Solver(const Problem& problem)
    : problem_(problem),
      least_squares_(problem),
      centre_(problem.size()),
      start_(problem.size()),
      past_(problem.size()),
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

void Solver::set_reference(const double* reference) {
  reference_ = reference;
  least_squares_.set_reference(reference);
}

double Solver::entry(int64_t t, int index) const {
  const double value = least_squares_.path()[t][index] + centre_[index];
  if (t == 0 && index < problem_.states) return value;
  return std::clamp(value, problem_.lower[index], problem_.upper[index]);
}

Status Solver::solve(const double* state) {
  centre_on(state);
  guess_from_last_call();
  steps_ = problem_.horizon;
  Status status = enforce(false);
  if (status != Status::kUnsolved) return status;

  // An unstable plant's multipliers grow exponentially with the horizon, and bury a conflict near
  // the start. So the horizon grows too, and the first that is infeasible settles the matter.
  std::fill(excess_.begin(), excess_.end(), 0);
  double log_size = 0;
  for (steps_ = 1;; steps_ = std::min(2 * steps_, problem_.horizon)) {
    status = enforce(true);
    if (status != Status::kSolved || steps_ == problem_.horizon) return status;

    // A runaway that will outgrow the stiffest penalty is refused now, and not after minutes.
    const double earlier = std::exchange(log_size, log_size_at_end());
    const double growth = (log_size - earlier) * 2 * (problem_.horizon - steps_) / steps_;
    if (earlier > std::log(1e20) && 2 * (log_size + growth) > std::log(kMostStiffness)) {
      return Status::kUnsolved;
    }
  }
}

double Solver::log_size_at_end() const {
  double size = 1;
  for (int i = 0; i < problem_.states; ++i) {
    size = std::max(size, std::abs(least_squares_.path()[steps_][i]) / problem_.units[i]);
  }
  return std::log(size);
}

// A plant on its way finds the last active set one stage earlier, and one that has settled finds it
// where it was. The guess is whichever would have been better at the last call.
void Solver::guess_from_last_call() {
  const size_t count = bounds_.size();
  int64_t lead = 0;
  for (size_t i = count; i < active_.size(); ++i) {
    const char active = active_[i - count];
    lead += (active == earlier_active_[i]) - (active == earlier_active_[i - count]);
  }
  if (lead > 0) std::copy(excess_.begin() + count, excess_.end(), excess_.begin());
  earlier_active_ = active_;
}

// Measures each entry from the value nearest to 0 between its start and its goal. A plant far from
// the origin then keeps its digits, and so does one on its way there.
void Solver::centre_on(const double* state) {
  for (int i = 0; i < problem_.size(); ++i) {
    const double goal = std::clamp(reference_[i], problem_.lower[i], problem_.upper[i]);
    const double start = i < problem_.states ? state[i] : goal;
    // A state that is where the last plan took it has the rounding of where it came from.
    const double last_size = past_[i];
    const bool followed = std::abs(start - entry(1, i)) < 1e-13 * last_size;
    centre_[i] = std::clamp(0.0, std::min(start, goal), std::max(start, goal));
    start_[i] = start - centre_[i];
    past_[i] = std::max(std::abs(start_[i]), followed ? last_size : 0);
  }
  for (Bound& bound : bounds_) {
    const double* values = bound.sign > 0 ? problem_.upper : problem_.lower;
    bound.value = values[bound.entry] - centre_[bound.entry];
  }
  least_squares_.set_centre(centre_);
}

// Stiffens the penalties of each entry that exceeds a bound, until none does. Unless `thorough`,
// it gives up at the first difficulty.
Status Solver::enforce(bool thorough) {
  const int size = problem_.size(), count = bounds_.size();
  for (int i = 0; i < size; ++i) {
    stiffness_[i] = i < problem_.states ? kStateStiffness : kInputStiffness;
  }
  std::vector<double> before(size, INFINITY);  // Each entry's excess when it was last stiffened.
  std::vector<double> good_stiffness;          // Of the last round that would do as a last resort.
  std::vector<char> good_active;
  release_ = kLeastRelease;
  for (int round = 0; thorough || round < kQuickRounds; ++round) {
    if (!minimise(thorough, round == 0)) break;
    const double* last = least_squares_.path()[steps_];
    if (!std::all_of(last, last + size, [](double x) { return std::isfinite(x); })) break;

    std::vector<double> worst(size), beyond_leeway(size);
    bool good = true, cycled = false;
    for (int64_t t = 0; t < steps_; ++t) {
      for (int b = 0; b < count; ++b) {
        const int64_t at = t * count + b;
        const int i = bounds_[b].entry;
        if (!bounds_[b].binds(excess_[at])) continue;
        // A bound that was tried and turned down is exceeded only by the feedback's rounding.
        if (!active_[at] && excess_[at] <= 1e-14 * pressure(t, i)) continue;
        const Tolerance allowed = tolerance(t, b);
        // The path, which has more rounding than the residuals, must confirm them.
        const double on_path = std::abs(bounded_value(t, bounds_[b]) - bounds_[b].value);
        const double excess =
            std::max(std::abs(excess_[at]), on_path > allowed.leeway ? on_path : 0);
        if (excess > allowed.goal) worst[i] = std::max(worst[i], excess);
        if (excess <= allowed.leeway) continue;
        before[i] = INFINITY;
        beyond_leeway[i] = std::max(beyond_leeway[i], excess);
        cycled |= !active_[at];
      }
    }
    for (int i = 0; i < size; ++i) good &= !beyond_leeway[i] || beyond_leeway[i] <= last_resort(i);
    if (!good && !good_stiffness.empty()) break;
    if (cycled && release_ < kMostRelease) {
      release_ *= 100;
      continue;
    }
    // Within the leeway, an entry is stiffened only for as long as that helps.
    std::vector<int> exceeded;
    for (int i = 0; i < size; ++i) {
      if (worst[i] > 0 && worst[i] <= before[i] / 10) exceeded.push_back(i);
    }
    if (exceeded.empty()) return Status::kSolved;
    if (proves_infeasible()) return Status::kInfeasible;
    if (good) good_stiffness = stiffness_, good_active = active_;
    for (const int i : exceeded) {
      if (stiffness_[i] == kMostStiffness) return good ? Status::kSolved : Status::kUnsolved;
      before[i] = worst[i];
      stiffness_[i] = std::min(stiffness_[i] * kStiffening, kMostStiffness);
    }
  }
  // Stiffer penalties can amplify more rounding than they remove.
  if (good_stiffness.empty()) return Status::kUnsolved;
  stiffness_ = good_stiffness;
  return_to(good_active);
  return Status::kSolved;
}

// Farkas's lemma. Each active bound pushes on z with its multiplier, and z is the sum of the
// pushes. If those up to some stage dwarf both z and all later ones, they cancel each other: no
// input changes their weighted excess, and the problem is infeasible if that is beyond the leeway.
bool Solver::proves_infeasible() {
  const int count = bounds_.size();
  const auto multiplier = [&](int64_t t, int b) {
    const int i = bounds_[b].entry;
    const double excess = active_[t * count + b] ? std::abs(excess_[t * count + b]) : 0;
    return stiffness_[i] * (excess / problem_.units[i]);
  };
  int64_t last = -1;   // Of the stages whose pushes cancel.
  double largest = 0;  // Of the pushes and z from this stage on.
  for (int64_t t = steps_ - 1; t >= 0; --t) {
    double z = 0, push = 0;
    for (int j = 0; j < problem_.inputs; ++j) {
      z = std::max(z, std::abs(least_squares_.departures()[t * problem_.inputs + j]));
    }
    for (int b = 0; b < count; ++b) push = std::max(push, multiplier(t, b));
    if (last < 0 && push > kCancellation * largest) last = t;
    largest = std::max({largest, push, z});
    if (!(largest > kCancellation * z)) last = -1;
  }

  double weighted_excess = 0, strongest = 0;
  for (int64_t t = 0; t <= last; ++t) {
    for (int b = 0; b < count; ++b) {
      const Bound& bound = bounds_[b];
      const double push = multiplier(t, b), excess = excess_[t * count + b];
      if (push == 0) continue;
      const double beyond = std::abs(excess) - tolerance(t, b).leeway;
      weighted_excess += push * (beyond / problem_.units[bound.entry]);
      if (bound.entry < problem_.states && push > strongest) {
        strongest = push;
        conflict_ = {t + 1, bound.entry, bound.sign * excess > 0};
      }
    }
  }
  return weighted_excess > 0 && strongest > 0;
}

}  // namespace fastrl::mpc
