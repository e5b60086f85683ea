// A perceptron with all that it needs to learn from batches.
#pragma once

#include <optional>

#include "nn/adam.h"

namespace fastrl::nn {

struct Trainee {
  // A batch has up to `rows`.
  Trainee(const Architecture& architecture, int64_t rows, bool sparse_input, bool has_target)
      : network(architecture),
        adam(architecture),
        values(architecture, rows, sparse_input),
        slopes(architecture, rows),
        gradient_(architecture) {
    if (has_target) target.emplace(architecture);
  }

  int64_t count_pieces() const { return network.count_pieces(); }

  // After the backward pass, takes one piece of the network through Adam's step, and moves that
  // piece of the target a share of the way to it. Each stage finds the piece still in the cache.
  void step(int64_t piece, int64_t rows, const AdamStep& step, float target_rate) {
    const Span span = gradient_.set_gradient(values, slopes, rows, piece);
    adam.step(step, gradient_, network, span);
    if (target && target_rate) target->mix(1 - target_rate, network, target_rate, span);
  }

  Perceptron network;
  std::optional<Perceptron> target;  // A copy that trails it.
  Adam adam;
  Activations values, slopes;

 private:
  Perceptron gradient_;
};

}  // namespace fastrl::nn
