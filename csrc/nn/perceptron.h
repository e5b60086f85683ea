// A float32 multilayer perceptron, with ReLU between its layers.
#pragma once

#include <vector>

#include "nn/panels.h"

namespace fastrl::deep {

// The values of every layer for a batch, or the gradients with respect to them. Layer l is a
// (rows, sizes[l]) matrix in the layout of panels.h.
class Activations {
 public:
  Activations(const std::vector<int64_t>& sizes, int64_t rows);

  const Panels& operator[](size_t layer) const { return layers_[layer]; }
  const Panels& input() const { return layers_.front(); }
  const Panels& output() const { return layers_.back(); }

 private:
  std::vector<OwnedPanels> layers_;
};

// A gradient, or a running mean of them, has the shape of the weights, so it is one of these too.
class Perceptron {
 public:
  // `sizes` are those of the input, each hidden layer and the output. Every parameter starts as
  // zero.
  explicit Perceptron(std::vector<int64_t> sizes);

  // Fills every later layer of `values` from its input.
  void forward(const Activations& values) const;

  // Backpropagates through `values`, which `forward` has filled. The output of `slopes` holds a
  // loss's gradient at the output, and its hidden layers are overwritten. Writes the gradient with
  // respect to the parameters, and returns its 2-norm.
  double backward(const Activations& values, const Activations& slopes, Perceptron& gradient) const;

  int64_t count_parameters() const;

  // Calls `visit(float&)` in PyTorch's order: each layer's (outputs, inputs) weights, and then its
  // biases.
  template <class Visit>
  void each_parameter(Visit visit) const {
    for (size_t l = 0; l < layers_.size(); ++l) {
      const auto& [weights, bias] = layers_[l];
      for (int64_t output = 0; output < sizes_[l + 1]; ++output) {
        for (int64_t input = 0; input < sizes_[l]; ++input) {
          visit(l + 1 < layers_.size() ? weights.at(input, output) : weights.at(output, input));
        }
      }
      std::for_each(bias, bias + sizes_[l + 1], visit);
    }
  }

  const std::vector<int64_t>& sizes() const { return sizes_; }

  // All parameters and their padding, for work that treats each alike. The size is a multiple of
  // kPanel.
  Array<float>& packed() { return packed_; }
  const Array<float>& packed() const { return packed_; }

 private:
  // The weights are (inputs, outputs), but (outputs, inputs) in the last layer.
  struct Layer {
    Panels weights;
    float* bias;
  };

  std::vector<int64_t> sizes_;
  Array<float> packed_;
  std::vector<Layer> layers_;
};

}  // namespace fastrl::deep
