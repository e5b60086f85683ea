// Deep Q-learning's exploration and update, for any kind of network.
#pragma once

#include "deep/dqn/q_network.h"
#include "deep/off_policy/learner.h"

namespace fastrl::deep::dqn {

struct QOptions {
  int64_t random_steps, target_every;  // In steps, counted over all copies.
  bool huber;                          // Otherwise the loss is squared.
  bool double_q;
  Schedule epsilon;
};

class QLearner final : public off_policy::Learner {
 public:
  // The caller owns all that it is given by reference.
  QLearner(QNetwork& network, off_policy::Units& units, const Collector& collector,
           off_policy::LearnerOptions shared, QOptions options)
      : Learner(units, collector, std::move(shared)),
        network_(network),
        options_(std::move(options)),
        actions_(collector.copies.layout.actions) {}

  void act(const void* entries, Copies& copies) override;
  void note_step(int64_t step) override;
  void note_idle_update() override;
  void update(fastrl_replay& buffer, int64_t step) override;

  // Epsilon-greedy among the actions that `mask` allows. Both arrays are (actions,), and ties go to
  // the first.
  int64_t choose(const float* values, const uint8_t* mask, bool greedy);

  int64_t target_age = 0;        // Idle updates since a copy to the target network.
  bool target_is_behind = true;  // Whether the network may have changed since then.

 private:
  void mute_constants() override { network_.mute_constants(); }
  void copy_to_target();
  void find_targets();
  double find_errors(const float* values, float* slopes);
  int64_t greedy_action(const float* values, const uint8_t* mask) const;
  int64_t random_action(const uint8_t* mask, Random& draws) const;

  QNetwork& network_;
  const QOptions options_;
  const int64_t actions_;
  Array<int64_t> next_actions_{rows_};
};

}  // namespace fastrl::deep::dqn
