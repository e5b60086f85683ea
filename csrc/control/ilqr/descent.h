// A path, and the moves that lower its cost: damped steps to the minimum of an expansion, and steps
// along a direction in which the expansion curves down. certify() says when none is left.
#pragma once

#include <cfloat>
#include <string>
#include <vector>

#include "control/ilqr/expander.h"
#include "control/ilqr/ilqr.h"
#include "control/ilqr/lagrangian.h"

namespace fastrl::ilqr {

// The change of input that goes with a change dx of state: rows[t] times (step length, dx). Each of
// the T blocks is (m, 1 + n), with rows `stride` apart: the feedforward step, and then the gains.
struct Policy {
  explicit Policy(const Problem& p)
      : stride(padded(1 + p.states)), rows(p.horizon, p.inputs * stride) {}

  // How far the expansion predicts the cost to fall in a step of this length.
  double expected_drop(double length = 1) const {
    return -length * (slope + 0.5 * length * curvature);
  }

  int64_t stride;
  Array2d rows;
  double slope = 0;  // This and `curvature` are derivatives of the total cost in the step length.
  double curvature = 0;
};

enum class Convexity {
  kConvex,    // The policy is the minimum.
  kSaddle,    // The policy is a direction in which the expansion curves down.
  kSingular,  // The policy means nothing.
};

// How derivatives are found, from the cheapest to the most accurate. The last two choose a step at
// every point (adaptive_step.cpp): the first that is smooth, or the best of all.
enum class Differences { kForward, kCentral, kAdaptive, kExhaustive };

class Descent {
 public:
  // Follows the guess from x0 (n). The path's total is infinite if that leads to numbers that are
  // not finite.
  Descent(const Problem& problem, const double* x0, const Plan& guess, const Settings& settings);

  // A change of cost that rounding or underflow could make.
  double rounding() const {
    return 4 * DBL_EPSILON * (path.magnitude + path.penalties + path.strain) + 1e-200;
  }
  // What the tolerance is a share of. A constrained problem may have no cost but its final one.
  double cost_size() const {
    return std::max(path.variation, std::min(lagrangian.cost_size(), path.magnitude));
  }
  // A change that is within the tolerance.
  double negligible() const {
    return std::max(tolerance * std::min(cost_size(), cost_ceiling_), rounding());
  }

  void expand(Differences differences);  // Sets `expansion` around the path.
  void find_costates();                  // Sets `costates` from the expansion and the policy.

  bool meets_constraints() const { return lagrangian.is_met(path, least_gap()); }
  // Returns as Lagrangian::tighten() does. The total is then that of the new multipliers.
  bool tighten();

  // Sets the policy from the damped expansion, with the inputs' room taken from `around`.
  Convexity pass_backward(const Path& around);
  // Returns false once the damping is too great to be of use.
  bool raise_damping();
  // Convexifies the costs, and then damps, until the expansion has a minimum. False if it has none.
  bool find_policy(bool may_convexify = true);

  // Each returns whether the path has moved.
  bool take_step(double length, double decrease);  // If the cost falls by more than `decrease`.
  bool search_line(double least_decrease = 0);
  bool follow_curvature();  // After a backward pass that met a saddle.

  Plan plan() const;

  const Problem& problem;
  const double tolerance;
  Path path;
  Expansion expansion;
  Expander expander;
  Lagrangian lagrangian;
  Policy policy;
  Array2d costates;      // (T + 1, n + m): the slopes of the cost to go.
  double damping = 0;    // A multiple of each coordinate's typical curvature.
  double last_drop = 0;  // Of the total, in the last step that was taken.
  int64_t finite_steps;  // Of the guess, before any feedback was added.

 private:
  double least_gap() const { return std::max(negligible(), 64 * rounding()); }
  int64_t roll_out(double length);
  int64_t add_up(Path& costed, int64_t points) const;
  int64_t constrain(Path& costed, int64_t points) const;
  double bounded(int i, double input, double change) const;
  void stabilise_guess();
  double cheapest_input_cost();
  void convexify();
  void rescale_constraints();
  const std::vector<double>& curvatures();

  const double* const x0_;
  Path trial_;
  double cost_ceiling_ = INFINITY;  // Caps the cost that the tolerance is a share of.
  bool convexified_ = false;
  std::vector<double> curvatures_;  // Empty until they are needed.
  std::vector<double> diagonal_;
};

struct Status {
  enum Kind {
    kMinimum,
    kImprovable,    // A step lowers the cost, or would if one were allowed.
    kInconclusive,  // Neither a minimum nor a way down can be shown.
    kOutOfTime,
    kInvalid,  // The problem is at fault, as when a function jumps.
  };

  Kind kind;
  std::string reason;  // For kInconclusive and kInvalid.
};

// A minimum has no feasible step that is expected to gain more than the tolerance, and no direction
// in which the cost curves down once the dynamics' second derivatives are counted. Any other path
// takes Newton's step, or leaves its saddle, if it `may_move`. A path that stays is left with the
// policy of the LQR problem around it.
Status certify(Descent& descent, bool may_move);

}  // namespace fastrl::ilqr
