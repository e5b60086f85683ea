#include "deep/on_policy/actor_critic.h"

namespace fastrl::deep {

ActorCritic::ActorCritic(Collector& collector, ActorCriticOptions given)
    : options(std::move(given)), collector_(collector) {
  if (collector.flags != options.actions.logits() ||
      collector.entries != learned.inputs.entries()) {
    fail<ValueError>("env: its spaces are not those of the networks");
  }
  randoms.resize(collector.copies.count + 1);
  require_memory(4.0 * capacity_ * (options.actions.size() + 12),
                 "rollout_steps: a rollout of this size");
  actions.resize(capacity_ * options.actions.size());
  log_probabilities.resize(capacity_);
  advantages_.resize(capacity_);
  targets_.resize(capacity_);
  // With no moments yet, the first rollout's policy is blind, and so the same in any units.
  if (options.scale_observations) learned.inputs.standardise();
}

void ActorCritic::learn(Goal goal, const std::function<void()>& pause) {
  const Copies& copies = collector_.copies;
  const Episodes& episodes = collector_.episodes;
  const Collector::Policy policy = [this](auto... block) { act(block...); };
  collector_.check_running();
  update_if_due();
  advance_in_bursts(episodes, goal, [&](Goal burst) {
    pause();
    // As many ticks as cannot pass either goal, so that where a burst ends makes no difference.
    const int64_t most = std::min(burst.steps - episodes.steps, goal.episodes - episodes.count());
    const int64_t ticks = copies.environment().needs_host ? 1 : most / copies.count;
    collector_.collect(std::clamp<int64_t>(ticks, 1, collector_.ticks - collector_.tick), policy,
                       true);
    update_if_due();
  });
}

void ActorCritic::act(int64_t begin, int64_t end, int64_t first_slot) {
  Copies& copies = collector_.copies;
  const ActionSpace& space = options.actions;
  const int64_t offset = first_slot - begin;
  collector_.observation.typed([&](auto* all) {
    for (int64_t copy = begin; copy < end; ++copy) {
      learned.inputs.write(all + (offset + copy) * collector_.entries, acting_, copy);
    }
  });
  learned.actor.forward(acting_, begin, end);

  Distribution distribution(space, learned.actor.free_parameters());
  for (int64_t copy = begin, slot = first_slot; copy < end; ++copy, ++slot) {
    if (copies.ended(copy)) continue;
    float* action = &actions[slot * space.size()];
    distribution.set(acting_.output(copy), mask_at(slot));
    distribution.sample(randoms[copy], action);
    log_probabilities[slot] = distribution.log_probability(action);
    require_finite("an action's log probability", log_probabilities[slot]);
    if (copies.layout.actions) {
      int64_t& joint = copies.discrete_action[copy] = 0;
      for (int64_t i = 0; i < space.size(); ++i)
        joint = joint * space.counts[i] + int64_t(action[i]);
    } else {
      to_units(action, &copies.vector_action[copy * space.size()]);
    }
  }
}

void ActorCritic::to_units(const float* action, double* result) const {
  const auto& [counts, amounts] = options.actions;
  result = std::copy_n(action, counts.size(), result);
  action += counts.size();
  for (const auto& [centre, unit, low, high] : amounts) {
    *result++ = std::clamp(centre + unit * *action++, low, high);
  }
}

void ActorCritic::decide(const double* observations, const uint8_t* masks, int64_t rows,
                         bool greedy, double* results) {
  const ActionSpace& space = options.actions;
  nn::Activations values(options.actor, rows, learned.inputs.sparse());
  for (int64_t r = 0; r < rows; ++r) {
    learned.inputs.write(observations + r * collector_.entries, values, r);
  }
  learned.actor.forward(values, 0, rows);

  Distribution distribution(space, learned.actor.free_parameters());
  std::vector<float> action(space.size());
  for (int64_t r = 0; r < rows; ++r) {
    distribution.set(values.output(r), masks + r * collector_.flags);
    greedy ? distribution.mode(action.data()) : distribution.sample(randoms.back(), action.data());
    require_finite("an action's log probability", distribution.log_probability(action.data()));
    to_units(action.data(), results + r * space.size());
  }
}

double ActorCritic::value_of(float output) const {
  const nn::Moments& returns = learned.returns;
  return options.scale_rewards ? returns.mean[0] + returns.deviation(0) * output : output;
}

void ActorCritic::update_if_due() {
  if (collector_.tick < collector_.ticks) return;
  slots_.clear();
  for (int64_t slot = 0; slot < capacity_; ++slot) {
    if (collector_.filled[slot]) slots_.push_back(slot);
  }

  const Learned before = learned;
  try {
    if (!slots_.empty()) {
      // The scaling moves before the weights do, so that they are fitted to the one that they will
      // act with.
      if (options.scale_observations) {
        collector_.observation.typed([&](auto* all) {
          std::vector<decltype(all)> rows;
          for (const int64_t slot : slots_) rows.push_back(all + slot * collector_.entries);
          learned.inputs.observe(rows);
        });
        learned.inputs.mute_constants(learned.actor);
        learned.inputs.mute_constants(learned.critic);
      }
      estimate_advantages();
      improve();
    }
    require_finite("the weights' norm",
                   learned.actor.dot(learned.actor) + learned.critic.dot(learned.critic));
  } catch (...) {
    learned = before;
    throw;
  }
  collector_.tick = 0;
}

void ActorCritic::estimate_values(const std::vector<int64_t>& slots,
                                  const Observations& observations, std::vector<double>& values) {
  const int64_t size = slots.size(), batch = critic_shards_.capacity;
  for (int64_t first = 0; first < size; first += batch) {
    critic_shards_.assign(&slots[first], std::min(batch, size - first));
    critic_shards_.each([&](Shard& shard) {
      shard.forward(learned.critic, learned.inputs, observations);
      for (int64_t r = 0; r < shard.rows; ++r) {
        values[shard.slots[r]] = value_of(*shard.values.output(r));
      }
    });
    check_interrupt();
  }
}

// Generalised advantage estimation (Schulman and others, 2016). Wherever an episode is cut short,
// by a time limit or by the end of the rollout, the critic stands in for the rest of it.
void ActorCritic::estimate_advantages() {
  std::vector<int64_t> cut;
  for (const int64_t slot : slots_) {
    if (!collector_.terminated[slot] && !collector_.continues(slot)) cut.push_back(slot);
  }
  std::vector<double> values(capacity_), final_values(capacity_);
  estimate_values(slots_, collector_.observation, values);
  estimate_values(cut, collector_.next_observation, final_values);

  // A first policy's returns can be a million times a good one's, so they must be forgotten, or the
  // critic would never resolve the latter. Each update refits it to the moments as they then are.
  constexpr double kKeptShare = 0.7;
  learned.returns.fade(kKeptShare);
  nn::Moments returns(1), errors(1);
  for (auto slot = slots_.rbegin(); slot != slots_.rend(); ++slot) {
    const int64_t next = *slot + collector_.copies.count;
    const double ahead = collector_.continues(*slot)
                             ? values[next] + options.trace_decay * advantages_[next]
                             : final_values[*slot];
    const double target = collector_.reward[*slot] + options.discount * ahead;
    advantages_[*slot] = target - values[*slot];
    returns.add(&target);
    errors.add(&advantages_[*slot]);
    learned.returns.add(&target);
  }
  learned.figures[kExplainedVariance] = 1 - errors.spread[0] / returns.spread[0];

  require_finite("the returns' deviation", learned.returns.deviation(0));
  const double centre = value_of(0), scale = options.scale_rewards ? learned.returns.scale(0) : 1;
  for (const int64_t slot : slots_) {
    targets_[slot] = (values[slot] + advantages_[slot] - centre) * scale;
    advantages_[slot] *= scale;
  }
}

ActorCritic::Standardised ActorCritic::standardise_advantages(const int64_t* slots,
                                                              int64_t size) const {
  if (size == 1) return {advantages_.data(), 0, 1};
  double mean = 0, spread = 0;
  for (int64_t i = 0; i < size; ++i) mean += advantages_[slots[i]];
  mean /= size;
  for (int64_t i = 0; i < size; ++i) spread += std::pow(advantages_[slots[i]] - mean, 2);
  return {advantages_.data(), mean, 1 / (std::sqrt(spread / (size - 1)) + 1e-8)};
}

void ActorCritic::each_batch(const std::function<bool(const int64_t*, int64_t)>& step) {
  const int64_t size = slots_.size(), batch = critic_shards_.capacity;
  std::vector<int64_t> order = slots_;
  for (int64_t epoch = 0; epoch < options.epochs; ++epoch) {
    for (int64_t i = size - 1; i > 0; --i) std::swap(order[i], order[learned.random.below(i + 1)]);
    for (int64_t first = 0; first < size; first += batch) {
      check_interrupt();
      if (!step(&order[first], std::min(batch, size - first))) return;
    }
  }
}

void ActorCritic::critic_gradient(Shard& shard, double weight) const {
  forward(learned.critic, shard);
  const float slope = 2 * weight / critic_shards_.size();
  double loss = 0;
  for (int64_t r = 0; r < shard.rows; ++r) {
    const float error = *shard.values.output(r) - targets_[shard.slots[r]];
    loss += error * error;
    *shard.slopes.output(r) = slope * error;
  }
  shard.loss = loss / critic_shards_.size();
  shard.backward(learned.critic);
}

}  // namespace fastrl::deep
