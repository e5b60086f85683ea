// A perceptron on parameters that belong to another library, such as PyTorch. It keeps no copy of
// them, so their owner may read or change them between any two calls.
#pragma once

#include <functional>

#include "nn/inputs.h"

namespace fastrl::nn {

// A parameter, its gradient, and its like in the target network. Each is `size` floats in C order.
struct Tensor {
  float *values, *gradient;
  float* target;  // Null if there is no such network.
  int64_t size;
};

class Borrowed {
 public:
  // `tensors` are each layer's weights, (outputs, inputs), and then its biases. The layers after
  // the `hidden` ones are heads, which all read the last hidden layer and give the outputs in turn.
  // The last `actions` entries of the input are those that `backward_to_actions` is about.
  Borrowed(Inputs inputs, const std::vector<Tensor>& tensors, int hidden, Activation activation,
           int64_t actions);

  int64_t entries() const { return inputs_.entries(); }
  int64_t actions() const { return actions_; }
  int64_t outputs() const { return outputs_; }
  int64_t size() const { return size_; }  // The number of weights.
  int64_t rows() const { return rows_; }  // Of the last forward pass.

  // Maps `entries`, (rows, entries), to `outputs`, (rows, outputs). Throws if any of those is NaN.
  void forward(const float* entries, int64_t rows, bool by_target, float* outputs);

  // These two take a loss's gradient at the first `rows` outputs of the last forward pass.

  // Writes each tensor's gradient, and returns the sum of the squares of all.
  double backward(const float* slopes, int64_t rows);

  // Writes the gradient with respect to the actions, (rows, actions).
  void backward_to_actions(const float* slopes, int64_t rows, float* action_slopes);

  // Moves the target network a share of the way to the network.
  void move_target(float share);

 private:
  struct Layer {
    Tensor weights, biases;
    int source;  // The index of its input in `values_`. That of its output is its own plus one.
  };

  // What one task of the gradient fills: a panel of a layer's outputs, over all its inputs.
  struct Piece {
    int layer;
    int64_t panel;
  };

  int layers() const { return layers_.size(); }
  void allocate(std::vector<OwnedPanels>& panels, int64_t rows, int64_t width, bool sparse) const;
  void each_range(int64_t rows, const std::function<void(int64_t, int64_t)>& work) const;
  void take_slopes_back(const float* slopes, int64_t rows, float* action_slopes);

  const Inputs inputs_;
  const int hidden_;
  const Activation activation_;
  const int64_t actions_;
  std::vector<Layer> layers_;
  std::vector<Piece> pieces_;
  int64_t outputs_ = 0, size_ = 0, rows_ = 0;
  std::vector<OwnedPanels> values_, slopes_;  // The first slopes are the actions'.
};

// Calls work(i) for each of `count` networks, whose passes come to `multiply_adds` in all. Each
// gets a thread to itself if that occupies all threads, and otherwise they share out their passes.
void each_network(int64_t count, double multiply_adds, const std::function<void(int64_t)>& work);

}  // namespace fastrl::nn
