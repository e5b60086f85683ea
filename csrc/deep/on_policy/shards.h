// A batch of a rollout's steps, cut into shards that threads can take through a network.
#pragma once

#include <deque>

#include "base/threads.h"
#include "learning/collector.h"
#include "nn/inputs.h"
#include "nn/perceptron.h"

namespace fastrl::deep {

struct alignas(kCacheLine) Shard {
  Shard(const nn::Architecture& architecture, int64_t capacity, bool sparse_input)
      : values(architecture, capacity, sparse_input),
        slopes(architecture, capacity),
        gradient(architecture) {}

  // Runs the network on these slots of `observations`, (slots, entries).
  void forward(const nn::Perceptron& network, const nn::Inputs& inputs,
               const Observations& observations) {
    observations.typed([&](auto* all) {
      for (int64_t r = 0; r < rows; ++r) inputs.write(all + slots[r] * inputs.entries(), values, r);
    });
    network.forward(values, 0, rows);
  }

  void backward(const nn::Perceptron& network) {
    network.backward(values, slopes, 0, rows);
    gradient.set_gradient(values, slopes, rows);
  }

  const int64_t* slots = nullptr;  // (rows,)
  int64_t rows = 0;
  nn::Activations values, slopes;
  nn::Perceptron gradient;
  double loss = 0, entropy = 0, kl = 0, clipped = 0;  // Its parts of the batch's means.
};

// Shards have a fixed size and are summed in order, so results do not depend on the threads.
class Shards {
 public:
  static constexpr int64_t kRows = 256;

  Shards(const nn::Architecture& architecture, int64_t capacity, bool sparse_input)
      : capacity(capacity) {
    const auto& sizes = architecture.sizes;
    double floats = 2 * architecture.convolutions.floats();
    for (int l = 0; l < architecture.layers(); ++l) {
      floats += (sizes[l] + nn::kPanel) * (2.0 + double(sizes[l + 1]) / kRows);
    }
    require_memory(sizeof(float) * floats * capacity, "rollout_steps: a batch of this size");
    for (int64_t first = 0; first < capacity; first += kRows) {
      shards_.emplace_back(architecture, std::min(kRows, capacity - first), sparse_input);
    }
  }

  // Takes a batch of `size` slots, from 1 to `capacity`.
  void assign(const int64_t* slots, int64_t size) {
    size_ = size;
    for (int64_t s = 0; s < count(); ++s) {
      shards_[s].slots = slots + s * kRows;
      shards_[s].rows = std::min(kRows, size - s * kRows);
    }
  }

  int64_t size() const { return size_; }
  int64_t count() const { return count_blocks(size_, kRows); }
  Shard& operator[](int64_t s) { return shards_[s]; }

  template <class Work>
  void each(const Work& work) {
    parallel_for(count(), 1, [&](int64_t s, int64_t) { work(shards_[s]); });
  }

  double total(double Shard::* part) const {
    double sum = 0;
    for (int64_t s = 0; s < count(); ++s) sum += shards_[s].*part;
    return sum;
  }

  // Adds the other shards' gradients to the first's, so it is called once after a backward pass.
  nn::Perceptron& sum_gradients() {
    for (int64_t s = 1; s < count(); ++s) shards_[0].gradient.mix(1, shards_[s].gradient, 1);
    return shards_[0].gradient;
  }

  const int64_t capacity;

 private:
  std::deque<Shard> shards_;
  int64_t size_ = 0;
};

}  // namespace fastrl::deep
