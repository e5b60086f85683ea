// A path, and the moves that lower its cost: damped steps to the minimum of an expansion, and steps
// along a direction in which the expansion curves down.
#pragma once

#include <cfloat>
#include <vector>

#include "control/ilqr/backward.h"
#include "control/ilqr/expander.h"
#include "control/ilqr/ilqr.h"

namespace fastrl::ilqr {

// How derivatives are found, from the cheapest to the most accurate. The last two choose a step at
// every point (adaptive_step.h): the first that is smooth, or the best of all.
enum class Differences { kForward, kCentral, kAdaptive, kExhaustive };

class Descent {
 public:
  // Follows the guess from x0 (n). The path's total is infinite if that leads to numbers that are
  // not finite.
  Descent(const Problem& problem, const double* x0, Plan<const double> guess, double tolerance);

  // A change of cost that rounding or underflow could make, and one within the tolerance.
  double rounding() const { return 4 * DBL_EPSILON * path.magnitude + 1e-200; }
  double negligible() const {
    return std::max(tolerance * std::min(path.variation, cost_ceiling_), rounding());
  }

  void expand(Differences differences);  // Sets `expansion` around the path.
  void find_costates();                  // Sets `costates` from the expansion and the policy.

  // Sets the policy from the damped expansion, with the inputs' room taken from `around`.
  Convexity pass_backward(const Path& around);
  // Returns false once the damping is too great to be of use.
  bool raise_damping();
  // Convexifies the costs, and then damps, until the expansion has a minimum. False if it has none.
  bool find_policy();

  // Each returns whether the path has moved.
  bool take_step(double length, double decrease);  // If the cost falls by more than `decrease`.
  bool search_line(double least_decrease = 0);
  bool follow_curvature();  // After a backward pass that met a saddle.

  void write(Plan<double> plan) const;

  const Problem& problem;
  const double tolerance;
  Path path;
  Expansion expansion;
  Expander expander;
  Policy policy;
  Blocks costates;       // (T + 1, n + m): the slopes of the cost to go.
  double damping = 0;    // A multiple of each coordinate's typical curvature.
  int64_t finite_steps;  // Of the guess, before any feedback was added.

 private:
  int64_t roll_out(double length);
  int64_t add_up(Path& costed, int64_t points) const;
  double bounded(int i, double input, double change) const;
  void stabilise_guess();
  double cheapest_input_cost();
  const std::vector<double>& curvatures();
  void fill_missing_curvatures();

  const double* const x0_;
  Path trial_;
  double cost_ceiling_ = INFINITY;  // Caps the cost that the tolerance is a share of.
  bool convexified_ = false;
  std::vector<double> curvatures_;  // Empty until they are needed.
  std::vector<double> diagonal_;
};

}  // namespace fastrl::ilqr
