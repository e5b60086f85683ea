// Deep Q-learning's exploration and update, for any kind of network.
#pragma once

#include "deep/dqn/q_network.h"
#include "deep/dqn/value_limit.h"
#include "deep/off_policy/minibatch.h"
#include "learning/schedule.h"

namespace fastrl::deep::dqn {

struct QOptions {
  int64_t actions, batch_size;
  int64_t random_steps, target_every;  // In steps, counted over all copies.
  bool huber;                          // Otherwise the loss is squared.
  bool double_q, prioritized;
  Schedule epsilon, learning_rate, beta;
};

// Targets, errors and the loss are in the network's units, so no threshold depends on the user's.
class QLearner final : public off_policy::Learner {
 public:
  // The caller owns all that it is given by reference.
  QLearner(QNetwork& network, off_policy::Units& units, const Episodes& episodes, QOptions options)
      : batch(options.batch_size, units.format.bytes(), options.actions, options.prioritized),
        network_(network),
        units_(units),
        episodes_(episodes),
        options_(std::move(options)) {}

  void act(const void* entries, Copies& copies) override;
  void note_step(int64_t step) override;
  void update(fastrl_replay& buffer, int64_t step) override;

  // Counts an update with no step towards the next copy to the target network.
  void age_target();

  // Epsilon-greedy among the actions that `mask` allows. Both arrays are (actions,), and ties go to
  // the first.
  int64_t choose(const float* values, const uint8_t* mask, bool greedy);

  Random random{};
  off_policy::Minibatch batch;
  ValueLimit limit;
  int64_t updates = 0;
  int64_t target_age = 0;        // Calls of `age_target` since a copy.
  bool target_is_behind = true;  // Whether the network may have changed since then.
  double loss = NAN;             // Of the last update.

  // Since the caller last cleared them: the updates, and the sums of their losses and mean values.
  std::vector<double> totals{0, 0, 0};

 private:
  void copy_to_target();
  void find_targets();
  double find_errors(const float* values, float* slopes);
  double largest_input() const;
  int64_t greedy_action(const float* values, const uint8_t* mask) const;
  int64_t random_action(const uint8_t* mask, Random& draws) const;

  QNetwork& network_;
  off_policy::Units& units_;
  const Episodes& episodes_;
  const QOptions options_;
  const int64_t rows_ = batch.rows, actions_ = options_.actions;

  bool has_muted_ = false;  // Muted weights get no gradient, so once is enough.
  Array<int64_t> next_actions_{rows_};
  Array<float> rewards_{rows_}, targets_{rows_}, taken_values_{rows_};
  Array<double> errors_{rows_};
};

}  // namespace fastrl::deep::dqn
