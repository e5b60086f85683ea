// The loop of on-policy learning: collect a rollout, estimate its advantages, and improve on it.
#pragma once

#include "deep/diverged.h"
#include "deep/on_policy/distribution.h"
#include "deep/on_policy/shards.h"
#include "learning/collector.h"
#include "learning/schedule.h"
#include "nn/adam.h"

namespace fastrl::deep {

struct ActorCriticOptions {
  ActionSpace actions;
  std::vector<int64_t> observation_counts;  // As nn::Inputs takes them.
  nn::Architecture actor;                   // Its free parameters are the log deviations.
  nn::Architecture critic;
  double discount, trace_decay;
  int64_t epochs, batch_size;
  Schedule learning_rate, entropy_bonus;
  double adam_epsilon;
  bool scale_observations, scale_rewards;
};

// Means over the last update, in the order of FIGURES in fastrl/deep/_actor_critic.py.
enum Figure { kPolicyLoss, kValueLoss, kEntropy, kKl, kClipFraction, kExplainedVariance, kFigures };

// All that an update changes.
struct Learned {
  explicit Learned(const ActorCriticOptions& options)
      : actor(options.actor),
        critic(options.critic),
        actor_adam(options.actor),
        critic_adam(options.critic),
        inputs(options.observation_counts, options.actor.convolutions) {}

  nn::Perceptron actor, critic;
  nn::Adam actor_adam, critic_adam;
  nn::Inputs inputs;
  nn::Moments returns{1};  // With `scale_rewards`, the critic learns returns standardised by these.
  Random random{};         // For the order of the batches.
  int64_t updates = 0;     // The critic's steps.
  std::vector<double> figures = std::vector<double>(kFigures, NAN);
};

class ActorCritic {
 public:
  // The collector holds one rollout, and must outlive it.
  ActorCritic(Collector& collector, ActorCriticOptions options);
  virtual ~ActorCritic() = default;

  // Steps until the goal is reached, and updates whenever the rollout is full. Calls `pause` where
  // it is safe to stop by throwing. An update that throws is undone, and the next call repeats it.
  void learn(Goal goal, const std::function<void()>& pause);

  // Writes `actions`, (rows, size), in the environment's units, for `observations`, (rows,
  // entries), and `masks`, (rows, logits).
  void decide(const double* observations, const uint8_t* masks, int64_t rows, bool greedy,
              double* actions);

  // The value, in the rewards' units, for which this output of the critic stands.
  double value_of(float output) const;

  const ActorCriticOptions options;
  Learned learned{options};
  std::vector<Random> randoms;  // One for each copy's actions, and last one for `decide`.

  // The rest of the rollout, with a row for each of the collector's slots.
  std::vector<float> actions;  // (slots, size), as they were drawn.
  std::vector<float> log_probabilities;

 protected:
  // Improves `learned` on the filled `slots`, and sets its figures.
  virtual void improve() = 0;

  // Makes `epochs` passes over the rollout in random order. Calls step(slots, size) for each batch,
  // until it returns false.
  void each_batch(const std::function<bool(const int64_t*, int64_t)>& step);

  // The gradient of `weight` times the critic's mean squared error, and its `loss` without that.
  void critic_gradient(Shard& shard, double weight) const;

  // Standardises the advantages of some slots, as a function of the slot.
  struct Standardised {
    const double* advantages;
    double mean, scale;

    float operator()(int64_t slot) const { return (advantages[slot] - mean) * scale; }
  };
  Standardised standardise_advantages(const int64_t* slots, int64_t size) const;

  // The distribution that the shard's forward pass gave in one of its rows.
  void set_row(Distribution& distribution, const Shard& shard, int64_t row) const {
    distribution.set(shard.values.output(row), mask_at(shard.slots[row]));
  }
  void forward(const nn::Perceptron& network, Shard& shard) const {
    shard.forward(network, learned.inputs, collector_.observation);
  }
  const uint8_t* mask_at(int64_t slot) const {
    return collector_.mask.data() + slot * collector_.flags;
  }
  const float* action_at(int64_t slot) const { return &actions[slot * options.actions.size()]; }
  double now(const Schedule& schedule) const { return schedule.now(collector_.episodes); }

  Collector& collector_;
  const int64_t capacity_ = collector_.ticks * collector_.copies.count;
  std::vector<int64_t> slots_;  // Those that are filled.
  Shards critic_shards_{options.critic, std::min(options.batch_size, capacity_),
                        learned.inputs.sparse()};

 private:
  void act(int64_t begin, int64_t end, int64_t slot);
  void to_units(const float* action, double* result) const;
  void update_if_due();
  void estimate_values(const std::vector<int64_t>& slots, const Observations& observations,
                       std::vector<double>& values);
  void estimate_advantages();

  nn::Activations acting_{options.actor, collector_.copies.count, learned.inputs.sparse()};
  std::vector<double> advantages_;  // In the critic's units.
  std::vector<float> targets_;      // For the critic's output.
};

}  // namespace fastrl::deep
