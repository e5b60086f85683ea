// SAC's policy. An actor's outputs are `size` means of a Gaussian and then its log deviations, and
// an action is the tanh of a draw from that.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace fastrl::deep {

struct SquashedGaussian {
  float clamped(float log_deviation) const {
    return std::clamp(log_deviation, least_log_deviation, most_log_deviation);
  }

  // Turns standard normals into the draw's `offsets` from its mean, in place. Writes the action,
  // and returns its log probability.
  float sample(const float* outputs, float* offsets, float* action) const {
    constexpr float kHalfLogTwoPi = 0.918938533f;
    float total = 0;
    for (int64_t j = 0; j < size; ++j) {
      const float normal = offsets[j], log_deviation = clamped(outputs[size + j]);
      offsets[j] = std::exp(log_deviation) * normal;
      action[j] = std::tanh(outputs[j] + offsets[j]);
      total -= normal * normal / 2 + log_deviation + kHalfLogTwoPi +
               std::log(1 - action[j] * action[j] + least_squash);
    }
    return total;
  }

  // Writes the gradient at the outputs, of `weight` times that log probability plus a loss that has
  // these `action_slopes`.
  void gradient(const float* outputs, const float* offsets, const float* action,
                const float* action_slopes, float weight, float* slopes) const {
    for (int64_t j = 0; j < size; ++j) {
      const float squash = 1 - action[j] * action[j];
      slopes[j] = (action_slopes[j] + weight * 2 * action[j] / (squash + least_squash)) * squash;
      const bool is_free = clamped(outputs[size + j]) == outputs[size + j];
      slopes[size + j] = is_free ? slopes[j] * offsets[j] - weight : 0;
    }
  }

  int64_t size;
  float least_log_deviation = -20, most_log_deviation = 2;
  float least_squash = 1e-6f;  // Keeps the logarithm of tanh's slope finite.
};

}  // namespace fastrl::deep
