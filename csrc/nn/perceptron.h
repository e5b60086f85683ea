// A float32 multilayer perceptron, after any convolutions, and its derivatives in both directions.
#pragma once

#include <vector>

#include "nn/convolutions.h"

namespace fastrl::nn {

// What follows each hidden layer. kFourier is the sine, and such layers do not learn: they are
// random Fourier features (Rahimi and Recht, 2007). The last two have PyTorch's default slopes.
enum class Activation { kRelu, kTanh, kFourier, kElu, kLeakyRelu, kPreciseTanh };

struct Architecture {
  std::vector<int64_t> sizes;  // Of the input, each hidden layer and the output.
  Activation activation = Activation::kRelu;
  int64_t free = 0;  // Parameters that are in no layer, such as a policy's log deviations.
  // Whether each row of a hidden layer is standardised before the activation (Ba, Kiros and Hinton,
  // 2016), with no gain or bias.
  bool layer_norm = false;
  Convolutions convolutions{};  // With any, `sizes` start from their output.

  int layers() const { return sizes.size() - 1; }
  bool convolves() const { return convolutions.count(); }
};

// The rows of one panel from `begin` up to `end`.
struct Part {
  int64_t panel, begin, end;
};

// A run of a perceptron's packed parameters.
struct Span {
  int64_t first, size;
};

// What the backward pass needs of a layer's normalisation.
struct Normalised {
  OwnedPanels values;
  Array<float> scales;  // One over the deviation of each row.
};

// The values of every layer for up to `rows` inputs, or derivatives that have their shapes.
class Activations {
 public:
  Activations(const Architecture& architecture, int64_t rows, bool sparse_input = false);

  // Copies one input from `entries`, as they are.
  template <class T>
  void set_input(int64_t row, const T* entries) {
    if (images_.empty()) return input().set_row(row, entries);
    images_.each_input(row, [&](float& value, int64_t i) { value = entries[i]; });
  }

  const Images& images() const { return images_; }
  const Panels& input() const { return layers_.front(); }               // That of the dense layers.
  const Panels& operator[](int layer) const { return layers_[layer]; }  // Any but the output.
  Normalised& normalised(int layer) { return normalised_[layer - 1]; }
  const Normalised& normalised(int layer) const { return normalised_[layer - 1]; }
  float* output(int64_t row) { return output_.data() + row * outputs_; }
  const float* output(int64_t row) const { return output_.data() + row * outputs_; }

 private:
  Images images_;
  std::vector<OwnedPanels> layers_;
  std::vector<Normalised> normalised_;
  int64_t outputs_;
  Array<float> output_;  // (rows, outputs)
};

// A gradient, a running mean of them or a direction has the shape of the parameters, so it is one
// of these too. All the perceptrons and activations in a call have the same architecture.
//
// No row's result depends on the other rows, on the range that it is in, or on the thread count.
class Perceptron {
 public:
  explicit Perceptron(Architecture architecture);  // Every parameter starts as zero.
  Perceptron(const Perceptron& other) : Perceptron(other.architecture) { *this = other; }
  Perceptron& operator=(const Perceptron& other);

  // Fills the later layers of `values` from its input, in the rows from `begin` up to `end`.
  // Without `threads`, the dense layers keep to the calling one.
  void forward(Activations& values, int64_t begin, int64_t end, bool threads = true) const;

  // The derivatives work on rows of `values` that `forward` has filled.

  // Takes a loss's gradient at the output of `slopes`, and fills the hidden layers of `slopes`.
  void backward(const Activations& values, Activations& slopes, int64_t begin, int64_t end) const;

  // After `backward`, writes the gradient with respect to the inputs from `first` on, to those rows
  // of `input_slopes`, (rows, inputs - first). With convolutions, `first` is 0.
  void backward_to_input(const Activations& slopes, int64_t begin, int64_t end, int64_t first,
                         float* input_slopes) const;

  // After `backward`, becomes the gradient of the layers' parameters, summed over the first `rows`.
  void set_gradient(const Activations& values, const Activations& slopes, int64_t rows);

  // Does so for one piece of the dense layers, and says which. Threads may work on different pieces
  // at once.
  Span set_gradient(const Activations& values, const Activations& slopes, int64_t rows,
                    int64_t piece);
  int64_t count_pieces() const { return pieces_.size(); }

  // Fills `tangents` with the rate at which `values` change as the parameters move in `direction`.
  // It is for dense layers that are not normalised.
  void tangent(const Activations& values, const Perceptron& direction, Activations& tangents,
               int64_t rows) const;

  // The parameters as one vector.
  double dot(const Perceptron& other) const;
  void mix(float own_factor, const Perceptron& other, float factor, Span span);
  void mix(float own_factor, const Perceptron& other, float factor) {
    mix(own_factor, other, factor, whole());
  }
  void move_towards(const Perceptron& other, float share) { mix(1 - share, other, share); }

  float* free_parameters() { return packed_.end() - count_panels(architecture.free) * kPanel; }
  const float* free_parameters() const { return const_cast<Perceptron*>(this)->free_parameters(); }

  // Zeroes the first layer's weights of one input, or of its channel, if that layer learns.
  void mute_input(int64_t input);

  int64_t count_parameters() const;
  double multiply_adds() const {
    return packed_.size() + architecture.convolutions.multiply_adds();
  }

  // Both arrays are (count_parameters,), in PyTorch's order: each layer's (outputs, inputs) weights
  // and then its biases, and last the free parameters.
  void get_parameters(float* to) const;
  void set_parameters(const float* from);

  // All parameters and their padding of zeros, for work that treats each alike.
  Array<float>& packed() { return packed_; }
  const Array<float>& packed() const { return packed_; }
  Span whole() const { return {0, packed_.size()}; }

  const Architecture architecture;

 private:
  // The weights are (inputs, outputs), but (outputs, inputs) in the last layer.
  struct Layer {
    Panels weights;
    float* bias;
  };

  // Up to kPanel rows of one panel of a layer's weights, or with no rows, the layer's biases.
  struct Piece {
    int layer;
    Part part;
  };

  // Calls `visit(float&)` on each, in PyTorch's order.
  template <class Visit>
  void each_parameter(Visit visit);

  int first_learned_layer() const {
    return architecture.activation == Activation::kFourier ? architecture.layers() - 1 : 0;
  }

  Array<float> packed_;
  ConvolutionLayers convolutions_;
  std::vector<Layer> layers_;
  std::vector<Piece> pieces_;
};

}  // namespace fastrl::nn
