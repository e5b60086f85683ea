// Adam (Kingma and Ba, 2015), as PyTorch has it.
#pragma once

#include "nn/perceptron.h"

namespace fastrl::nn {

struct AdamStep {
  double learning_rate;
  double epsilon;
  int64_t count;     // This step's number, from 1.
  double scale = 1;  // Of the gradient.
  double mean_decay = 0.9, square_decay = 0.999;
};

// The scale that clips a gradient of this 2-norm, as PyTorch's clip_grad_norm_ does.
inline double clipping_scale(double norm, double max_norm) {
  return std::min(1.0, max_norm / (norm + 1e-6));
}

// Steps against the gradient. Each array is (size,), of float or double.
template <class T>
void adam_step(const AdamStep& step, const T* gradient, int64_t size, T* parameters, T* mean,
               T* mean_square);

// The running means of a perceptron's gradient and of its square.
struct Adam {
  explicit Adam(const Architecture& architecture) : mean(architecture), mean_square(architecture) {}

  void step(const AdamStep& step, const Perceptron& gradient, Perceptron& network, Span span) {
    const auto [first, size] = span;
    adam_step(step, &gradient.packed()[first], size, &network.packed()[first],
              &mean.packed()[first], &mean_square.packed()[first]);
  }
  void step(const AdamStep& step, const Perceptron& gradient, Perceptron& network) {
    this->step(step, gradient, network, network.whole());
  }

  Perceptron mean, mean_square;
};

}  // namespace fastrl::nn
