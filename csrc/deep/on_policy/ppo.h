// Proximal policy optimisation (Schulman and others, 2017).
#pragma once

#include "deep/on_policy/actor_critic.h"

namespace fastrl::deep {

struct PPOOptions {
  Schedule clip;
  double value_weight;
  double max_gradient_norm;  // In the 2-norm over both networks.
  double target_kl;          // Infinite for none.
};

class PPO final : public ActorCritic {
 public:
  PPO(PPOOptions own, Collector& collector, ActorCriticOptions options)
      : ActorCritic(collector, std::move(options)), own_(std::move(own)) {}

 private:
  void improve() override;
  void actor_gradient(Shard& shard, Standardised advantage) const;

  const PPOOptions own_;
  Shards actor_shards_{options.actor, critic_shards_.capacity, learned.inputs.sparse()};
};

}  // namespace fastrl::deep
