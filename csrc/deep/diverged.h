// How a deep learner says that its numbers have left the range of float32.
#pragma once

#include <stdexcept>

namespace fastrl::deep {

// A loss, a gradient or a network's output is not finite.
struct Diverged : std::runtime_error {
  using runtime_error::runtime_error;
};

}  // namespace fastrl::deep
