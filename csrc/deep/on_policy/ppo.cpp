#include "deep/on_policy/ppo.h"

#include "deep/on_policy/surrogate.h"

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

void PPO::actor_gradient(Shard& shard, Standardised advantage) const {
  float* deviation_slopes = shard.gradient.free_parameters();
  std::fill_n(deviation_slopes, options.actor.free, 0.0f);
  Surrogate surrogate{float(now(own_.clip)), float(now(options.entropy_bonus)),
                      float(1.0 / actor_shards_.size())};

  forward(learned.actor, shard);
  Distribution policy(options.actions, learned.actor.free_parameters());
  for (int64_t r = 0; r < shard.rows; ++r) {
    const int64_t slot = shard.slots[r];
    set_row(policy, shard, r);
    surrogate.add(policy, action_at(slot), log_probabilities[slot], advantage(slot),
                  shard.slopes.output(r), deviation_slopes);
  }
  shard.loss = surrogate.loss, shard.entropy = surrogate.entropy;
  shard.kl = surrogate.kl, shard.clipped = surrogate.clipped;
  shard.backward(learned.actor);
}

}  // namespace fastrl::deep
