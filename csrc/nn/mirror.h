// A perceptron whose parameters belong to another library, such as PyTorch.
#pragma once

#include <functional>
#include <optional>

#include "nn/inputs.h"

namespace fastrl::nn {

// A parameter and its gradient, each `size` floats in C order.
struct Tensor {
  float *values, *gradient;
  int64_t size;
};

// Each forward pass copies the parameters afresh, so their owner may change them at any time.
class Mirror {
 public:
  // `tensors` are each layer's weights, (outputs, inputs), and then its biases. The last layer may
  // come as several such pairs, each for the next few of its outputs.
  Mirror(const Architecture& architecture, Inputs inputs, std::vector<Tensor> tensors);

  int64_t entries() const { return inputs_.entries(); }
  int64_t outputs() const { return network_.architecture.sizes.back(); }
  int64_t rows() const { return rows_; }  // Of the last forward pass.
  int64_t size() const { return network_.packed().size(); }

  // Maps `entries`, (rows, entries), to `outputs`, (rows, outputs). Throws if any of those is NaN.
  void forward(const float* entries, int64_t rows, float* outputs);

  // These two take a loss's gradient at the first `rows` outputs of the last forward pass.

  // Writes each tensor's gradient, and returns the sum of the squares of all.
  double backward(const float* slopes, int64_t rows);

  // Writes the gradient with respect to the last `count` entries, (rows, count).
  void backward_to_input(const float* slopes, int64_t rows, int64_t count, float* input_slopes);

  // Moves each parameter a share of the way to that of a network of the same shape.
  void move_towards(const Mirror& other, float share);

 private:
  // Up to a panel's width of inputs and outputs, where they lie in a tensor and in the perceptron.
  struct Block {
    int64_t tensor, first, stride, rows, columns, packed_first;
    bool transposed;
  };

  void add_blocks(int layer, int64_t tensor, int64_t first_output);
  void each_block(const std::function<void(const Block&)>& work) const;
  void each_range(int64_t rows, const std::function<void(int64_t, int64_t)>& work) const;
  void backward_range(const float* slopes, int64_t begin, int64_t end);

  const Inputs inputs_;
  const std::vector<Tensor> tensors_;
  std::vector<Block> blocks_;
  Perceptron network_;
  std::optional<Perceptron> gradient_;
  std::optional<Activations> values_, slopes_;
  int64_t rows_ = 0;
};

// Calls work(i) for each of `count` networks, whose passes come to `multiply_adds` in all. Each
// gets a thread to itself if that occupies all threads, and otherwise they share out their passes.
void each_network(int64_t count, double multiply_adds, const std::function<void(int64_t)>& work);

}  // namespace fastrl::nn
