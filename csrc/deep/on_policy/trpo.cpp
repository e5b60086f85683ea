#include "deep/on_policy/trpo.h"

#include <utility>

namespace fastrl::deep {

using nn::Perceptron;

void TRPO::improve() {
  improve_actor();
  improve_critic();
}

// Steps along the natural gradient, as far as a quadratic model of the divergence allows. The line
// search then shortens the step until the true divergence allows it too, and the objective rises.
void TRPO::improve_actor() {
  constexpr int kTrials = 10;
  constexpr double kShrink = 0.8;
  const double limit = now(own_.kl);
  const Perceptron start = learned.actor;
  actor_shards_.assign(slots_.data(), slots_.size());

  const double objective = surrogate(start, true);
  const Perceptron direction = natural_direction(actor_shards_.sum_gradients());
  const double curvature = direction.dot(times_fisher(direction));
  require_finite("the natural gradient's norm", curvature);

  double length = curvature > 0 ? std::sqrt(2 * limit / curvature) : 0;
  for (int trial = 0; trial < kTrials; ++trial, length *= kShrink) {
    learned.actor.mix(1, direction, length);
    const bool better = surrogate(start, false) > objective && learned.figures[kKl] < limit;
    if (better || !own_.line_search) return;
    learned.actor = start;
  }
  surrogate(start, false);  // No step was taken, and the figures must say so.
}

// Returns the mean of ratio * advantage + bonus * entropy, and sets the actor's figures. At the
// start, it also leaves the gradient in the shards.
double TRPO::surrogate(const Perceptron& start, bool at_start) {
  const Standardised advantage = standardise_advantages(slots_.data(), slots_.size());
  const float share = 1.0 / slots_.size(), bonus = now(options.entropy_bonus);
  const int64_t outputs = options.actions.outputs();
  actor_shards_.each([&](Shard& shard) {
    float* deviation_slopes = shard.gradient.free_parameters();
    std::fill_n(deviation_slopes, options.actor.free, 0.0f);
    shard.loss = shard.entropy = shard.kl = 0;

    forward(learned.actor, shard);
    Distribution policy(options.actions, learned.actor.free_parameters());
    Distribution old_policy(options.actions, start.free_parameters());
    for (int64_t r = 0; r < shard.rows; ++r) {
      const int64_t slot = shard.slots[r];
      set_row(policy, shard, r);
      const float ratio =
          std::exp(policy.log_probability(action_at(slot)) - log_probabilities[slot]);
      const float gain = share * ratio * advantage(slot);
      shard.loss -= gain;
      shard.entropy += share * policy.entropy();
      if (at_start) {
        std::copy_n(shard.values.output(r), outputs, &start_outputs_[slot * outputs]);
        policy.gradient(action_at(slot), gain, share * bonus, shard.slopes.output(r),
                        deviation_slopes);
      } else {
        old_policy.set(&start_outputs_[slot * outputs], mask_at(slot));
        shard.kl += share * old_policy.divergence(policy);
      }
    }
    if (at_start) shard.backward(learned.actor);
  });
  auto& figures = learned.figures;
  figures[kPolicyLoss] = actor_shards_.total(&Shard::loss);
  figures[kEntropy] = actor_shards_.total(&Shard::entropy);
  figures[kKl] = actor_shards_.total(&Shard::kl);
  return bonus * figures[kEntropy] - figures[kPolicyLoss];
}

// Solves (F + damping) x = gradient by conjugate gradients.
Perceptron TRPO::natural_direction(Perceptron residual) {
  constexpr double kConverged = 1e-10;  // Of the squared residual, which float32 takes no lower.
  Perceptron solution(options.actor), search = residual;
  const double first = residual.dot(residual);
  require_finite("the gradient's norm", first);
  double size = first;
  for (int64_t step = 0; step < own_.conjugate_steps && size > kConverged * first; ++step) {
    const Perceptron& product = times_fisher(search);
    const double curvature = search.dot(product);
    if (curvature <= 0) break;  // Without damping, F may be singular.
    solution.mix(1, search, size / curvature);
    residual.mix(1, product, -size / curvature);
    const double last = std::exchange(size, residual.dot(residual));
    search.mix(size / last, residual, 1);
  }
  return solution;
}

// (F + damping) direction. F is the mean of J' M J, for the network's Jacobian J and the Fisher
// information M of its outputs, so a product takes one pass each way and no second derivative.
Perceptron& TRPO::times_fisher(const Perceptron& direction) {
  check_interrupt();
  actor_shards_.each([&](Shard& shard) {
    learned.actor.tangent(shard.values, direction, shard.slopes, shard.rows);
    Distribution policy(options.actions, learned.actor.free_parameters());
    for (int64_t r = 0; r < shard.rows; ++r) {
      set_row(policy, shard, r);
      policy.apply_fisher(1.0 / slots_.size(), shard.slopes.output(r));
    }
    shard.backward(learned.actor);
  });
  Perceptron& product = actor_shards_.sum_gradients();
  for (int64_t i = 0; i < options.actor.free; ++i) {
    product.free_parameters()[i] =
        Distribution::kDeviationInformation * direction.free_parameters()[i];
  }
  product.mix(1, direction, own_.damping);
  return product;
}

void TRPO::improve_critic() {
  nn::Moments loss(1);
  each_batch([&](const int64_t* slots, int64_t size) {
    critic_shards_.assign(slots, size);
    critic_shards_.each([&](Shard& shard) { critic_gradient(shard, 1); });
    const double batch_loss = critic_shards_.total(&Shard::loss);
    require_finite("the critic's loss", batch_loss);
    loss.add(&batch_loss);
    learned.critic_adam.step({now(options.learning_rate), options.adam_epsilon, ++learned.updates},
                             critic_shards_.sum_gradients(), learned.critic);
    return true;
  });
  learned.figures[kValueLoss] = loss.mean[0];
}

}  // namespace fastrl::deep
