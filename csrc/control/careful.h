// The solve for problems that plain doubling fails on, or cannot vouch for.
#pragma once

#include <utility>

#include "base/matrix.h"
#include "control/riccati.h"

namespace fastrl {

#include "control/doubling_simd.h"

struct Solution {
  Verdict verdict;
  Matrix X{}, gain{};
};

// `guess` is what plain doubling gave, and need not be finite.
Solution solve_carefully(const Plant<Matrix>& plant, const Matrix& guess);

}  // namespace fastrl
