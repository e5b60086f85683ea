#include "deep/loop.h"

#include <limits>
#include <utility>

namespace fastrl::deep {
namespace {

constexpr double kMaxFloat = std::numeric_limits<float>::max();

// Stores entries + offsets in the buffer's type, and refuses a value that the type cannot hold.
template <class To, class From>
void convert(const std::vector<From>& entries, const std::vector<double>& offsets, To* stored) {
  using Limits = std::numeric_limits<To>;
  for (size_t i = 0; i < entries.size(); ++i) {
    const double value = entries[i] + offsets[i];
    if (!(value >= Limits::lowest() && value <= Limits::max()) ||
        (Limits::is_integer && To(value) != value)) {
      fail<BadOutput>("entry ", i, " of the observation is ", value, ", which ",
                      Limits::is_integer ? "uint8" : "float32", " cannot hold");
    }
    stored[i] = value;
  }
}

}  // namespace

void Loop::learn(QFunction& q, fastrl_replay& buffer, Copies& copies, Goal goal,
                 const std::function<void()>& pause) {
  if (copies.layout.actions != options_.actions ||
      copies.layout.observation_size != int64_t(options_.offsets.size())) {
    fail<ValueError>("env: its spaces have changed");
  }
  // An episode in progress may have come from a damaged file, so its observation is checked.
  if (!copies.ended(0))
    copies.ending_on_failure(0, 1, [&] { copies.check_observation(0), read(copies, now_); });

  for (bool target_is_behind = true;;) {
    copy_if_due(q);
    for (; updates_due > 0; --updates_due) {
      pause();
      train(q, buffer, 0);
      target_is_behind = true;
    }
    if (episodes.reached(goal)) return;

    pause();
    step(q, buffer, copies);
    const int64_t steps = episodes.steps;
    if (steps > options_.learning_starts && steps % options_.train_every == 0) {
      updates_due = options_.gradient_steps;
    }
    if (steps % options_.target_every == 0 && std::exchange(target_is_behind, false)) {
      target_age = options_.target_every;
    }
  }
}

void Loop::update(QFunction& q, fastrl_replay& buffer) {
  copy_if_due(q);  // In case the last call's copy threw.
  train(q, buffer, idle_updates);
  ++idle_updates;
  ++target_age;
  copy_if_due(q);
}

void Loop::train(QFunction& q, fastrl_replay& buffer, int64_t steps_ahead) {
  limit.enforce();
  if (std::isfinite(options_.max_reward)) clip_new_rewards(buffer);
  const auto rate = [&](const Schedule& schedule) {
    return schedule.clock == Schedule::Clock::kSteps ? schedule.at(episodes.steps + steps_ahead)
                                                     : schedule.now(episodes);
  };
  loss = q.update(buffer, {rate(options_.learning_rate), rate(options_.beta), updates + 1}, limit);
  ++updates;
}

// Clips the rewards that a user has added to the buffer. Clipping a sampled batch would be too
// late, as it holds sums of n rewards.
void Loop::clip_new_rewards(fastrl_replay& buffer) {
  const float most = std::min(options_.max_reward, kMaxFloat);
  buffer.locked(fastrl_replay::Access::kWrite, 0, [&](ReplayBuffer& stored) {
    RowRing& rows = stored.rows();  // Nothing else depends on a reward.
    for (int64_t id = std::max(first_unclipped, rows.oldest_id()); id < rows.next_id(); ++id) {
      uint8_t* place = rows[rows.slot_of(id)] + kRewardOffset;
      const float reward = std::clamp(read_unaligned<float>(place), -most, most);
      std::memcpy(place, &reward, sizeof reward);
    }
    first_unclipped = rows.next_id();
  });
}

void Loop::copy_if_due(QFunction& q) {
  if (target_age < options_.target_every) return;
  q.copy_to_target();
  target_age = 0;
}

void Loop::step(QFunction& q, fastrl_replay& buffer, Copies& copies) {
  if (copies.ended(0)) {
    episodes.abandon();
    copies.ending_on_failure(0, 1, [&] { copies.reset(0, 1), read(copies, now_); });
  }

  // Memory comes first, because a step of the environment cannot be undone.
  episodes.make_room(1);
  if (options_.stacks_frames) {
    buffer.locked(fastrl_replay::Access::kWrite, 0, [](ReplayBuffer& stored) {
      for (const auto& frames : stored.frames()) frames->reserve(1);
    });
  }

  int64_t& action = copies.discrete_action[0];
  const Random before = random;
  if (episodes.steps < options_.learning_starts ||
      random.uniform() < options_.epsilon.now(episodes)) {
    action = random_action(now_.mask.data());
  } else {
    const Random after = std::exchange(random, before);  // If the network fails, nothing is drawn.
    q.evaluate(now_.entries.data(), values_.data());
    action = best_action(values_.data(), now_.mask.data());
    random = after;
  }

  copies.ending_on_failure(0, 1, [&] {
    copies.step(0, 1);
    read(copies, next_);
    const double reward = std::clamp(copies.reward[0], -options_.max_reward, options_.max_reward);
    if (std::abs(reward) > kMaxFloat) {
      fail<BadOutput>("the reward is ", reward, ", which float32 cannot hold");
    }
    const void* const columns[] = {now_.entries.data(), now_.mask.data(), next_.entries.data(),
                                   next_.mask.data(), &action};
    buffer.add({1, columns, &reward, copies.terminated.data(), copies.truncated.data()});
  });
  episodes.add(copies.reward[0], copies.ended(0));
  idle_updates = 0;
  std::swap(now_, next_);
}

void Loop::read(const Copies& copies, Observation& observation) const {
  const auto read_as = [&](auto* stored) {
    convert(copies.discrete_observation, options_.offsets, stored);
    convert(copies.vector_observation, options_.offsets, stored);
  };
  if (options_.entries_are_bytes) {
    read_as(observation.entries.data());
  } else {
    read_as(reinterpret_cast<float*>(observation.entries.data()));
  }
  observation.mask = copies.mask;
}

int64_t Loop::choose(const float* values, const uint8_t* mask, bool greedy) {
  if (std::count(mask, mask + options_.actions, 0) == options_.actions) {
    fail<ValueError>("mask: allows no action");
  }
  const bool explore = !greedy && random.uniform() < options_.epsilon.now(episodes);
  return explore ? random_action(mask) : best_action(values, mask);
}

int64_t Loop::best_action(const float* values, const uint8_t* mask) const {
  int64_t best = -1;
  for (int64_t action = 0; action < options_.actions; ++action) {
    if (!mask[action]) continue;
    if (!std::isfinite(values[action])) fail<Diverged>("an action's value is ", values[action]);
    if (best < 0 || values[action] > values[best]) best = action;
  }
  if (best < 0) fail<BadOutput>("the mask allows no action");
  return best;
}

int64_t Loop::random_action(const uint8_t* mask) {
  const int64_t allowed = options_.actions - std::count(mask, mask + options_.actions, 0);
  if (!allowed) fail<BadOutput>("the mask allows no action");
  for (int64_t action = 0, skipped = random.below(allowed);; ++action) {
    if (mask[action] && skipped-- == 0) return action;
  }
}

}  // namespace fastrl::deep
