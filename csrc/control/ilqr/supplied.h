// The derivatives that a user supplies.
#pragma once

#include "control/ilqr/problem.h"

namespace fastrl::ilqr {

// Overwrites those of `count` steps from `first` on. The last of all is the final cost's.
void supply(const Problem& problem, const Path& path, int64_t first, int64_t count,
            Expansion& expansion);

}  // namespace fastrl::ilqr
