// Finds the bounds that bind where the penalised cost is least, at a given stiffness.

#include <algorithm>
#include <cmath>
#include <utility>

#include "control/mpc/solver.h"

namespace fastrl::mpc {

// Tries methods that are each slower but more reliable than the last, and returns whether one
// succeeded. After a stiffening the guess is close already, so `may_restart` is false.
bool Solver::minimise(int64_t most_dual_steps, bool may_restart) {
  weigh_penalties();
  guess_ = excess_;
  if (primal_dual_active_set()) return true;
  excess_.swap(guess_);
  if (dual_active_set(30)) return true;
  if (may_restart) guess_from_interior();
  return dual_active_set(most_dual_steps);
}

void Solver::weigh_penalties() {
  for (Bound& bound : bounds_) {
    bound.weight = std::sqrt(stiffness_[bound.entry]) / problem_.units[bound.entry];
  }
  reweighted_ = true;
}

// Finds again the path of an active set that was optimal at the present stiffness.
void Solver::return_to(const std::vector<char>& active) {
  for (size_t i = 0; i < active.size(); ++i) excess_[i] = active[i] ? kTiny : 0;
  weigh_penalties();
  try_active_set();
  excess_.swap(trial_);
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

// The dual active-set method of Lawson and Hanson. An active bound's excess is its multiplier over
// its stiffness. These move towards the trial's until one reaches 0, and its bound is dropped. Only
// if none does are the exceeded bounds added. The dual cost rises all the time, so an active set
// comes back only if what was added to it was rounding.
bool Solver::dual_active_set(int64_t most_steps) {
  const int count = bounds_.size();
  const auto limit = [&](int64_t i) -> double {
    if (!active_[i] || bounds_[i % count].binds(trial_[i])) return INFINITY;
    return excess_[i] <= kTiny ? 0 : excess_[i] / (excess_[i] - trial_[i]);
  };
  std::vector<char> earlier_set;  // Renewed at powers of two, as in Brent's search for cycles.
  for (int64_t step = 0, additions = 0; step < most_steps; ++step) {
    const int64_t wrong = try_active_set();
    double length = INFINITY;
    for (int64_t i = 0; i < steps_ * count; ++i) length = std::min(length, limit(i));
    if (length <= 1) {
      for (int64_t i = 0; i < steps_ * count; ++i) {
        if (!active_[i]) continue;
        const double moved = excess_[i] + length * (trial_[i] - excess_[i]);
        excess_[i] = limit(i) == length ? 0 : std::max(moved, kTiny);
      }
      continue;
    }
    excess_.swap(trial_);
    if (wrong == 0 || active_ == earlier_set) return true;
    if (++additions; (additions & (additions - 1)) == 0) earlier_set = active_;
    for (int64_t i = 0; i < steps_ * count; ++i) {
      if (!active_[i]) excess_[i] = std::min(excess_[i], kTiny);
    }
  }
  return false;
}

// Solves with the bounds that bind as the active set. Returns how many are wrongly on or off.
int64_t Solver::try_active_set() {
  penalise(std::exchange(reweighted_, false));
  least_squares_.solve(start_.data(), steps_);
  return evaluate();
}

// Makes the bounds that bind the active set. Stages that keep their penalties keep their factors.
void Solver::penalise(bool reweighted) {
  const int count = bounds_.size();
  for (int64_t t = 0; t < problem_.horizon; ++t) {
    char* active = active_.data() + t * count;
    const double* excess = excess_.data() + t * count;
    bool changed = reweighted && !least_squares_.penalties(t).empty();
    for (int b = 0; b < count; ++b) {
      const char binds = t < steps_ && bounds_[b].binds(excess[b]);
      changed |= std::exchange(active[b], binds) != binds;
    }
    if (!changed) continue;
    std::vector<Penalty>& penalties = least_squares_.change_penalties(t);
    penalties.clear();
    for (int b = 0; b < count; ++b) {
      const Bound& bound = bounds_[b];
      if (active[b]) penalties.push_back({bound.entry, bound.sign * bound.weight, bound.value});
    }
  }
}

// Fills in the trial. A bound is wrong if it binds there but is not active, or the reverse, and the
// trial is optimal if none is. Rounding alone makes no bound wrong.
int64_t Solver::evaluate() {
  const int count = bounds_.size();
  int64_t wrong = 0;
  for (int64_t t = 0, at = 0; t < steps_; ++t) {
    auto penalty = least_squares_.penalties(t).begin();
    for (int b = 0; b < count; ++b, ++at) {
      const Bound& bound = bounds_[b];
      const double so_far = t > 0 ? extent_[at - count] : rounding_scale_[bound.entry];
      extent_[at] = std::max(so_far, std::abs(bounded_value(t, bound)));
      double excess;
      if (active_[at]) {
        excess = penalty++->residual / bound.weight;
        // About how far the entry would move if the bound were released.
        const double pull = -excess * std::pow(bound.weight * problem_.units[bound.entry], 2);
        if (!bound.binds(excess) && pull <= release_ * feedback_terms(t, bound.entry))
          excess = kTiny;
      } else {
        excess = bound.sign * (bounded_value(t, bound) - bound.value);
        if (excess > 0 && excess <= tolerance(t, b).noise) excess = 0;
      }
      trial_[at] = excess;
      wrong += bound.binds(excess) != bool(active_[at]);
    }
  }
  std::fill(trial_.begin() + steps_ * count, trial_.end(), 0);
  return wrong;
}

}  // namespace fastrl::mpc
