// The loop of deep Q-learning: act, store, and now and then learn. Any kind of network fits in it.
#pragma once

#include <functional>

#include "base/interrupt.h"
#include "deep/diverged.h"
#include "deep/value_limit.h"
#include "envs/copies.h"
#include "learning/schedule.h"
#include "replay/shared.h"

namespace fastrl::deep {

// Holds Ctrl-C back while it lives, so that a step or an update is done whole or not begun.
struct UninterruptedScope : InterruptScope {
  UninterruptedScope() : InterruptScope([] {}) {}
};

// The rates of one update, and its number, from 1.
struct UpdateRates {
  double learning_rate;
  double beta;  // The exponent of prioritized replay's importance weights.
  int64_t count;
};

// A network of action values, with its target network and its optimiser. A buffer's observations
// have two parts: the entries, and a flag for each allowed action.
class QFunction {
 public:
  virtual ~QFunction() = default;

  // Writes `values`, (actions,), for the entries of one observation as the buffer holds them.
  virtual void evaluate(const void* entries, float* values) = 0;

  // One step of the optimiser on a new batch, which it shows to `limit`. Returns the loss, or
  // throws before any weight moves. It then keeps its batch for the next call, unless the buffer
  // has grown.
  virtual double update(fastrl_replay& buffer, UpdateRates rates, ValueLimit& limit) = 0;

  virtual void copy_to_target() = 0;
};

// `learning_starts`, `train_every` and `target_every` are in steps of the environment.
struct LoopOptions {
  int64_t actions;
  std::vector<double> offsets;  // One per entry of an observation, added to it.
  bool entries_are_bytes;       // Whether the buffer holds uint8 entries, and not float32.
  bool stacks_frames;           // Whether the buffer stores each frame of a stack only once.
  double max_reward;            // Rewards are stored clipped to this size.
  int64_t learning_starts, train_every, gradient_steps, target_every;
  Schedule epsilon, learning_rate, beta;
};

class Loop {
 public:
  explicit Loop(LoopOptions options) : options_(std::move(options)) {}

  // Steps the one environment in `copies` until the goal is reached. Calls `pause` before each step
  // and each update, where it is safe to stop by throwing.
  void learn(QFunction& q, fastrl_replay& buffer, Copies& copies, Goal goal,
             const std::function<void()>& pause);

  // An update with no step, which ages the target network and the schedules as a step does.
  void update(QFunction& q, fastrl_replay& buffer);

  // Epsilon-greedy among the actions that `mask` allows. Both arrays are (actions,), and ties go to
  // the first.
  int64_t choose(const float* values, const uint8_t* mask, bool greedy);

  Episodes episodes;
  Random random{};
  int64_t updates = 0;
  int64_t updates_due = 0;   // Those of `gradient_steps` that Ctrl-C left for the next call.
  int64_t target_age = 0;    // Calls of `update` since a copy. The next is due at `target_every`.
  int64_t idle_updates = 0;  // Calls of `update` since a step.
  int64_t first_unclipped = 0;  // The id from which stored rewards may exceed `max_reward`.
  double loss = NAN;            // Of the last update.
  ValueLimit limit;

 private:
  // An observation and its mask, as the buffer takes them.
  struct Observation {
    std::vector<uint8_t> entries, mask;
  };

  void train(QFunction& q, fastrl_replay& buffer, int64_t steps_ahead);
  void clip_new_rewards(fastrl_replay& buffer);
  void copy_if_due(QFunction& q);
  void step(QFunction& q, fastrl_replay& buffer, Copies& copies);
  void read(const Copies& copies, Observation& observation) const;
  int64_t best_action(const float* values, const uint8_t* mask) const;
  int64_t random_action(const uint8_t* mask);

  const LoopOptions options_;
  const size_t bytes_ = options_.offsets.size() * (options_.entries_are_bytes ? 1 : sizeof(float));
  Observation now_{std::vector<uint8_t>(bytes_), std::vector<uint8_t>(options_.actions)};
  Observation next_ = now_;
  Array<float> values_{options_.actions};
};

}  // namespace fastrl::deep
