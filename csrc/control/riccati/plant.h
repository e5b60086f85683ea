// The steps of steps_simd.h for Matrix and WideMatrix, which need no copy per instruction level.
#pragma once

#include <utility>

#include "base/matrix.h"
#include "control/riccati/problems.h"

namespace fastrl {

#include "control/riccati/steps_simd.h"

using WidePlant = Plant<WideMatrix>;

}  // namespace fastrl
