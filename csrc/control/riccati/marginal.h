// Solutions of the Riccati equation that leave poles on the unit circle.
#pragma once

#include <optional>

#include "control/riccati/iterations.h"
#include "control/riccati/scaling.h"

namespace fastrl::riccati {

struct Marginal {
  WideMatrix X;
  // No stabilising solution can be the answer: the poles are exactly on the circle, or belong
  // to modes that only noise ties to the inputs and to the cost.
  bool conclusive;
  // Its slowest mode has a cost, or decays, so this may be a rough copy of the stabilising
  // solution.
  bool may_stabilise;
};

// The solution at which doubling from `start` (n, n) becomes stationary, if it has a residual at
// the level of rounding, some poles on the circle up to noise, and none outside.
template <class M>
std::optional<Marginal> find_marginal(const WidePlant& plant, const Scaling& scaling,
                                      const WideMatrix& start);

}  // namespace fastrl::riccati
