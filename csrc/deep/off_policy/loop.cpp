#include "deep/off_policy/loop.h"

#include <limits>

namespace fastrl::deep::off_policy {
namespace {

using Access = fastrl_replay::Access;

constexpr double kMaxFloat = std::numeric_limits<float>::max();

// Stores entries + offsets in the buffer's type, and refuses a value that the type cannot hold.
// float64 adds only precision, as a network may get the entries unscaled.
template <class To>
void convert(const std::vector<double>& rows, const std::vector<double>& offsets, To* stored) {
  using Limits = std::numeric_limits<std::conditional_t<std::is_integral_v<To>, To, float>>;
  for (size_t first = 0; first < rows.size(); first += offsets.size()) {
    for (size_t i = 0; i < offsets.size(); ++i) {
      const double value = rows[first + i] + offsets[i];
      if (!(value >= Limits::lowest() && value <= Limits::max()) ||
          (Limits::is_integer && To(value) != value)) {
        fail<BadOutput>("entry ", i, " of the observation is ", value, ", which ",
                        Limits::is_integer ? "uint8" : "float32", " cannot hold");
      }
      stored[first + i] = value;
    }
  }
}

bool any(const std::vector<uint8_t>& flags) {
  return std::find(flags.begin(), flags.end(), 1) != flags.end();
}

}  // namespace

void Loop::learn(Learner& learner, fastrl_replay& buffer, Goal goal,
                 const std::function<void()>& pause) {
  collector_.check_running();
  for (;;) {
    if (updates_due) {
      pause();
      clip_new_rewards(buffer);
      learner.update(buffer, steps_done());
      --updates_due;
    } else if (steps_due) {
      const int64_t step = steps_done() + 1;
      learner.note_step(step);
      --steps_due;
      if (step > options_.learning_starts && step % options_.train_every == 0) {
        updates_due = options_.gradient_steps;
      }
    } else if (collector_.episodes.reached(goal)) {
      return;
    } else {
      pause();
      take_tick(learner, buffer);
    }
  }
}

void Loop::update(Learner& learner, fastrl_replay& buffer) {
  clip_new_rewards(buffer);
  learner.update(buffer, steps_done() + idle_updates);
  ++idle_updates;
  learner.note_idle_update();
}

void Loop::take_tick(Learner& learner, fastrl_replay& buffer) {
  // Memory comes first, because a step of the environment cannot be undone.
  if (buffer.unlocked().options().observation[0].frames) {
    buffer.locked(Access::kWrite, 0, [&](ReplayBuffer& stored) {
      for (const auto& frames : stored.frames()) frames->reserve(copies_.count);
    });
  }

  const auto act = [&](auto...) {
    copies_.ending_on_failure(0, copies_.count, [&] { read(collector_.observation, entries_); });
    learner.act(entries_.data(), copies_);
  };
  const int64_t before = collector_.episodes.steps;
  collector_.tick = 0;
  collector_.collect(1, act, /*threads=*/false, [&](auto...) { store(buffer); });
  steps_due = collector_.episodes.steps - before;
  idle_updates = 0;
}

// An idle copy's row starts from its final observation and has no reward, which a buffer in
// next-step mode takes for a reset. Marking each episode's first step keeps that from happening to
// a transition, and ends the n-step returns of an episode that was given up.
void Loop::store(fastrl_replay& buffer) {
  const Collector& tick = collector_;
  if (!any(tick.filled)) return;
  read(tick.next_observation, next_entries_);
  for (int64_t copy = 0; copy < copies_.count; ++copy) {
    rewards_[copy] = std::clamp(tick.reward[copy], -options_.max_reward, options_.max_reward);
    if (std::abs(rewards_[copy]) > kMaxFloat) {
      fail<BadOutput>("the reward is ", rewards_[copy], ", which float32 cannot hold");
    }
  }

  if (any(tick.first)) {
    buffer.locked(Access::kWrite, 0, [&](auto& stored) { stored.mark_reset(tick.first.data()); });
  }
  const void* const with_masks[] = {entries_.data(), tick.mask.data(), next_entries_.data(),
                                    tick.next_mask.data(), copies_.discrete_action.data()};
  const void* const without[] = {entries_.data(), next_entries_.data(),
                                 copies_.vector_action.data()};
  buffer.add({1, copies_.layout.actions ? with_masks : without, rewards_.data(),
              tick.terminated.data(), tick.truncated.data()});
}

void Loop::read(const Observations& observations, std::vector<uint8_t>& entries) const {
  if (!observations.bytes.empty()) {  // The buffer holds bytes too.
    entries = observations.bytes;
    return;
  }
  entries.resize(copies_.count * format_.bytes());
  format_.typed(entries.data(), [&](auto* stored) {
    using Entry = std::decay_t<decltype(*stored)>;
    convert(observations.numbers, format_.offsets, const_cast<Entry*>(stored));
  });
}

// Clips the rewards that a user has added to the buffer. Clipping a sampled batch would be too
// late, as it holds sums of n rewards.
void Loop::clip_new_rewards(fastrl_replay& buffer) {
  if (std::isinf(options_.max_reward)) return;
  const float most = std::min(options_.max_reward, kMaxFloat);
  buffer.locked(Access::kWrite, 0, [&](ReplayBuffer& stored) {
    RowRing& rows = stored.rows();  // Nothing else depends on a reward.
    for (int64_t id = std::max(first_unclipped, rows.oldest_id()); id < rows.next_id(); ++id) {
      uint8_t* place = rows[rows.slot_of(id)] + kRewardOffset;
      const float reward = std::clamp(read_unaligned<float>(place), -most, most);
      std::memcpy(place, &reward, sizeof reward);
    }
    first_unclipped = rows.next_id();
  });
}

}  // namespace fastrl::deep::off_policy
