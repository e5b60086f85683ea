// Active-set methods move a switch between bounds by about one stage at a time. A primal-dual
// interior-point method takes a few dozen steps on any horizon, so where they are slow it supplies
// a new guess of the active set.

#include <algorithm>
#include <cmath>

#include "control/mpc/solver.h"

namespace fastrl::mpc {
namespace {

constexpr int kMostSteps = 100;

// Two positive numbers whose product falls towards 0.
struct Pair {
  // Newton's step to the given product, with that new dual. The changes are shares of the values.
  void aim(double new_dual, double product) {
    dual_change = new_dual / dual - 1;
    primal_change = product / (primal * dual) - new_dual / dual;
  }
  double fall() const { return -std::min(primal_change, dual_change); }
  void move(double length) {
    primal *= 1 + length * primal_change;
    dual *= 1 + length * dual_change;
  }
  // Whether it is the primal that is bound for 0, by Tapia's indicator.
  bool closes() const { return primal_change < dual_change; }

  double primal = 0, dual = 0;
  double primal_change = 0, dual_change = 0;
};

// One finite bound at one step, in its entry's unit. The method solves
// excess + slack = overrun + multiplier / stiffness.
struct Constraint {
  int64_t at;
  double unit;
  double most;        // The multiplier at which it yields, which is infinite if it is hard.
  Pair slack = {};    // With the multiplier.
  Pair overrun = {};  // With what the multiplier lacks of the most, if it is soft.
  bool soft() const { return std::isfinite(most); }
};

}  // namespace

void Solver::guess_from_interior() {
  const int count = bounds_.count();
  std::fill(excess_.begin(), excess_.end(), 0);
  try_active_set();
  std::vector<Constraint> constraints;
  double worst = kTiny;
  for (int64_t at = 0; at < steps_ * count; ++at) {
    if (std::isinf(bounds_.limits[at])) continue;
    const int b = at % count;
    const double unit = problem_.units[bounds_.entry(b)];
    const double excess = excess_on_path(at / count, b) / unit;
    worst = std::max(worst, excess);
    constraints.push_back({at, unit, spring(b).stiffness * (spring(b).yield / unit), {-excess}});
  }
  // Steps stay long only if the start is far from every limit, that of a soft multiplier too.
  double force = 100 * worst;
  for (const Constraint& c : constraints) force = c.soft() ? std::max(force, 100 * c.most) : force;
  for (Constraint& c : constraints) {
    const double slack = std::max(c.slack.primal, worst), product = force * worst;
    const double multiplier = std::min(product / slack, c.most / 2);
    c.slack = {product / multiplier, multiplier};
    if (c.soft()) c.overrun = {product / (c.most - multiplier), c.most - multiplier};
  }

  double centring = 0.3;
  for (int step = 0, unchanged = 0, jams = 0; step < kMostSteps && unchanged < 3; ++step) {
    double sum = 0, pairs = 0;
    for (const Constraint& c : constraints) {
      sum += c.slack.primal * c.slack.dual + c.overrun.primal * c.overrun.dual;
      pairs += 1 + c.soft();
    }
    if (!(sum / pairs > 1e-22 * worst * worst)) break;
    const double product = centring * sum / pairs;

    // A Newton step is a least-squares problem with a penalty for every bound.
    for (int64_t t = 0; t < steps_; ++t) least_squares_->change_penalties(t).clear();
    for (const Constraint& c : constraints) {
      const int b = c.at % count;
      const double multiplier = c.slack.dual;
      double compliance = 1 / spring(b).stiffness + c.slack.primal / multiplier;
      double shift = c.slack.primal + product / multiplier;
      if (c.soft()) {
        compliance += c.overrun.primal / c.overrun.dual;
        shift -= (product - c.overrun.primal * multiplier) / c.overrun.dual;
      }
      const double scale = Bounds::sign(b) * c.unit;
      least_squares_->change_penalties(c.at / count)
          .push_back({bounds_.entry(b), 1 / (std::sqrt(compliance) * scale),
                      bounds_.limits[c.at] - shift * scale});
    }
    least_squares_->solve(start_.data(), steps_);

    double fall = 0;
    auto c = constraints.begin();
    for (int64_t t = 0; t < steps_; ++t) {
      for (const Penalty& penalty : least_squares_->penalties(t)) {
        const double multiplier = penalty.residual * std::abs(penalty.weight) * c->unit;
        if (c->soft()) c->overrun.aim(c->overrun.dual + (c->slack.dual - multiplier), product);
        c->slack.aim(multiplier, product);
        fall = std::max({fall, c->slack.fall(), c->overrun.fall()});
        ++c;
      }
    }
    const double length = std::min(1.0, 0.995 / fall);
    if (length < 0.02 && ++jams == 3) break;  // There is no plan, or rounding has taken over.
    bool changed = false;
    for (Constraint& c : constraints) {
      c.slack.move(length), c.overrun.move(length);
      const int b = c.at % count;
      const Hold before = hold_for(b, excess_[c.at]);
      const double excess = c.slack.dual * c.unit / spring(b).stiffness;
      excess_[c.at] = !c.slack.closes() ? 0 : c.soft() && !c.overrun.closes() ? INFINITY : excess;
      changed |= hold_for(b, excess_[c.at]) != before;
    }
    unchanged = changed || length < 0.7 ? 0 : unchanged + 1;
    centring = std::clamp(std::pow(1 - length, 2), 0.02, 0.3);
  }
  reweighted_ = true;
}

}  // namespace fastrl::mpc
