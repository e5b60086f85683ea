// What the learners with a replay buffer share: a batch, and the record of their updates.
#pragma once

#include "deep/off_policy/minibatch.h"
#include "deep/off_policy/value_limit.h"
#include "learning/collector.h"
#include "learning/schedule.h"

namespace fastrl::deep::off_policy {

struct LearnerOptions {
  int64_t batch_size;
  bool prioritized;
  Schedule learning_rate, beta;
};

// Targets, errors and the loss are in the network's units, so no threshold depends on the user's.
// If a call throws, the loop makes it again when it next runs.
class Learner {
 public:
  // The caller owns `units` and `collector`.
  Learner(Units& units, const Collector& collector, LearnerOptions options)
      : batch(options.batch_size, units.format, collector.copies.layout, options.prioritized),
        units_(units),
        episodes_(collector.episodes),
        options_(std::move(options)) {}
  virtual ~Learner() = default;

  // Writes an action for each copy that has not ended. `entries` are as the buffer holds them.
  virtual void act(const void* entries, Copies& copies) = 0;

  // Is told of each step by its number, from 1, ahead of that step's updates.
  virtual void note_step(int64_t /*step*/) {}

  // Is told after each update that the user has asked for, with no step.
  virtual void note_idle_update() {}

  // Updates on one batch, at the rates that its schedules have after `step` steps.
  virtual void update(fastrl_replay& buffer, int64_t step) = 0;

  Random random{};
  Minibatch batch;
  ValueLimit limit;
  int64_t updates = 0;
  double loss = NAN;  // Of the last update.

  // Since the caller last cleared them: the updates, the sums of their losses and of their mean
  // values, and any sums that a subclass appends.
  std::vector<double> totals{0, 0, 0};

 protected:
  // Does what nn::Inputs::mute_constants does to every network, which changes none of their values.
  virtual void mute_constants() = 0;

  double learning_rate(int64_t step) const { return rate(options_.learning_rate, step); }

  // An update calls these three in turn. It fills `errors_` before the second, and `loss`,
  // `rewards_` and `taken_values_` before the third.
  void draw_batch(fastrl_replay& buffer, int64_t step);
  void set_priorities(fastrl_replay& buffer);
  void count_update();

  Units& units_;
  const Episodes& episodes_;
  const int64_t rows_ = batch.rows;
  Array<float> rewards_{rows_}, targets_{rows_}, taken_values_{rows_};
  Array<double> errors_{rows_};

 private:
  double rate(const Schedule& schedule, int64_t step) const {
    return schedule.clock == Schedule::Clock::kSteps ? schedule.at(step) : schedule.now(episodes_);
  }
  double largest_input() const;

  const LearnerOptions options_;
  bool has_muted_ = false;  // Muted weights get no gradient, so once is enough.
};

}  // namespace fastrl::deep::off_policy
