// Action values from a perceptron, and DQN's update of them.
#pragma once

#include "deep/loop.h"
#include "nn/adam.h"

namespace fastrl::deep {

struct UpdateOptions {
  std::vector<int64_t> one_hot_counts;  // How many values each entry has. Empty if it is real.
  int64_t batch_size;
  bool huber;  // Otherwise the loss is squared.
  bool double_q;
  bool prioritized;
  double max_gradient_norm;  // In the 2-norm over all parameters.
  double adam_epsilon;
};

// The caller owns both networks, which have the same sizes. Entries are floats.
class QPerceptron final : public QFunction {
 public:
  QPerceptron(Perceptron& network, Perceptron& target, UpdateOptions options);

  void evaluate(const void* entries, float* values) override;
  double update(fastrl_replay& buffer, UpdateRates rates, ValueLimit& limit) override;
  void copy_to_target() override;

  Adam adam;

 private:
  // A batch as the buffer gives it. Observations are (size, entries), the mask is (size, actions),
  // and the rest are (size,).
  struct Transitions {
    Transitions(int64_t size, int64_t entries, int64_t actions);

    Array<float> obs, next_obs, reward, discount, weights;
    Array<uint8_t> next_mask;
    Array<int64_t> action, ids;
  };

  void draw(fastrl_replay& buffer, double beta);
  void set_input(const Panels& input, const float* entries) const;
  void find_targets();
  double find_errors();

  Perceptron &network_, &target_;
  const UpdateOptions options_;
  const int64_t entries_, actions_;
  Perceptron gradient_;
  Activations single_, values_, slopes_;
  Transitions batch_;
  int64_t unused_at_ = -1;  // The buffer's next id when `batch_` was drawn, until it is used.
  Array<int64_t> next_actions_;
  Array<float> targets_, taken_values_;
  Array<double> errors_;
};

}  // namespace fastrl::deep
