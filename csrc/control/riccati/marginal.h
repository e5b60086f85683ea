// Solutions of the Riccati equation that leave poles on the unit circle.
#pragma once

#include <optional>

#include "control/riccati/iterations.h"
#include "control/riccati/units.h"

namespace fastrl {

struct Marginal {
  WideMatrix X;
  // No stabilising solution could be meant instead: the poles are exactly on the circle, or belong
  // to modes that only noise ties to the inputs and to the cost.
  bool evident;
  // Its slowest mode has a cost, or decays, so this may be a rough copy of the stabilising
  // solution.
  bool may_stabilise;
};

// The solution at which doubling from `start` comes to rest, if it has a residual at the level of
// rounding, some poles on the circle up to noise, and none outside.
template <class M>
std::optional<Marginal> find_marginal(const WidePlant& plant, const Units& units,
                                      const WideMatrix& start);

}  // namespace fastrl
