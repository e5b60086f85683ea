#include "control/ilqr/certificate.h"

#include <cfloat>
#include <cmath>
#include <optional>
#include <utility>

#include "base/errors.h"

namespace fastrl::ilqr {
namespace {

// A smooth function seldom needs this many shorter steps than the path's extent suggests.
constexpr int kSuspectRejections = 3;

// Where a function was found to be rough.
struct Spot {
  const Function* function;
  int64_t t;
  Roughness roughness;
};

class Certificate {
 public:
  explicit Certificate(Descent& descent)
      : descent_(descent),
        p_(descent.problem),
        measurements_(descent.expand(Method::kChecked)),
        scatter_(p_.horizon + 1, p_.states + 1),
        loosened_(descent.path) {}

  Verdict run(bool may_move) {
    // The model of iLQR gives the feedback. Finding it may convexify the costs, so they are kept.
    Blocks costs = descent_.expansion.costs;
    descent_.damping = 0;
    if (!descent_.find_policy()) return explain_missing_policy();
    Policy feedback = descent_.policy;
    descent_.expansion.costs = std::move(costs);
    descent_.find_costates();
    gather_scatter();
    loosen();
    noise_ = measure_noise();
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
    descent_.expander.add_curvature(descent_.path, measurements_, descent_.costates,
                                    descent_.expansion);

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

  // By step: that of the next state's coordinates, and then of the cost.
  void gather_scatter() {
    for (const std::vector<Patch>& patches : measurements_) {
      for (const Patch& patch : patches) {
        const int outputs = patch.function->outputs;
        const int first = patch.function == &p_.dynamics ? 0 : p_.states;
        for (int k = 0; k < patch.count; ++k) {
          std::copy_n(&patch.scatter[k * outputs], outputs, scatter_[patch.first + k] + first);
        }
      }
    }
  }

  // How far the total is from being a smooth function of the inputs, through rounding alone.
  double measure_noise() const {
    double sum = 16 * descent_.rounding();
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      sum += scatter_[t][p_.states];
      for (int i = 0; i < p_.size(); ++i) {
        const double error = DBL_EPSILON * std::abs(descent_.path.points[t][i]) +
                             (t > 0 && i < p_.states ? scatter_[t - 1][i] : 0);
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
        const double room = std::min(descent_.expander.reach(i), p_.u_max[k] - p_.u_min[k]);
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
    std::optional<Spot> worst;
    double most = allowance_;
    std::vector<bool> movable;
    each_rejection([&](const Spot& spot, double weight) {
      if (!(weight * spot.roughness.doubt > most)) return;
      const bool trough = spot.function != &p_.dynamics && !spot.roughness.jumps &&
                          descent_.expansion.curvature(spot.t, spot.roughness.axis) > 0;
      if (trough) return;
      if (movable.empty()) movable = find_movable();
      if (!movable[spot.t * p_.size() + spot.roughness.axis]) return;
      most = weight * spot.roughness.doubt, worst = spot;
    });
    return worst ? blame(*worst) : Verdict{Verdict::kMinimum, {}};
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

  // Calls visit(spot, weight) wherever a step was rejected, except along x0, which is fixed. The
  // weight is that of the output at fault in the total cost.
  template <class Visit>
  void each_rejection(const Visit& visit) const {
    for (const std::vector<Patch>& patches : measurements_) {
      for (const Patch& patch : patches) {
        const int64_t t = patch.first;
        for (const Roughness& roughness : patch.roughness) {
          if (t == 0 && roughness.axis < p_.states) continue;
          double weight = 1;
          if (patch.function == &p_.dynamics) {
            const double typical =
                descent_.path.magnitude / p_.horizon / descent_.expander.reach(roughness.output);
            weight = std::abs(descent_.costates[t + 1][roughness.output]) + typical;
          }
          visit(Spot{patch.function, t, roughness}, weight);
        }
      }
    }
  }

  std::string name(int axis) const {
    return axis < p_.states ? concat("x[", axis, "]") : concat("u[", axis - p_.states, "]");
  }

  Verdict blame(const Spot& spot) const {
    const std::string where = concat(" at step ", spot.t, ", where ", name(spot.roughness.axis),
                                     " is ", descent_.path.points[spot.t][spot.roughness.axis]);
    if (spot.roughness.jumps) {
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
    std::optional<Spot> worst;
    each_rejection([&](const Spot& spot, double) {
      if (!worst || spot.roughness.rejected > worst->roughness.rejected) worst = spot;
    });
    if (worst && worst->roughness.rejected >= kSuspectRejections) return blame(*worst);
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
    descent_.expander.supply(descent_.path, supplied);
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      for (int j = t < p_.horizon ? 0 : p_.states; j <= p_.states; ++j) {
        const bool cost = j == p_.states;
        const auto entry = [&](Expansion& e, int i) {
          return cost ? e.slope(t, i) : e.jacobian(t, j, i);
        };
        double scale = 0;
        for (int i = 0; i < p_.size(); ++i) {
          const double reach = descent_.expander.reach(i);
          scale += reach * (std::abs(entry(measured, i)) +
                            cost * reach * std::abs(measured.curvature(t, i)));
        }
        const double value = cost ? descent_.path.costs[t] : descent_.path.points[t + 1][j];
        const double noise = scatter_[t][j] + 8 * DBL_EPSILON * std::abs(value);
        for (int i = 0; i < p_.size(); ++i) {
          const double given = entry(supplied, i), found = entry(measured, i);
          const double allowed = (1e-3 * scale + 1e5 * noise) / descent_.expander.reach(i);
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
  Measurements measurements_;
  Blocks scatter_;
  Path loosened_;
  double noise_ = 0;
  double allowance_ = 0;  // The most that may be promised where no step lowers the cost.
};

}  // namespace

Verdict certify(Descent& descent, bool may_move) { return Certificate(descent).run(may_move); }

}  // namespace fastrl::ilqr
