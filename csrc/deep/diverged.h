// How a deep learner says that its numbers have left the range of float32.
#pragma once

#include <cmath>
#include <stdexcept>

#include "base/errors.h"

namespace fastrl::deep {

// A loss, a gradient or a network's output is not finite.
struct Diverged : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void require_finite(const char* what, double number) {
  if (!std::isfinite(number)) fail<Diverged>(what, " is ", number);
}

}  // namespace fastrl::deep
