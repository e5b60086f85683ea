// Decides whether a path is a local minimum, from derivatives that are measured afresh.

#include <cfloat>
#include <cmath>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "control/ilqr/descent.h"

namespace fastrl::ilqr {
namespace {

// On a smooth function, shortening a difference's step seldom fails to help this many times.
constexpr int kSuspectStalls = 3;

class Certificate {
 public:
  explicit Certificate(Descent& descent)
      : descent_(descent),
        p_(descent.problem),
        expander_(descent.expander),
        interior_(descent.path) {}

  Status run(Differences differences, bool may_move) {
    descent_.expand(differences);
    // The model of iLQR gives the feedback. Finding it may convexify the costs, so they are kept.
    Array2d costs = descent_.expansion.costs;
    descent_.damping = 0;
    if (!descent_.find_policy()) return explain_missing_policy();
    Policy feedback = descent_.policy;
    descent_.expansion.costs = std::move(costs);
    descent_.find_costates();
    move_off_slack_bounds();
    noise_ = measure_noise(differences == Differences::kExhaustive);
    allowance_ = std::max(descent_.tolerance * descent_.path.magnitude, noise_);

    const Status status = examine(feedback.expected_drop(), may_move);
    descent_.policy = std::move(feedback);
    return status;
  }

 private:
  // Tests the second-order and then the first-order condition for a minimum.
  Status examine(double expected_drop, bool may_move) {
    if (!(expected_drop <= allowance_)) {
      if (const auto wrong = check_supplied()) return *wrong;
    }
    expander_.add_curvature(descent_.costates);
    // Where the cost is all but flat, iLQR can promise what the dynamics' curvature takes back.
    descent_.damping = 0;
    if (expected_drop > allowance_ && descent_.pass_backward(descent_.path) == Convexity::kConvex) {
      expected_drop = std::min(expected_drop, descent_.policy.expected_drop());
    }
    const bool stationary = expected_drop <= allowance_;

    // Second order. A direction that gains nothing is damped away, since it may hide another.
    while (true) {
      const Convexity convexity = descent_.pass_backward(stationary ? interior_ : descent_.path);
      if (convexity == Convexity::kConvex) break;
      if (stationary && convexity == Convexity::kSaddle &&
          (!may_move || descent_.follow_curvature())) {
        return {Status::kImprovable, {}};
      }
      if (!descent_.raise_damping()) return explain_missing_policy();
    }

    // First order. Damping shrinks Newton's expected drop, so that of iLQR must be small too.
    expected_drop = std::max(expected_drop, descent_.policy.expected_drop());
    if (expected_drop > descent_.negligible()) {
      if (may_move && descend(expected_drop)) return {Status::kImprovable, {}};
      if (expected_drop > allowance_) {
        return may_move ? explain_stall(expected_drop) : Status{Status::kImprovable, {}};
      }
    }
    return check_smoothness();
  }

  // How far the total is from being a smooth function of the inputs, through rounding alone.
  // Scatter is rounding only at the step of least error. At a longer one it is mostly truncation.
  double measure_noise(bool exhaustive) const {
    double sum = 16 * descent_.rounding();
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      if (exhaustive) sum += expander_.scatter(t, p_.states);
      for (int i = 0; i < p_.size(); ++i) {
        const double error =
            DBL_EPSILON * std::abs(descent_.path.points[t][i]) +
            (exhaustive && t > 0 && i < p_.states ? expander_.scatter(t - 1, i) : 0);
        const double slope = i < p_.states && t > 0 ? std::abs(descent_.costates[t][i]) : 0;
        sum += error * (slope + 16 * error * std::abs(descent_.expansion.curvature(t, i)));
      }
    }
    return sum;
  }

