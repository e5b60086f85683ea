// Action values from a perceptron.
#pragma once

#include "base/interrupt.h"
#include "deep/diverged.h"
#include "deep/dqn/q_network.h"
#include "deep/off_policy/units.h"
#include "nn/adam.h"

namespace fastrl::deep::dqn {

// Entries come in up to `most_rows`.
class QPerceptron final : public QNetwork {
 public:
  // The caller owns `units` and both networks, which have the same sizes.
  QPerceptron(nn::Perceptron& network, nn::Perceptron& target, const off_policy::Units& units,
              int64_t most_rows, double max_gradient_norm, double adam_epsilon)
      : adam(network.architecture),
        network_(network),
        target_(target),
        units_(units),
        max_gradient_norm_(max_gradient_norm),
        adam_epsilon_(adam_epsilon),
        values_(network.architecture, most_rows, units.inputs.sparse()),
        slopes_(network.architecture, most_rows) {}

  const float* values(Pass pass, const void* entries, int64_t rows) override {
    return forward(pass == Pass::kTarget ? target_ : network_, entries, rows);
  }

  double step(const void* entries, int64_t rows, const Loss& loss, double learning_rate,
              int64_t count) override {
    const double result = loss(forward(network_, entries, rows), slopes_.output(0));
    network_.backward(values_, slopes_, 0, rows);
    gradient_.set_gradient(values_, slopes_, rows);
    const double norm = std::sqrt(gradient_.dot(gradient_));
    require_finite("the gradient's norm", norm);

    const UninterruptedScope whole;
    const double scale = nn::clipping_scale(norm, max_gradient_norm_);
    adam.step({learning_rate, adam_epsilon_, count, scale}, gradient_, network_);
    return result;
  }

  void copy_to_target() override { target_ = network_; }

  void mute_constants() override {
    for (nn::Perceptron* network : {&network_, &target_}) units_.inputs.mute_constants(*network);
  }

  bool is_slow(int64_t rows) const override { return network_.multiply_adds() * rows > 1e9; }

  nn::Adam adam;

 private:
  const float* forward(const nn::Perceptron& network, const void* entries, int64_t rows) {
    const nn::Inputs& inputs = units_.inputs;
    units_.format.typed(entries, [&](auto* row) {
      for (int64_t r = 0; r < rows; ++r, row += inputs.entries()) inputs.write(row, values_, r);
    });
    network.forward(values_, 0, rows);
    return values_.output(0);
  }

  nn::Perceptron &network_, &target_;
  const off_policy::Units& units_;
  const double max_gradient_norm_, adam_epsilon_;
  nn::Perceptron gradient_{network_.architecture};
  nn::Activations values_, slopes_;
};

}  // namespace fastrl::deep::dqn
