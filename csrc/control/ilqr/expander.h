// Expands a problem around paths, by the supplied derivatives or else by differences.
#pragma once

#include <vector>

#include "control/ilqr/differences.h"
#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// Savings for an expansion that need not be exact.
struct Shortcuts {
  Care care = Care::kCentred;    // In the dynamics' differences.
  const Path* before = nullptr;  // Of the last expansion, whose costs are kept where they hold.
};

class Expander {
 public:
  explicit Expander(const Problem& problem);

  void expand(const Path& path, Shortcuts shortcuts, Expansion& expansion);

  // Steps of differences are chosen at a few points, which may miss a sharp feature between them.
  // Chooses the long ones, or `all`, again at every point, and returns whether any shrank.
  bool recheck(const Path& path, bool all);

  const Axis& axis(int i) const { return axes_[i]; }
  // The shortest distance along axis i that the derivatives tell apart.
  double resolution(int i) const;

 private:
  void tune(const Path& path);
  void expand_dynamics(const Path& path, int64_t first, int count, Care care, double* points,
                       Expansion& expansion);
  bool carry_costs(const Path& before, const Path& path, int64_t first, int count,
                   Expansion& expansion) const;
  void expand_costs(const Path& path, int64_t first, int count, double* points,
                    Expansion& expansion) const;

  const Problem& problem_;
  Differences dynamics_, cost_, final_cost_;
  std::vector<Axis> axes_;
  std::vector<double> tuned_for_steps_;
  double tuned_for_cost_ = 0;
  int64_t grain_ = 0;  // Blocks of steps to a thread's task, once they have been timed.
};

}  // namespace fastrl::ilqr
