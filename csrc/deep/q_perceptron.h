// Action values from a perceptron, and DQN's update of them.
#pragma once

#include "deep/loop.h"
#include "nn/adam.h"
#include "nn/inputs.h"

namespace fastrl::deep {

using nn::Activations;
using nn::Perceptron;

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

  nn::Adam adam;

 private:
  void draw(fastrl_replay& buffer, double beta);
  void set_input(Activations& values, const float* entries) const;
  void find_targets();
  double find_errors();

  Perceptron &network_, &target_;
  const UpdateOptions options_;
  const std::vector<int64_t>& sizes_ = network_.architecture.sizes;
  const std::vector<int64_t>& counts_ = options_.one_hot_counts;
  const int64_t rows_ = options_.batch_size, actions_ = sizes_.back();
  const int64_t entries_ = counts_.empty() ? sizes_.front() : counts_.size();
  const nn::Inputs inputs_{counts_.empty() ? std::vector<int64_t>(entries_) : counts_};
  Perceptron gradient_{network_.architecture};
  Activations single_{network_.architecture, 1, inputs_.sparse()};
  Activations values_{network_.architecture, rows_, inputs_.sparse()};
  Activations slopes_{network_.architecture, rows_};

  // The batch, as the buffer gives it.
  Array<float> obs_{rows_ * entries_}, next_obs_{rows_ * entries_};
  Array<float> rewards_{rows_}, discounts_{rows_}, weights_{rows_};
  Array<uint8_t> next_mask_{rows_ * actions_};
  Array<int64_t> taken_{rows_}, ids_{rows_};
  int64_t unused_at_ = -1;  // The buffer's next id when the batch was drawn, until it is used.

  Array<int64_t> next_actions_{rows_};
  Array<float> targets_{rows_}, taken_values_{rows_};
  Array<double> errors_{rows_};
};

}  // namespace fastrl::deep
