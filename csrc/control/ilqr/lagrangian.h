// Constraints g <= 0, by an augmented Lagrangian with a logarithmic barrier on its slacks.
//
// Each constraint at each step adds to the cost the least, over its slack s > 0, of
//
//   multiplier (g + s) + stiffness (g + s)^2 / 2 - barrier log s.
//
// That is smooth for any g, so a path may break the constraints, and a step sees them coming. Its
// slope is the constraint's force, barrier / s. Each time that the search nears a minimum of the
// total, the forces become the multipliers, the barrier falls and the stiffness rises. It ends once
// the constraints hold and the duality gap, the sum of force * |g|, is negligible.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "control/ilqr/expander.h"

namespace fastrl::ilqr {

class Lagrangian {
 public:
  // `tolerance` is the most that a constraint may exceed 0 by. They add nothing until start().
  Lagrangian(const Problem& problem, double tolerance);

  // `guess` is empty, or as multipliers() returns it. rescale() must follow.
  void start(const Path& path, Expander& expander, const std::vector<double>& guess);

  // Fits the barrier and the stiffnesses to an expansion that has no penalties yet, so that neither
  // depends on any units. It puts other slopes there for a while, and asks `drop` how far the cost
  // could then fall.
  void rescale(const Path& path, Expansion& expansion, const std::function<double()>& drop);
  double cost_size() const { return cost_size_; }  // As rescale() found it, without any constant.
  bool needs_rescaling() const { return needs_rescaling_; }

  void add_to(Path& path) const;  // Sets its total and violation from its cost and constraints.
  // Adds the penalties' slopes, and their curvature but for that of the constraints themselves.
  void add_to(const Path& path, Expansion& expansion);
  double slope(int64_t t, int i, Expansion& expansion) const;  // What that added along axis i.

  bool keeps(const Path& path) const;  // Whether all hold within their tolerances.
  bool is_met(const Path& path, double negligible) const;  // And the gap is no more than that.

  // A step that promises less than this has come near enough to the minimum of the present total.
  // The promise of one that is not `trusted` counts only against a violation.
  double roughness(const Path& path, bool trusted) const;
  bool stalls(const Path& path) const;  // Whether a violation has failed to fall since tighten().
  // Moves on to the next total, with a gap of no less than it takes to be `negligible`. Returns
  // false if the stiffness or the barrier is at its limit.
  bool tighten(const Path& path, double negligible);
  void loosen();  // Raises the barrier again, for a search that has left a saddle.
  std::string explain(const Path& path) const;  // Why they are not met.

  std::vector<double> multipliers(const Path& path) const;  // (T + 1, most_constraints)

  Array2d forces;  // (T + 1, most_constraints), at the last expansion.

 private:
  // What is common to all steps of one constraint.
  struct Spring {
    double scale = 1;  // How much the constraint varies.
    double size = 0;   // Of the terms that it is made of, which its rounding is relative to.
    double boost = 1;  // Of the stiffness, for as long as the violation has failed to fall.
    double stiffness = 0;
    double violation = INFINITY;  // At the last tightening, or infinite if there was none.
  };

  // One constraint at one step.
  struct Term {
    int64_t t;
    int j;       // Among the outputs of its function.
    int spring;  // Among all constraints.
    double multiplier = 0;
    double last_value = 0;  // Of g, at the last expansion.
    double curvature = 0;   // Of the penalty there, or 0 before the first.
  };

  double barrier() const { return std::max(level_, needed_) * cost_scale_ / terms_.size(); }
  // A gap that is negligible at any tolerance. With no cost at all, only the scale is left.
  double least_gap() const { return 1e-12 * (cost_size_ > 0 ? cost_size_ : cost_scale_); }
  double tolerance(const Spring& spring) const { return std::max(tolerance_, 1e-14 * spring.size); }
  static double value(const Term& term, const Path& path) {
    return path.constraints[term.t][term.j];
  }
  bool stalls(const Term& term, const Path& path) const;
  double force(const Term& term, const Path& path) const;
  void set_stiffnesses();
  std::vector<const Term*> nearest_terms(int spring, const Path& path) const;
  double measure_cost(const Path& path, Expansion& expansion) const;
  std::vector<bool> find_fixed(const Path& path, Expander& expander) const;

  const Problem& p_;
  const double tolerance_;
  std::vector<Spring> springs_;  // Those of the steps, and then the final ones.
  std::vector<Term> terms_;
  double cost_size_ = 0;
  double cost_scale_ = 1;
  double level_ = 1;  // The barriers of all terms together, as a share of that.
  // The barrier falls no lower than this level, at which its gap is negligible. It would only make
  // the penalties harder to model, while the stiffness still has to rise.
  double needed_ = 0;
  bool waiting_ = false;   // Whether the last tightening kept the level, as a violation stalled.
  bool measured_ = false;  // Whether rescale() has run.
  bool needs_rescaling_ = false;
};

}  // namespace fastrl::ilqr
