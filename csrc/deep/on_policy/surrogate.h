// PPO's loss for the actor: the mean of
//
//   -min(ratio * advantage, clip(ratio) * advantage) - bonus * entropy
#pragma once

#include "deep/on_policy/distribution.h"

namespace fastrl::deep {

struct Surrogate {
  // Takes in one row. As in Distribution::gradient, it writes `slopes` and adds to the deviations'.
  void add(const Distribution& policy, const float* action, float old_log_probability,
           float advantage, float* slopes, float* deviation_slopes) {
    const float log_ratio = policy.log_probability(action) - old_log_probability;
    const float ratio = std::exp(log_ratio);
    const float gain = ratio * advantage;
    const float clipped_gain = std::clamp(ratio, 1 - clip, 1 + clip) * advantage;
    policy.gradient(action, clipped_gain < gain ? 0 : -share * gain, -share * bonus, slopes,
                    deviation_slopes);
    loss -= share * std::min(gain, clipped_gain);
    entropy += share * policy.entropy();
    kl += share * (ratio - 1 - log_ratio);
    clipped += share * (std::abs(ratio - 1) > clip);
  }

  const float clip, bonus;
  const float share;                                  // One over the batch's size.
  double loss = 0, entropy = 0, kl = 0, clipped = 0;  // The loss is without the bonus.
};

}  // namespace fastrl::deep
