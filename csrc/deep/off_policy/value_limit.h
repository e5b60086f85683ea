// Detects action values that have run away from what the rewards allow.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>

#include "base/errors.h"

namespace fastrl::deep::off_policy {

struct Runaway : std::runtime_error {
  using runtime_error::runtime_error;
};

// The largest absolute value among `numbers`, (count,). Magnitudes order as their bits do, and a
// maximum of integers vectorises where one of floats won't.
template <class T>
float largest_magnitude(const T* numbers, int64_t count) {
  int32_t most = 0;
  for (int64_t i = 0; i < count; ++i) {
    const float number = numbers[i];
    int32_t bits;
    std::memcpy(&bits, &number, sizeof bits);
    most = std::max(most, bits & INT32_MAX);
  }
  float largest;
  std::memcpy(&largest, &most, sizeof largest);
  return largest;
}

// No true value exceeds the largest |reward| / (1 - discount) of a transition, nor can k updates
// have summed more than k rewards. A network's error does not shrink with the rewards, though, so
// the scale is also at least 1, its largest input, and its values at the first update.
struct ValueLimit {
  // Healthy runs overestimate severalfold, and Adam's first steps can briefly overshoot by far
  // more.
  static constexpr double kMargin = 50;
  static constexpr int64_t kPatience = 100;

  // Takes note of update number `count`, from 1. The arrays are (size,), and `values` are those of
  // the actions taken. `largest_input` is the largest magnitude among the network's inputs.
  void note(const float* values, const float* rewards, const float* discounts, int64_t size,
            double largest_input, int64_t count) {
    const double value = largest_magnitude(values, size);
    scale = std::max({scale ? scale : value, largest_input, 1.0});
    const double least_share = 1.0 / count;
    for (int64_t i = 0; i < size; ++i) {
      const double share = std::max(1.0 - discounts[i], least_share);
      const double reward = std::abs(rewards[i]);
      if (reward > scale * share) scale = reward / share;
    }
    overruns = value > kMargin * scale ? overruns + 1 : 0;
  }

  // Throws Runaway if values have stayed far beyond the scale. It allows one more update before it
  // throws again, in case the caller has mended the network. A value of 1 is worth `unit` to the
  // user.
  void enforce(double unit) {
    if (overruns < kPatience) return;
    overruns = kPatience - 1;
    char bound[16];
    std::snprintf(bound, sizeof bound, "%.4g", kMargin * scale * unit);
    fail<Runaway>("action values have passed ", bound, ", at least ", kMargin,
                  " times what the rewards allow,");
  }

  double scale = 0;      // 0 until the first update.
  int64_t overruns = 0;  // The latest updates in a row that had a value far beyond it.
};

}  // namespace fastrl::deep::off_policy
