// Active-set methods move a switch between bounds by about one stage at a time. A primal-dual
// interior-point method takes a few dozen steps on any horizon, so where they are slow it
// supplies a new guess of the active set.

#include <algorithm>
#include <cmath>

#include "control/mpc/solver.h"

namespace fastrl::mpc {
namespace {

// One bound at one stage, in its entry's unit. The method solves
// excess + slack = multiplier / stiffness, while slack * multiplier falls towards 0.
struct Pair {
  double slack;
  double multiplier;
  double slack_change;  // In a full Newton step, as a share of the slack.
  double multiplier_change;
};

constexpr int kMostSteps = 100;

}  // namespace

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
  for (int step = 0, unchanged = 0; step < kMostSteps && unchanged < 3; ++step) {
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
