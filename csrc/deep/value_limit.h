// Detects action values that have run away from what the rewards allow.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace fastrl::deep {

struct Runaway : std::runtime_error {
  using runtime_error::runtime_error;
};

// No true value exceeds the largest |reward| / (1 - discount) of a transition, nor can k updates
// have summed more than k rewards. A network's error does not shrink with the rewards, though, so
// the scale is also at least 1, its largest input, and its values at the first update.
struct ValueLimit {
  // The transitions of one update. The first three arrays have `size` entries.
  struct Sample {
    int64_t size;
    const float *values, *rewards, *discounts;  // `values` are those of the actions taken.
    double largest_input;                       // The largest magnitude among the network's inputs.
  };

  // Takes note of update number `count`, from 1.
  void note(const Sample& sample, int64_t count);

  // Throws Runaway if values have stayed far beyond the scale. It allows one more update before it
  // throws again, in case the caller has mended the network.
  void enforce();

  double scale = 0;      // 0 until the first update.
  int64_t overruns = 0;  // The latest updates in a row that had a value far beyond it.
};

// The largest absolute value among `numbers`, (count,).
float largest_magnitude(const float* numbers, int64_t count);

}  // namespace fastrl::deep
