// The derivatives that a user supplies.
#pragma once

#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// Writes them into `expansion` for `count` steps from `first` on, where step `horizon` is the final
// cost. It leaves alone the parts that have no supplied derivatives.
void supply(const Problem& problem, const Path& path, int64_t first, int64_t count,
            Expansion& expansion);

}  // namespace fastrl::ilqr
