// Finds the bounds that bind where the penalised cost is least, at a given stiffness.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "control/mpc/solver.h"

namespace fastrl::mpc {
namespace {

// The guess for a soft bound that is active but about to yield, as a share of the excess for that.
constexpr double kAlmost = 1 - 4 * DBL_EPSILON;

}  // namespace

// Tries methods that are each slower but more reliable than the last, and returns whether one
// succeeded. After a stiffening the guess is close already, so `may_restart` is false.
bool Solver::minimise(int64_t most_dual_steps, bool may_restart) {
  guess_ = excess_;
  if (primal_dual_active_set()) return true;
  excess_.swap(guess_);
  if (dual_active_set(30)) return true;
  if (may_restart) guess_from_interior();
  return dual_active_set(most_dual_steps);
}

// The guess keeps its multipliers.
void Solver::set_stiffness(int entry, double stiffness) {
  Spring& spring = springs_[entry];
  const double shrinkage = spring.stiffness / stiffness;
  const double weight = std::sqrt(stiffness) / problem_.units[entry];
  const double yield = soft_ ? loop_.task.soft[entry] / 2 / weight / weight : INFINITY;
  for (int b = 0; b < bounds_.count(); ++b) {
    if (bounds_.entry(b) != entry) continue;
    for (size_t at = b; at < excess_.size(); at += bounds_.count()) {
      if (excess_[at] > 0) excess_[at] = std::max(shrinkage * excess_[at], kTiny);
    }
  }
  spring = {stiffness, weight, yield};
  reweighted_ = true;
}

void Solver::guess(const std::vector<Hold>& holds) {
  for (size_t at = 0; at < holds.size(); ++at) {
    const bool off = holds[at] == Hold::kOff || std::isinf(bounds_.limits[at]);
    const double yield = spring(at % bounds_.count()).yield;
    excess_[at] = off ? 0 : holds[at] == Hold::kYielding && std::isfinite(yield) ? INFINITY : kTiny;
  }
  reweighted_ = true;
}

// Turns every wrong bound on or off at once, for as long as their number keeps falling. That
// usually ends in a few steps, but it can cycle.
bool Solver::primal_dual_active_set() {
  int64_t fewest = INT64_MAX;
  for (int setbacks = 0; setbacks < 3;) {
    const int64_t wrong = try_active_set();
    excess_.swap(trial_);
    if (wrong == 0) return true;
    setbacks += wrong >= fewest;
    fewest = std::min(fewest, wrong);
  }
  return false;
}

// The dual active-set method of Lawson and Hanson, with Stark and Parker's upper limits. An active
// bound's excess is its multiplier over its stiffness. These move towards the trial's until one
// reaches 0 or yields, and its bound is dropped. Only if none does are the other wrong bounds
// added. The dual cost rises all the time, so an active set comes back only if what was added to it
// was rounding.
bool Solver::dual_active_set(int64_t most_steps) {
  const int count = bounds_.count();
  const auto limit = [&](int64_t i) -> double {
    if (holds_[i] != Hold::kActive) return INFINITY;
    const double from = excess_[i], to = trial_[i], yield = spring(i % count).yield;
    if (to >= yield) return from >= kAlmost * yield ? 0 : (yield - from) / (to - from);
    return to > 0 ? INFINITY : from <= kTiny ? 0 : from / (from - to);
  };
  std::vector<Hold> earlier_set;  // Renewed at powers of two, as in Brent's search for cycles.
  for (int64_t step = 0, additions = 0; step < most_steps; ++step) {
    const int64_t wrong = try_active_set();
    double length = INFINITY;
    for (int64_t i = 0; i < steps_ * count; ++i) length = std::min(length, limit(i));
    if (length <= 1) {
      for (int64_t i = 0; i < steps_ * count; ++i) {
        if (holds_[i] != Hold::kActive) continue;
        const double moved = excess_[i] + length * (trial_[i] - excess_[i]);
        const double kept = std::max(std::min(moved, kAlmost * spring(i % count).yield), kTiny);
        excess_[i] = limit(i) != length ? kept : trial_[i] > 0 ? INFINITY : 0;
      }
      continue;
    }
    excess_.swap(trial_);
    if (wrong == 0 || holds_ == earlier_set) return true;
    if (++additions; (additions & (additions - 1)) == 0) earlier_set = holds_;
    for (int64_t i = 0; i < steps_ * count; ++i) {
      if (holds_[i] == Hold::kOff) excess_[i] = std::min(excess_[i], kTiny);
    }
  }
  return false;
}

// Solves with the holds of the guess. Stages that keep their penalties and pushes keep their
// factors. Returns how many bounds are wrongly held.
int64_t Solver::try_active_set() {
  const int count = bounds_.count();
  for (int64_t t = 0; t < problem_.horizon; ++t) {
    Hold* holds = holds_.data() + t * count;
    bool changed = reweighted_ && !least_squares_->penalties(t).empty();
    for (int b = 0; b < count; ++b) {
      const Hold hold = t < steps_ ? hold_for(b, excess_[t * count + b]) : Hold::kOff;
      changed |= std::exchange(holds[b], hold) != hold;
      if (hold != Hold::kYielding) continue;
      const int i = bounds_.entry(b);
      loop_.add_force(t, i, Bounds::sign(b) * loop_.task.soft[i] / 2);
    }
    if (!changed) continue;
    std::vector<Penalty>& penalties = least_squares_->change_penalties(t);
    penalties.clear();
    for (int b = 0; b < count; ++b) {
      if (holds[b] != Hold::kActive) continue;
      penalties.push_back(
          {bounds_.entry(b), Bounds::sign(b) * spring(b).weight, bounds_.limits[t * count + b]});
    }
  }
  reweighted_ = false;
  loop_.apply_forces();
  least_squares_->solve(start_.data(), steps_);
  return evaluate();
}

// Fills in the trial. A bound is wrong if the trial would hold it in another way, and the trial is
// optimal if none is. Rounding alone makes no bound wrong, and one that is not active can only
// become so.
int64_t Solver::evaluate() {
  measure_extents();
  const int count = bounds_.count();
  int64_t wrong = 0;
  for (int64_t t = 0, at = 0; t < steps_; ++t) {
    auto penalty = least_squares_->penalties(t).begin();
    for (int b = 0; b < count; ++b, ++at) {
      const auto [stiffness, weight, yield] = spring(b);
      double excess;
      if (holds_[at] == Hold::kActive) {
        excess = penalty++->residual / weight;
        // Times the stiffness, this is about how far the entry would move if it were released.
        const double beyond = std::max(-excess, excess - yield);
        if (beyond >= 0 && beyond * stiffness <= release_ * feedback_terms(t, bounds_.entry(b))) {
          excess = excess > 0 ? kAlmost * yield : kTiny;
        }
      } else if (excess = excess_on_path(t, b); holds_[at] == Hold::kYielding) {
        excess = excess >= 0 || -excess <= tolerance(t, b).noise ? INFINITY : kAlmost * yield;
      } else if (excess > 0) {
        const bool met = holds_[at ^ 1] == Hold::kActive || excess <= tolerance(t, b).noise;
        excess = met ? 0 : std::min(excess, kAlmost * yield);
      }
      trial_[at] = excess;
      wrong += hold_for(b, excess) != holds_[at];
    }
  }
  std::fill(trial_.begin() + steps_ * count, trial_.end(), 0);
  return wrong;
}

}  // namespace fastrl::mpc