  // An input that rests on a bound without pressing on it may leave it along a saddle. Moving it
  // inwards a little frees it in the backward pass.
  void move_off_slack_bounds() {
    for (int64_t t = 0; t < p_.horizon; ++t) {
      for (int k = 0, i = p_.states; k < p_.inputs; ++k, ++i) {
        double& input = interior_.points[t][i];
        if (input != p_.u_min[k] && input != p_.u_max[k]) continue;
        const double room = std::min(expander_.span(i), p_.u_max[k] - p_.u_min[k]);
        const double shift = (input == p_.u_min[k] ? room : -room) / 256;
        if (std::abs(descent_.costates[t][i] * shift) <= descent_.negligible() / p_.horizon)
          input += shift;
      }
    }
  }

  // Takes Newton's step, and returns whether it could. One that realises next to none of a large
  // expected drop does not count, as it only crawls along a kink or a jump.
  bool descend(double expected_drop) {
    const double least_decrease = std::min(0.1 * descent_.negligible(), 1e-3 * expected_drop);
    do {
      if (descent_.pass_backward(descent_.path) != Convexity::kConvex) continue;
      if (descent_.search_line(least_decrease)) return true;
      if (descent_.policy.expected_drop() <= std::max(descent_.negligible(), noise_)) break;
    } while (descent_.raise_damping());
    return false;
  }

  // Derivatives prove nothing on a kink or a jump, unless no input can move the path across it.
  // At the bottom of a kink in a cost, though, the mean slope is a subgradient.
  Status check_smoothness() const {
    std::vector<bool> movable;
    for (const Kink& kink : expander_.kinks()) {
      double weight = 1;  // Of the output at fault, in the total cost.
      if (const int j = kink.output; kink.function->role == Function::kDynamics) {
        weight = std::abs(descent_.costates[kink.t + 1][j]) +
                 descent_.path.magnitude / p_.horizon / expander_.span(j);
      } else if (kink.function->role == Function::kConstraints) {
        weight = descent_.lagrangian.forces[kink.t][j];
      } else if (!kink.jumps && descent_.expansion.curvature(kink.t, kink.axis) > 0) {
        continue;
      }
      if (!(weight * kink.misfit > allowance_)) continue;
      if (movable.empty()) movable = find_movable();
      if (movable[kink.t * p_.size() + kink.axis]) return explain_kink(kink);
    }
    return {Status::kMinimum, {}};
  }

  // By step and axis: whether an input that is off its bounds has any effect on that coordinate.
  std::vector<bool> find_movable() const {
    const int size = p_.size();
    std::vector<bool> movable((p_.horizon + 1) * size);
    for (int64_t t = 0; t < p_.horizon; ++t) {
      for (int i = 0, k = -p_.states; i < size; ++i, ++k) {
        const double at = interior_.points[t][i];
        if (k >= 0) movable[t * size + i] = p_.u_min[k] < at && at < p_.u_max[k];
        for (int j = 0; j < p_.states && movable[t * size + i]; ++j) {
          if (descent_.expansion.jacobian(t, j, i) != 0) movable[(t + 1) * size + j] = true;
        }
      }
    }
    return movable;
  }

  std::string name(int axis) const {
    return axis < p_.states ? concat("x[", axis, "]") : concat("u[", axis - p_.states, "]");
  }

  Status explain_kink(const Kink& kink) const {
    const std::string where = concat(" at step ", kink.t, ", where ", name(kink.axis), " is ",
                                     descent_.path.points[kink.t][kink.axis]);
    if (kink.jumps) {
      return {Status::kInvalid,
              concat(kink.function->name, ": must be continuous, but jumps", where,
                     ". If an angle wraps there, list it in `angles`, and cost it by 1 - cos")};
    }
    return {Status::kInconclusive,
            concat(kink.function->name, ": has a kink", where,
                   ", so no minimum can be confirmed. Make it smooth, as hypot(x, 0.01) does "
                   "abs(x), or limit an input by u_min and u_max")};
  }

