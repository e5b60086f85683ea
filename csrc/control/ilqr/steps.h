// Finds the steps of differences, by checking them against the function at every point. Nothing is
// remembered from one path to the next.
#pragma once

#include "control/ilqr/differences.h"

namespace fastrl::ilqr {

// Writes the slopes, from steps over which every output is smooth. `extents` says how far each
// output ranges along the path. While rounding hides all outputs a step is lengthened, up to
// `longest` by axis unless that is null. Returns false if the patch must be split, which a single
// point never must.
bool fit_steps(Differences& differences, const double* extents, const double* longest,
               Expansion& expansion);

}  // namespace fastrl::ilqr
