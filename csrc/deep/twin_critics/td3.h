// Twin delayed DDPG (Fujimoto, van Hoof and Meger, 2018), and its form for logged data (Fujimoto
// and Gu, 2021).
#pragma once

#include "deep/twin_critics/twin_critics.h"

namespace fastrl::deep {

// Noises are deviations of an action from -1 to 1.
struct TD3Options {
  int64_t policy_delay;
  Schedule exploration_noise;
  double target_noise, target_noise_clip;
  std::optional<double> cloning_weight;  // Without one, it suits the data.
};

// An action is the tanh of the actor's outputs.
class TD3 final : public TwinCritics {
 public:
  TD3(off_policy::Units& units, const Collector& collector, off_policy::LearnerOptions shared,
      TwinOptions twin, TD3Options own)
      : TwinCritics(units, collector, std::move(shared), std::move(twin),
                    /*has_target_actor=*/true),
        own_(std::move(own)) {}

 private:
  void explore(const float* outputs, Random& draws, float* action) const override;
  void find_next_values(Rows rows) override;
  void improve_actor(const nn::AdamStep& step) override;
  bool moves_targets(int64_t update) const override { return update % own_.policy_delay == 0; }
  double cloning_weight() const;

  const TD3Options own_;
};

}  // namespace fastrl::deep
