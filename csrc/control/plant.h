// The steps of doubling_simd.h for Matrix and WideMatrix, which need no copy per instruction level.
#pragma once

#include <utility>

#include "base/matrix.h"
#include "control/problems.h"

namespace fastrl {

#include "control/doubling_simd.h"

using WidePlant = Plant<WideMatrix>;

}  // namespace fastrl
