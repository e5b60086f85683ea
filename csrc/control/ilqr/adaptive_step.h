// Chooses the step of a finite difference, for each point and axis.
//
// Five evenly spaced values give a slope and its error: rounding, and the misfit to a parabola. The
// step starts at a share of the path's extent. It grows geometrically while rounding hides the
// function, and shrinks while the misfit matters. The step of least error is kept.
#pragma once

#include "control/ilqr/probes.h"

namespace fastrl::ilqr {

// A point at which shorter steps did not help: a kink, or if `jumps` a discontinuity.
struct Kink {
  const Function* function;
  int64_t t;
  int axis;
  int output;     // The one at fault.
  int stalls;     // How many steps did no better than the last.
  bool jumps;     // The misfit did not shrink with the step.
  double misfit;  // In the output's units, or 0 if the best step leaves none that matters.
};

struct Roughness {
  std::vector<double> scatter;  // (outputs, points): the values' noise, after an exhaustive search.
  std::vector<Kink> kinks;
};

// Writes the slopes along axis i, and leaves the probes of the best steps. A step grows no longer
// than `longest`, and the first smooth one is kept unless the search is `exhaustive`. `units`
// (outputs) says how far each output ranges along the path.
void measure_slopes(Probes& probes, int i, double longest, bool exhaustive, const double* units,
                    Expansion& expansion, Roughness& roughness);

}  // namespace fastrl::ilqr
