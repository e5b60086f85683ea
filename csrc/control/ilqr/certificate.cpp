#include "control/ilqr/certificate.h"

#include <cfloat>
#include <cmath>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "control/ilqr/supplied.h"

namespace fastrl::ilqr {
namespace {

// A smooth function seldom gains nothing from this many shorter steps.
constexpr int kSuspectStalls = 3;

class Certificate {
 public:
  explicit Certificate(Descent& descent)
      : descent_(descent),
        p_(descent.problem),
        expander_(descent.expander),
        loosened_(descent.path) {}

  Verdict run(Method method, bool may_move) {
    descent_.expand(method);
    // The model of iLQR gives the feedback. Finding it may convexify the costs, so they are kept.
    Blocks costs = descent_.expansion.costs;
    descent_.damping = 0;
    if (!descent_.find_policy()) return explain_missing_policy();
    Policy feedback = descent_.policy;
    descent_.expansion.costs = std::move(costs);
    descent_.find_costates();
    loosen();
    noise_ = measure_noise(method == Method::kThorough);
    allowance_ = std::max(descent_.tolerance * descent_.path.magnitude, noise_);

    const Verdict verdict = examine(feedback.promise(), may_move);
    descent_.policy = std::move(feedback);
    return verdict;
  }

 private:
  Verdict examine(double promise, bool may_move) {
    const bool stationary = promise <= allowance_;
    if (!stationary) {
      if (const auto wrong = check_supplied()) return *wrong;
    }
    expander_.add_curvature(descent_.costates);

    // Second order. A direction that gains nothing is damped away, since it may hide another.
    descent_.damping = 0;
    while (true) {
      const Shape shape = descent_.pass_backward(stationary ? loosened_ : descent_.path);
      if (shape == Shape::kConvex) break;
      if (stationary && shape == Shape::kSaddle && (!may_move || descent_.follow_curvature())) {
        return {Verdict::kNotYet, {}};
      }
      if (!descent_.raise_damping()) return explain_missing_policy();
    }

    // First order. Damping shrinks Newton's promise, so that of iLQR must be small too.
    promise = std::max(promise, descent_.policy.promise());
    if (promise > descent_.negligible()) {
      if (may_move && descend(promise)) return {Verdict::kNotYet, {}};
      if (promise > allowance_) {
        return may_move ? explain_stall(promise) : Verdict{Verdict::kNotYet, {}};
      }
    }
    return check_doubts();
  }

  // How far the total is from being a smooth function of the inputs, through rounding alone.
  // Scatter is rounding only at the step of least error. At a longer one it is mostly truncation.
  double measure_noise(bool thorough) const {
    double sum = 16 * descent_.rounding();
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      if (thorough) sum += expander_.scatter(t, p_.states);
      for (int i = 0; i < p_.size(); ++i) {
        const double error = DBL_EPSILON * std::abs(descent_.path.points[t][i]) +
                             (thorough && t > 0 && i < p_.states ? expander_.scatter(t - 1, i) : 0);
        const double slope = i < p_.states && t > 0 ? std::abs(descent_.costates[t][i]) : 0;
        sum += error * (slope + 16 * error * std::abs(descent_.expansion.curvature(t, i)));
      }
    }
    return sum;
  }

  // An input that rests on a bound without pressing on it may leave it along a saddle. Moving it
  // inwards a little frees it in the backward pass.
  void loosen() {
    for (int64_t t = 0; t < p_.horizon; ++t) {
      for (int k = 0, i = p_.states; k < p_.inputs; ++k, ++i) {
        double& input = loosened_.points[t][i];
        if (input != p_.u_min[k] && input != p_.u_max[k]) continue;
        const double room = std::min(expander_.reach(i), p_.u_max[k] - p_.u_min[k]);
        const double shift = (input == p_.u_min[k] ? room : -room) / 256;
        if (std::abs(descent_.costates[t][i] * shift) <= descent_.negligible() / p_.horizon)
          input += shift;
      }
    }
  }

  // A step that gains next to nothing of a large promise only crawls along an obstacle.
  bool descend(double promise) {
    const double least_decrease = std::min(0.1 * descent_.negligible(), 1e-3 * promise);
    do {
      if (descent_.pass_backward(descent_.path) != Shape::kConvex) continue;
      if (descent_.search_line(least_decrease)) return true;
      if (descent_.policy.promise() <= std::max(descent_.negligible(), noise_)) break;
    } while (descent_.raise_damping());
    return false;
  }

  // Derivatives prove nothing on a kink or a jump, unless no input can move the path across it.
  // At the bottom of a kink in a cost, though, the mean slope is a subgradient.
  Verdict check_doubts() const {
    std::vector<bool> movable;
    for (const Spot& spot : expander_.spots()) {
      double weight = 1;  // Of the output at fault, in the total cost.
      if (const int j = spot.output; !spot.function->is_cost) {
        weight = std::abs(descent_.costates[spot.t + 1][j]) +
                 descent_.path.magnitude / p_.horizon / expander_.reach(j);
      } else if (!spot.jumps && descent_.expansion.curvature(spot.t, spot.axis) > 0) {
        continue;
      }
      if (!(weight * spot.doubt > allowance_)) continue;
      if (movable.empty()) movable = find_movable();
      if (movable[spot.t * p_.size() + spot.axis]) return blame(spot);
    }
    return {Verdict::kMinimum, {}};
  }

