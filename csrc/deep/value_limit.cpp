#include "deep/value_limit.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/errors.h"

namespace fastrl::deep {
namespace {

// Healthy runs overestimate severalfold, and Adam's first steps can briefly overshoot by far more.
constexpr double kMargin = 50;
constexpr int64_t kPatience = 100;

}  // namespace

void ValueLimit::note(const Sample& sample, int64_t count) {
  const double value = largest_magnitude(sample.values, sample.size);
  scale = std::max({scale ? scale : value, sample.largest_input, 1.0});
  const double least_share = 1.0 / count;
  for (int64_t i = 0; i < sample.size; ++i) {
    const double share = std::max(1.0 - sample.discounts[i], least_share);
    const double reward = std::abs(sample.rewards[i]);
    if (reward > scale * share) scale = reward / share;
  }
  overruns = value > kMargin * scale ? overruns + 1 : 0;
}

void ValueLimit::enforce() {
  if (overruns < kPatience) return;
  overruns = kPatience - 1;
  fail<Runaway>("action values have passed ", std::round(kMargin * scale), ", at least ", kMargin,
                " times what the rewards allow,");
}

// Magnitudes order as their bits do, and a maximum of integers vectorises where one of floats
// won't.
float largest_magnitude(const float* numbers, int64_t count) {
  int32_t most = 0;
  for (int64_t i = 0; i < count; ++i) {
    int32_t bits;
    std::memcpy(&bits, numbers + i, sizeof bits);
    most = std::max(most, bits & INT32_MAX);
  }
  float largest;
  std::memcpy(&largest, &most, sizeof largest);
  return largest;
}

}  // namespace fastrl::deep
