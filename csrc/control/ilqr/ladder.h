// The one rule for the step of a difference. Five evenly spaced values give a slope and its error:
// rounding, and the misfit to a parabola. From a share of the path's extent, each point walks a
// geometric ladder of steps, up while rounding hides the function and down while the misfit
// matters, and takes the step of least error.
#pragma once

#include "control/ilqr/probes.h"

namespace fastrl::ilqr {

// A point at which shorter steps did not help, as at a kink or a jump.
struct Spot {
  const Function* function;
  int64_t t;
  int axis;
  int output;    // The one at fault.
  int stalls;    // How many steps did no better than the last.
  bool jumps;    // The misfit did not shrink with the step.
  double doubt;  // The misfit, if even the best step leaves one that matters.
};

struct Findings {
  std::vector<double> scatter;  // Of each value about a smooth curve, if the walks were thorough.
  std::vector<Spot> spots;
};

// Writes the slopes along axis i, and leaves the probes of the best steps. A walk climbs no further
// than `longest`, and stops at the first smooth step unless it is `thorough`. `units` says how far
// each output ranges along the path.
void measure_slopes(Probes& probes, int i, double longest, bool thorough, const double* units,
                    Expansion& expansion, Findings& findings);

}  // namespace fastrl::ilqr
