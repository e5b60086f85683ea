// Expands a problem around a path: cheaply for the search, or with checked steps at every point.
#pragma once

#include <vector>

#include "control/ilqr/differences.h"
#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// The search can bear errors, so the first two use any supplied derivatives, and steps that were
// fitted at one point of the path.
enum class Method {
  kForward,  // In the dynamics. Those of the cost are central.
  kCentral,
  kChecked,  // Takes nothing on trust.
};

// The patches that an expansion was measured on, by block of steps.
using Measurements = std::vector<std::vector<Patch>>;

class Expander {
 public:
  explicit Expander(const Problem& problem)
      : p_(problem),
        axes_(problem.size()),
        extents_(problem.states + 1),
        dynamics_steps_(problem.size()),
        cost_steps_(problem.size()) {}

  // Leaves out the dynamics' second derivatives.
  Measurements expand(const Path& path, Method method, Expansion& expansion);

  // Adds them to the cost's, weighted by the next step's costates. Forward differences have none.
  void add_curvature(const Path& path, Measurements& measurements, const Blocks& costates,
                     Expansion& expansion);

  // Overwrites the derivatives that the user supplies.
  void supply(const Path& path, Expansion& expansion);

  // A distance along axis i that may matter, even if the path stands still.
  double reach(int i) const {
    const double reach =
        std::max(axes_[i].extent, 256 * std::min(dynamics_steps_[i], cost_steps_[i]));
    return reach > 0 ? reach : 1;
  }

 private:
  void survey(const Path& path, Expansion& scratch);
  Patch fit_at(const Path& path, int64_t t, const Function& function, std::vector<double>& steps,
               Expansion& expansion) const;
  bool guess_extents(const Path& path, Patch& cost, Expansion& expansion);
  const double* extents(const Patch& patch) const;
  bool is_constant(int i, Expansion& expansion) const;
  template <class Body>
  void for_blocks(const Body& body) const;

  const Problem& p_;
  std::vector<Axis> axes_;
  std::vector<double> extents_;                      // Of the states, and then of the cost.
  std::vector<double> dynamics_steps_, cost_steps_;  // At one point of the path.
  int64_t expansions_ = 0;
  int64_t grain_ = 1;  // Blocks to a thread's task.
};

}  // namespace fastrl::ilqr
