// The loop of a learner with a replay buffer: act, store, and now and then update.
#pragma once

#include <functional>

#include "deep/off_policy/learner.h"

namespace fastrl::deep::off_policy {

// `learning_starts` and `train_every` are in steps, counted over all copies.
struct LoopOptions {
  double max_reward;  // Rewards are stored clipped to this size.
  int64_t learning_starts, train_every, gradient_steps;
};

class Loop {
 public:
  // The collector has room for one tick. It and `format` must outlive the loop.
  Loop(Collector& collector, const EntryFormat& format, LoopOptions options)
      : collector_(collector), format_(format), options_(options) {}

  // Learns until the goal is reached. Calls `pause` before each tick and each update, where it is
  // safe to stop by throwing. With several copies, the buffer must be in next-step mode.
  void learn(Learner& learner, fastrl_replay& buffer, Goal goal,
             const std::function<void()>& pause);

  // An update with no step, which advances the schedules as a step does.
  void update(Learner& learner, fastrl_replay& buffer);

  // A tick's steps are worked through one by one, so that periods do not depend on the copies.
  // These are the steps, and the current one's updates, that are left.
  int64_t steps_due = 0, updates_due = 0;
  int64_t idle_updates = 0;     // Calls of `update` since a step.
  int64_t first_unclipped = 0;  // The id from which stored rewards may exceed `max_reward`.

 private:
  int64_t steps_done() const { return collector_.episodes.steps - steps_due; }
  void take_tick(Learner& learner, fastrl_replay& buffer);
  void store(fastrl_replay& buffer);
  void read(const Observations& observations, std::vector<uint8_t>& entries) const;
  void clip_new_rewards(fastrl_replay& buffer);

  Collector& collector_;
  Copies& copies_ = collector_.copies;
  const EntryFormat& format_;
  const LoopOptions options_;

  // One tick, as the buffer takes it.
  std::vector<uint8_t> entries_, next_entries_;
  Array<double> rewards_{copies_.count};
};

}  // namespace fastrl::deep::off_policy
