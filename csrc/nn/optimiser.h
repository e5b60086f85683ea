// Adam on tensors that belong to another library, as do its running means.
#pragma once

#include "base/threads.h"
#include "nn/adam.h"

namespace fastrl::nn {

class Optimiser {
 public:
  struct State {
    float *values, *gradient, *mean, *mean_square;  // (size,)
    float* steps;  // One number, as PyTorch counts each tensor's steps apart.
    int64_t size;
  };

  // RMSprop is Adam with a `mean_decay` of 0 and no correction of the bias.
  struct Options {
    double epsilon, mean_decay, square_decay;
    bool corrects_bias;
  };

  Optimiser(std::vector<State> states, Options options)
      : states_(std::move(states)), options_(options) {
    for (size_t s = 0; s < states_.size(); ++s) {
      const int64_t size = states_[s].size;
      for (int64_t first = 0; first < size; first += kChunk) {
        chunks_.push_back({s, {first, std::min(kChunk, size - first)}});
      }
      size_ += size;
    }
  }

  // Multiplies the gradients by `scale`, in place, and steps against them.
  void step(double learning_rate, float scale) {
    for (const State& state : states_) ++*state.steps;
    const int64_t count = chunks_.size();
    parallel_for(count, size_ < 4 * kChunk ? count : 1, [&](int64_t chunk, int64_t end) {
      for (; chunk < end; ++chunk) step_chunk(chunks_[chunk], learning_rate, scale);
    });
  }

 private:
  static constexpr int64_t kChunk = 1 << 13;

  struct Chunk {
    size_t state;
    Span span;
  };

  void step_chunk(const Chunk& chunk, double learning_rate, float scale) const {
    const State& state = states_[chunk.state];
    const auto [first, size] = chunk.span;
    const auto [epsilon, mean_decay, square_decay, corrects_bias] = options_;
    float* gradient = state.gradient + first;
    if (scale != 1) std::for_each_n(gradient, size, [=](float& slope) { slope *= scale; });
    const int64_t count = corrects_bias ? int64_t(*state.steps) : INT64_MAX;
    adam_step({learning_rate, epsilon, count, 1, mean_decay, square_decay}, gradient, size,
              state.values + first, state.mean + first, state.mean_square + first);
  }

  const std::vector<State> states_;
  const Options options_;
  std::vector<Chunk> chunks_;
  int64_t size_ = 0;
};

}  // namespace fastrl::nn
