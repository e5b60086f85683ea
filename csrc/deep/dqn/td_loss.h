// The loss of one TD error, and its derivative.
#pragma once

#include <algorithm>

namespace fastrl::deep::dqn {

struct TdLoss {
  // It is Huber's with a threshold of 1, or else the square.
  TdLoss(double error, bool huber)
      : slope(huber ? std::min(std::max(error, -1.0), 1.0) : 2 * error),
        value(huber ? slope * (error - slope / 2) : error * error) {}

  const double slope, value;
};

}  // namespace fastrl::deep::dqn
