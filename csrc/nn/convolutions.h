// The convolutional layers of a perceptron. Its passes call these, and it owns their parameters.
#pragma once

#include "nn/images.h"

namespace fastrl::nn {

// A matrix that is spread over some images. It has a row for each position of a filter in each
// image, and a column for each value that the filter covers there.
struct Patches {
  float* first;
  int64_t height, width;  // In positions.
  int64_t image_stride, y_stride, x_stride;
  int64_t columns;
  int64_t run, run_stride;  // So many columns are adjacent in memory.
};

class ConvolutionLayers {
 public:
  ConvolutionLayers() = default;

  // Its parameters are the `count_floats` from `packed` on.
  ConvolutionLayers(const Convolutions& convolutions, float* packed);
  static double count_floats(const Convolutions& convolutions);

  // Takes the inputs in these rows of `values` through every layer. `flat` gets the last one's
  // values, in the order (y, x, filter).
  void forward(const Images& values, const Panels& flat, int64_t begin, int64_t end) const;

  // Takes the slopes at `flat` back to every layer's sums, though not to the input.
  void backward(const Images& values, const Panels& flat, const Images& slopes, int64_t begin,
                int64_t end) const;
  void backward_to_input(const Images& slopes, int64_t begin, int64_t end) const;

  // After `backward`, becomes the gradient, summed over the first `rows`.
  void set_gradient(const Images& values, const Images& slopes, int64_t rows);

  void mute_channel(int64_t channel);

  // Calls `visit(float&)` in PyTorch's order: (filters, channels, y, x) weights, and then biases.
  template <class Visit>
  void each_parameter(Visit& visit) {
    for (const auto& [shape, weights, bias] : layers_) {
      const int64_t channels = weights.rows / (shape.size * shape.size);
      for (int64_t filter = 0; filter < shape.filters; ++filter) {
        for (int64_t channel = 0; channel < channels; ++channel) {
          for (int64_t term = channel; term < weights.rows; term += channels) {
            visit(weights.at(term, filter));
          }
        }
      }
      for (int64_t filter = 0; filter < shape.filters; ++filter) visit(bias[filter]);
    }
  }

 private:
  struct Layer {
    Convolution shape;
    Panels weights;  // (terms, filters), with the terms in the order (y, x, channel).
    float* bias;
  };

  Patches inputs_of(int l, const Images& images, int64_t row) const;
  Patches outputs_of(int l, const Images& images, int64_t row) const;
  void pass_back(int l, const Images& slopes, int64_t begin, int64_t end) const;

  template <class Work>
  void each_group(int64_t begin, int64_t end, const Work& work) const;

  std::vector<Layer> layers_;
  double multiply_adds_ = 0;  // For one image.
};

}  // namespace fastrl::nn
