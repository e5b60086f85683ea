// The shapes of convolutional layers, and the layout of their values.
//
// An image is (height, width, channels) inside a border of zeros, which is the padding of the layer
// that reads it. Each row of a filter's patch is then one run of memory.
#pragma once

#include <vector>

#include "nn/panels.h"

namespace fastrl::nn {

struct ImageShape {
  int64_t height = 0, width = 0, channels = 0;
  int64_t border = 0;

  int64_t pixels() const { return height * width; }
  int64_t row_stride() const { return (width + 2 * border) * channels; }
  int64_t size() const { return (height + 2 * border) * row_stride(); }
  int64_t offset(int64_t y) const { return (y + border) * row_stride() + border * channels; }
};

// Square filters, followed by ReLU.
struct Convolution {
  int64_t filters, size, stride, padding;
};

// The layers that come before a perceptron's dense ones. There may be none.
struct Convolutions {
  ImageShape input{};
  bool channels_first = false;  // In the entries that the caller has.
  std::vector<Convolution> layers{};

  int count() const { return layers.size(); }

  // The input of layer `l`, or the output of the last.
  ImageShape shape(int l) const {
    ImageShape image = input;
    for (int i = 0; i < l; ++i) {
      const auto [filters, size, stride, padding] = layers[i];
      image = {(image.height + 2 * padding - size) / stride + 1,
               (image.width + 2 * padding - size) / stride + 1, filters};
    }
    if (l < count()) image.border = layers[l].padding;
    return image;
  }

  // The weights of one filter.
  int64_t terms(int l) const { return layers[l].size * layers[l].size * shape(l).channels; }

  // Of one image's forward pass.
  double multiply_adds() const {
    double sum = 0;
    for (int l = 0; l < count(); ++l) {
      sum += 1.0 * shape(l + 1).pixels() * terms(l) * layers[l].filters;
    }
    return sum;
  }

  // In one image's values at every layer.
  double floats() const {
    double sum = 0;
    for (int l = 0; l <= count(); ++l) sum += shape(l).size();
    return sum;
  }

  // Between the caller's entries for neighbouring pixels, and for neighbouring channels.
  int64_t pixel_stride() const { return channels_first ? 1 : input.channels; }
  int64_t channel_stride() const { return channels_first ? input.pixels() : 1; }
  int64_t channel_of(int64_t entry) const { return entry / channel_stride() % input.channels; }
};

// The values of every convolutional layer for up to `rows` images, or their derivatives.
class Images {
 public:
  Images(const Convolutions& convolutions, int64_t rows)
      : pixel_stride_(convolutions.pixel_stride()), channel_stride_(convolutions.channel_stride()) {
    for (int l = 0; convolutions.count() && l <= convolutions.count(); ++l) {
      shapes_.push_back(convolutions.shape(l));
      values_.push_back(zeros<float>(rows * shapes_[l].size()));
    }
  }

  bool empty() const { return shapes_.empty(); }
  const ImageShape& shape(int layer) const { return shapes_[layer]; }
  float* at(int layer, int64_t row) const {
    return const_cast<float*>(values_[layer].data()) + row * shapes_[layer].size();
  }

  // Calls visit(float& value, entry) over one input, where `entry` is the caller's index.
  template <class Visit>
  void each_input(int64_t row, Visit visit) const {
    each_channel(row, [&](int64_t) { return visit; });
  }

  // The same, but each channel has its own `visit`, which is visitor(the channel's first entry).
  template <class Visitor>
  void each_channel(int64_t row, Visitor visitor) const {
    const ImageShape image = shapes_[0];
    const int64_t pixel_stride = pixel_stride_;
    for (int64_t channel = 0; channel < image.channels; ++channel) {
      int64_t entry = channel * channel_stride_;
      const auto visit = visitor(entry);
      float* line = at(0, row) + image.offset(0) + channel;
      for (int64_t y = 0; y < image.height; ++y, line += image.row_stride()) {
        for (int64_t x = 0; x < image.width; ++x, entry += pixel_stride) {
          visit(line[x * image.channels], entry);
        }
      }
    }
  }

 private:
  int64_t pixel_stride_, channel_stride_;
  std::vector<ImageShape> shapes_;
  std::vector<Array<float>> values_;
};

}  // namespace fastrl::nn
