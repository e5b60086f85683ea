// Plain finite differences, over steps that adaptive_step.h has chosen.
#pragma once

#include "control/ilqr/probes.h"

namespace fastrl::ilqr {

// Writes the slopes along axis i from one probe, or from `two`. `step` is in the axis's units, and
// 0 leaves the axis out.
void estimate_slopes(Probes& probes, int i, double step, bool two, Expansion& expansion);

// After two probes or more along each axis, adds second derivatives to the cost's. Those of the
// dynamics are weighted by the next step's `costates`, which are null for a cost.
void add_hessian(Probes& probes, const Blocks* costates, Expansion& expansion);

}  // namespace fastrl::ilqr
