// steps_simd.h as an ordinary header, for Matrix and WideMatrix. Those dispatch by themselves, so
// need no copy for each instruction level.
#pragma once

#include <utility>

#include "base/matrix.h"
#include "control/riccati/problems.h"

namespace fastrl::riccati {

#include "control/riccati/steps_simd.h"

using WidePlant = Plant<WideMatrix>;

}  // namespace fastrl::riccati