  // By step and axis: whether an input that is off its bounds has any effect on that coordinate.
  std::vector<bool> find_movable() const {
    const int size = p_.size();
    std::vector<bool> movable((p_.horizon + 1) * size);
    for (int64_t t = 0; t < p_.horizon; ++t) {
      for (int i = 0, k = -p_.states; i < size; ++i, ++k) {
        const double at = loosened_.points[t][i];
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

  Verdict blame(const Spot& spot) const {
    const std::string where = concat(" at step ", spot.t, ", where ", name(spot.axis), " is ",
                                     descent_.path.points[spot.t][spot.axis]);
    if (spot.jumps) {
      return {Verdict::kRefused,
              concat(spot.function->name, ": must be continuous, but jumps", where,
                     ". If an angle wraps there, let it run on, and cost it by 1 - cos")};
    }
    return {Verdict::kStuck,
            concat(spot.function->name, ": has a kink", where,
                   ", so no minimum can be confirmed. Make it smooth, as hypot(x, 0.01) does "
                   "abs(x), or limit an input by u_min and u_max")};
  }

  // A search that is stopped by a kink or a jump ends closer to it than most steps reach.
  Verdict explain_stall(double promise) const {
    Spot worst{};
    for (const Spot& spot : expander_.spots()) {
      const bool fixed = spot.t == 0 && spot.axis < p_.states;
      if (!fixed && spot.stalls > worst.stalls) worst = spot;
    }
    if (worst.stalls >= kSuspectStalls) return blame(worst);
    return {Verdict::kStuck, concat("no step lowers the cost of ", descent_.path.total,
                                    ", though the derivatives promise ", promise,
                                    " less: check that the functions are smooth and continuous")};
  }

  Verdict explain_missing_policy() const {
    const Expansion& expansion = descent_.expansion;
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      const bool dynamics = all_finite(expansion.dynamics[t], (1 + p_.states) * expansion.stride);
      if (dynamics && all_finite(expansion.costs[t], p_.size() * expansion.stride)) continue;
      const char* name = (dynamics ? p_.cost_at(t) : p_.dynamics).name;
      return {Verdict::kStuck, concat(name, ": has a derivative that is not finite at step ", t)};
    }
    return {
        Verdict::kStuck,
        "the cost to go overflows: the plant is unstable in a way that the inputs do not reach"};
  }

  // Compares supplied slopes with measured ones, each against its function's change over all axes.
  std::optional<Verdict> check_supplied() {
    if (!p_.dynamics_derivatives && !p_.cost_derivatives && !p_.final_cost_derivatives) return {};
    Expansion &measured = descent_.expansion, supplied = measured;
    supply(p_, descent_.path, 0, p_.horizon + 1, supplied);
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      for (int j = t < p_.horizon ? 0 : p_.states; j <= p_.states; ++j) {
        const bool cost = j == p_.states;
        const auto entry = [&](Expansion& e, int i) {
          return cost ? e.slope(t, i) : e.jacobian(t, j, i);
        };
        double scale = 0;
        for (int i = 0; i < p_.size(); ++i) {
          const double reach = expander_.reach(i);
          scale += reach * (std::abs(entry(measured, i)) +
                            cost * reach * std::abs(measured.curvature(t, i)));
        }
        const double value = cost ? descent_.path.costs[t] : descent_.path.points[t + 1][j];
        const double noise = expander_.scatter(t, j) + 8 * DBL_EPSILON * std::abs(value);
        for (int i = 0; i < p_.size(); ++i) {
          const double given = entry(supplied, i), found = entry(measured, i);
          const double allowed = (1e-3 * scale + 1e5 * noise) / expander_.reach(i);
          if (std::abs(given - found) <= allowed || (i < p_.states && t == 0)) continue;
          if (i >= p_.states && p_.u_min[i - p_.states] == p_.u_max[i - p_.states]) continue;
          return Verdict{
              Verdict::kStuck,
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
  Path loosened_;
  double noise_ = 0;
  double allowance_ = 0;  // The most that may be promised where no step lowers the cost.
};

}  // namespace

// Nothing is refused, nor excused as noise, except on the most careful derivatives.
Verdict certify(Descent& descent, bool may_move) {
  const Verdict verdict = Certificate(descent).run(Method::kChecked, may_move);
  if (verdict.kind == Verdict::kMinimum || (verdict.kind == Verdict::kNotYet && may_move))
    return verdict;
  return Certificate(descent).run(Method::kThorough, may_move);
}

}  // namespace fastrl::ilqr