  // A search that is stopped by a kink or a jump ends closer to it than most steps reach.
  Status explain_stall(double expected_drop) const {
    Kink worst{};
    for (const Kink& kink : expander_.kinks()) {
      const bool fixed = kink.t == 0 && kink.axis < p_.states;
      if (!fixed && kink.stalls > worst.stalls) worst = kink;
    }
    if (worst.stalls >= kSuspectStalls) return explain_kink(worst);
    return {Status::kInconclusive,
            concat("no step lowers the cost of ", descent_.path.cost,
                   ", though the derivatives promise ", expected_drop,
                   " less: check that the functions are smooth and continuous, or raise tol")};
  }

  Status explain_missing_policy() const {
    const Expansion& expansion = descent_.expansion;
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      const bool dynamics = all_finite(expansion.dynamics[t], (1 + p_.states) * expansion.stride);
      if (dynamics && all_finite(expansion.costs[t], p_.size() * expansion.stride)) continue;
      const char* name = (dynamics ? p_.cost_at(t) : p_.dynamics).name;
      return {Status::kInconclusive,
              concat(name, ": has a derivative that is not finite at step ", t)};
    }
    return {
        Status::kInconclusive,
        "the cost to go overflows: the plant is unstable in a way that the inputs do not reach"};
  }

  // Compares supplied slopes with measured ones, each against its function's change over all axes.
  std::optional<Status> check_supplied() {
    if (!p_.dynamics_derivatives && !p_.cost_derivatives && !p_.final_cost_derivatives) return {};
    Expansion measured = descent_.expansion;
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      for (int i = 0; i < p_.size(); ++i)
        measured.slope(t, i) -= descent_.lagrangian.slope(t, i, measured);
    }
    Expansion supplied = measured;
    supply(p_, descent_.path, 0, p_.horizon + 1, supplied);
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      for (int j = t < p_.horizon ? 0 : p_.states; j <= p_.states; ++j) {
        const bool cost = j == p_.states;
        const auto entry = [&](Expansion& e, int i) {
          return cost ? e.slope(t, i) : e.jacobian(t, j, i);
        };
        double scale = 0;
        for (int i = 0; i < p_.size(); ++i) {
          const double span = expander_.span(i);
          scale += span * (std::abs(entry(measured, i)) +
                           cost * span * std::abs(measured.curvature(t, i)));
        }
        const double value = cost ? descent_.path.costs[t] : descent_.path.points[t + 1][j];
        const double noise = expander_.scatter(t, j) + 8 * DBL_EPSILON * std::abs(value);
        for (int i = 0; i < p_.size(); ++i) {
          const double given = entry(supplied, i), found = entry(measured, i);
          const double allowed = (1e-3 * scale + 1e5 * noise) / expander_.span(i);
          if (std::abs(given - found) <= allowed || (i < p_.states && t == 0)) continue;
          if (i >= p_.states && p_.u_min[i - p_.states] == p_.u_max[i - p_.states]) continue;
          return Status{
              Status::kInconclusive,
              concat(cost ? p_.cost_at(t).name : p_.dynamics.name,
                     "_derivatives: the supplied derivatives give a slope of ", given, " along ",
                     name(i), " at step ", t, ", where the function has ", found)};
        }
      }
    }
    return {};
  }

  Descent& descent_;
  const Problem& p_;
  Expander& expander_;
  Path interior_;
  double noise_ = 0;
  double allowance_ = 0;  // The most expected drop that a minimum may have if no step realises it.
};

}  // namespace

// Only the most accurate derivatives may refuse a problem, or put an expected drop down to noise.
Status certify(Descent& descent, bool may_move) {
  const Status status = Certificate(descent).run(Differences::kAdaptive, may_move);
  if (status.kind == Status::kMinimum || (status.kind == Status::kImprovable && may_move))
    return status;
  return Certificate(descent).run(Differences::kExhaustive, may_move);
}

}  // namespace fastrl::ilqr
