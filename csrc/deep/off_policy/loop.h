// The loop of a learner with a replay buffer: act, store, and now and then update.
#pragma once

#include <cfloat>
#include <functional>

#include "base/interrupt.h"
#include "learning/collector.h"
#include "replay/shared.h"

namespace fastrl::deep::off_policy {

// Holds Ctrl-C back while it lives, so that a step or an update is done whole or not begun.
struct UninterruptedScope : InterruptScope {
  UninterruptedScope() : InterruptScope([] {}) {}
};

// How the buffer holds an observation's entries. Its other part is a flag for each allowed action.
struct EntryFormat {
  std::vector<double> offsets;  // One per entry, added to it.
  int64_t entry_bytes;          // Entries are uint8, float32 or float64.

  int64_t count() const { return offsets.size(); }
  int64_t bytes() const { return count() * entry_bytes; }

  // Calls `visit` with `entries` as a pointer to their type.
  template <class Visit>
  auto typed(const void* entries, Visit visit) const {
    if (entry_bytes == 1) return visit(static_cast<const uint8_t*>(entries));
    if (entry_bytes == 4) return visit(static_cast<const float*>(entries));
    return visit(static_cast<const double*>(entries));
  }

  // Whether float32 has the range for every entry of one observation.
  bool is_finite(const void* observation) const {
    return typed(observation, [&](auto* entries) {
      return std::all_of(entries, entries + count(),
                         [](double x) { return std::abs(x) <= FLT_MAX; });
    });
  }
};

// A call that throws has had no effect, and the loop makes it again when it next runs.
class Learner {
 public:
  virtual ~Learner() = default;

  // Writes an action for each copy that has not ended. `entries` are as the buffer holds them.
  virtual void act(const void* entries, Copies& copies) = 0;

  // Is told of each step by its number, from 1, ahead of that step's updates.
  virtual void note_step(int64_t step) = 0;

  // Updates on one batch, at the rates that its schedules have after `step` steps.
  virtual void update(fastrl_replay& buffer, int64_t step) = 0;
};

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
  void read(const std::vector<double>& observations, std::vector<uint8_t>& entries) const;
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
