// Adam (Kingma and Ba), as PyTorch has it, with the usual decays of 0.9 and 0.999.
#pragma once

#include "nn/perceptron.h"

namespace fastrl::deep {

struct Adam {
  Adam(const std::vector<int64_t>& sizes, double epsilon)
      : mean(sizes), mean_square(sizes), epsilon(epsilon) {}

  // Takes step number `count`, from 1, against `scale` times the gradient. Both networks have
  // the sizes that this was built with.
  void step(Perceptron& network, const Perceptron& gradient, double scale, double learning_rate,
            int64_t count);

  Perceptron mean, mean_square;
  const double epsilon;
};

}  // namespace fastrl::deep
