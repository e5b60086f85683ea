// Finds the bounds that bind where the penalised cost is least, at a given stiffness.

#include <algorithm>
#include <cmath>
#include <utility>

#include "control/mpc/solver.h"

namespace fastrl::mpc {
namespace {

// One bound at one stage, in its entry's unit. The interior-point method solves
// excess + slack = multiplier / stiffness, while slack * multiplier falls towards 0.
struct Pair {
  double slack;
  double multiplier;
  double slack_change;  // In a full Newton step, as a share of the slack.
  double multiplier_change;
};

constexpr int kMostInteriorSteps = 100;

}  // namespace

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

// Solves with the bounds that bind as the active set. Stages that keep their penalties keep their
// factors. Returns how many bounds are wrongly on or off.
int64_t Solver::try_active_set() {
  const int count = bounds_.size();
  for (int64_t t = 0; t < problem_.horizon; ++t) {
    char* active = active_.data() + t * count;
    const double* excess = excess_.data() + t * count;
    bool changed = reweighted_ && !least_squares_.penalties(t).empty();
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
  reweighted_ = false;
  least_squares_.solve(start_.data(), steps_);
  return evaluate();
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

// Active-set methods move a switch between bounds by about one stage at a time. A primal-dual
// interior-point method takes a few dozen steps on any horizon, so where they are slow it
// supplies a new guess of the active set.
void Solver::guess_from_interior() {
  const int count = bounds_.size();
  const int64_t total = steps_ * count;
  const auto unit = [&](int64_t i) { return problem_.units[bounds_[i % count].entry]; };
  std::fill(excess_.begin(), excess_.end(), 0);
  try_active_set();
  double worst = kTiny;
  for (int64_t i = 0; i < total; ++i) worst = std::max(worst, trial_[i] / unit(i));
  std::vector<Pair> pairs(total);
  for (int64_t i = 0; i < total; ++i) {
    pairs[i].slack = std::max(-trial_[i] / unit(i), worst);
    pairs[i].multiplier = 100 * worst * (worst / pairs[i].slack);
  }

  double centring = 0.3;
  for (int step = 0, unchanged = 0; step < kMostInteriorSteps && unchanged < 3; ++step) {
    double mean = 0;
    for (const Pair& pair : pairs) mean += pair.slack * pair.multiplier / total;
    if (!(mean > 1e-22 * worst * worst)) break;
    const double target_gap = centring * mean;

    // A Newton step is a least-squares problem with a penalty for every bound.
    for (int64_t t = 0, i = 0; t < steps_; ++t) {
      std::vector<Penalty>& penalties = least_squares_.change_penalties(t);
      penalties.clear();
      for (const Bound& bound : bounds_) {
        const Pair& pair = pairs[i];
        const double compliance =
            1 / stiffness_[bound.entry] + (bound.fixed ? 0 : pair.slack / pair.multiplier);
        const double shift = bound.fixed ? 0 : pair.slack + target_gap / pair.multiplier;
        const double scale = bound.sign * unit(i++);
        penalties.push_back(
            {bound.entry, 1 / (std::sqrt(compliance) * scale), bound.value - shift * scale});
      }
    }
    least_squares_.solve(start_.data(), steps_);

    double length = 1;
    for (int64_t i = 0; i < total; ++i) {
      Pair& pair = pairs[i];
      const Penalty& penalty = least_squares_.penalties(i / count)[i % count];
      const double multiplier = penalty.residual * std::abs(penalty.weight) * unit(i);
      const double ratio = bounds_[i % count].fixed ? 1 : multiplier / pair.multiplier;
      pair.multiplier_change = ratio - 1;
      pair.slack_change = target_gap / (pair.slack * pair.multiplier) - ratio;
      const double fall = -std::min(pair.multiplier_change, pair.slack_change);
      if (fall * length > 0.995) length = 0.995 / fall;
    }
    // A bound is taken to bind if its slack falls faster than its multiplier, as Tapia proposed.
    bool changed = false;
    for (int64_t i = 0; i < total; ++i) {
      Pair& pair = pairs[i];
      pair.slack *= 1 + length * pair.slack_change;
      pair.multiplier *= 1 + length * pair.multiplier_change;
      const bool binds = pair.slack_change < pair.multiplier_change;
      changed |= binds != (excess_[i] > 0);
      excess_[i] = binds ? pair.multiplier * unit(i) / stiffness_[bounds_[i % count].entry] : 0;
    }
    unchanged = changed || length < 0.7 ? 0 : unchanged + 1;
    centring = std::clamp(std::pow(1 - length, 2), 0.02, 0.3);
  }
  reweighted_ = true;
}

}  // namespace fastrl::mpc
