#include "deep/on_policy/ppo.h"

namespace fastrl::deep {

void PPO::improve() {
  nn::Moments figures(kClipFraction + 1);
  each_batch([&](const int64_t* slots, int64_t size) {
    const Standardised advantage = standardise_advantages(slots, size);
    actor_shards_.assign(slots, size);
    critic_shards_.assign(slots, size);
    const int64_t shards = actor_shards_.count();
    parallel_for(2 * shards, 1, [&](int64_t task, int64_t) {
      task < shards ? actor_gradient(actor_shards_[task], advantage)
                    : critic_gradient(critic_shards_[task - shards], own_.value_weight);
    });

    const double batch[] = {actor_shards_.total(&Shard::loss), critic_shards_.total(&Shard::loss),
                            actor_shards_.total(&Shard::entropy), actor_shards_.total(&Shard::kl),
                            actor_shards_.total(&Shard::clipped)};
    figures.add(batch);
    if (batch[kKl] > 1.5 * own_.target_kl) return false;

    const nn::Perceptron &actor = actor_shards_.sum_gradients(),
                         &critic = critic_shards_.sum_gradients();
    const double norm = std::sqrt(actor.dot(actor) + critic.dot(critic));
    require_finite("the gradient's norm", norm);
    const nn::AdamStep step{now(options.learning_rate), options.adam_epsilon, ++learned.updates,
                            nn::clipping_scale(norm, own_.max_gradient_norm)};
    parallel_for(2, 1, [&](int64_t task, int64_t) {
      task == 0 ? learned.actor_adam.step(step, actor, learned.actor)
                : learned.critic_adam.step(step, critic, learned.critic);
    });
    return true;
  });
  std::copy(figures.mean.begin(), figures.mean.end(), learned.figures.begin());
}

// The loss is the mean of -min(ratio * advantage, clip(ratio) * advantage) - bonus * entropy.
void PPO::actor_gradient(Shard& shard, Standardised advantage) const {
  const float share = 1.0 / actor_shards_.size();
  const float clip = now(own_.clip), bonus = now(options.entropy_bonus);
  float* deviation_slopes = shard.gradient.free_parameters();
  std::fill_n(deviation_slopes, options.actor.free, 0.0f);
  shard.loss = shard.entropy = shard.kl = shard.clipped = 0;

  forward(learned.actor, shard);
  Distribution policy(options.actions, learned.actor.free_parameters());
  for (int64_t r = 0; r < shard.rows; ++r) {
    const int64_t slot = shard.slots[r];
    set_row(policy, shard, r);
    const float log_ratio = policy.log_probability(action_at(slot)) - log_probabilities[slot];
    const float ratio = std::exp(log_ratio);
    const float gain = ratio * advantage(slot);
    const float clipped_gain = std::clamp(ratio, 1 - clip, 1 + clip) * advantage(slot);
    policy.gradient(action_at(slot), clipped_gain < gain ? 0 : -share * gain, -share * bonus,
                    shard.slopes.output(r), deviation_slopes);
    shard.loss -= share * std::min(gain, clipped_gain);
    shard.entropy += share * policy.entropy();
    shard.kl += share * (ratio - 1 - log_ratio);
    shard.clipped += share * (std::abs(ratio - 1) > clip);
  }
  shard.backward(learned.actor);
}

}  // namespace fastrl::deep
