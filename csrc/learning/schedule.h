// A rate that changes as learning goes on. fastrl/schedules.py describes the shapes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "learning/episodes.h"

namespace fastrl {

struct Schedule {
  enum class Shape { kConstant, kLinear, kExponential, kPower, kLookup };
  enum class Clock { kSteps, kEpisodes, kVisits };

  Shape shape = Shape::kConstant;
  Clock clock = Clock::kSteps;
  double span = 1;
  std::vector<double> values{0};  // The start and then the end or the exponent; or every value.

  bool constant() const { return shape == Shape::kConstant; }
  bool by_visits() const { return clock == Clock::kVisits; }

  // The rate for the next step. `visits` counts the earlier ones, for a learner that has a table.
  double now(const Episodes& so_far, int64_t visits = 0) const {
    if (constant()) return values[0];
    return at(by_visits() ? visits : clock == Clock::kSteps ? so_far.steps : so_far.count());
  }

  double at(int64_t time) const {
    const double start = values[0];
    switch (shape) {
      case Shape::kLinear:
        return time >= span ? values[1] : start + (values[1] - start) * (time / span);
      case Shape::kExponential:
        return time >= span ? values[1] : start * std::pow(values[1] / start, time / span);
      case Shape::kPower: {
        const double ratio = span / (span + time);
        return start * (values[1] == 1 ? ratio : std::pow(ratio, values[1]));
      }
      default:
        return values[std::min<uint64_t>(time, values.size() - 1)];
    }
  }
};

}  // namespace fastrl
