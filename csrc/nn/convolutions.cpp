#include "nn/convolutions.h"

#include <cmath>

#include "base/threads.h"

#define FASTRL_KERNELS "nn/convolutions_simd.h"
#include "base/each_level.h"

namespace fastrl::nn {

double ConvolutionLayers::count_floats(const Convolutions& convolutions) {
  double floats = 0;
  for (int l = 0; l < convolutions.count(); ++l) {
    floats += (convolutions.terms(l) + 1.0) * count_panels(convolutions.layers[l].filters) * kPanel;
  }
  return floats;
}

ConvolutionLayers::ConvolutionLayers(const Convolutions& convolutions, float* packed)
    : multiply_adds_(convolutions.multiply_adds()) {
  for (int l = 0; l < convolutions.count(); ++l) {
    const Convolution& shape = convolutions.layers[l];
    const Panels weights{packed, nullptr, convolutions.terms(l), shape.filters};
    float* bias = packed + weights.rows * weights.panels() * kPanel;
    layers_.push_back({shape, weights, bias});
    packed = bias + weights.panels() * kPanel;
  }
}

Patches ConvolutionLayers::inputs_of(int l, const Images& images, int64_t row) const {
  const ImageShape &input = images.shape(l), &output = images.shape(l + 1);
  const auto [filters, size, stride, padding] = layers_[l].shape;
  return {images.at(l, row),
          output.height,
          output.width,
          input.size(),
          stride * input.row_stride(),
          stride * input.channels,
          layers_[l].weights.rows,
          size * input.channels,
          input.row_stride()};
}

// Each patch is one pixel.
Patches ConvolutionLayers::outputs_of(int l, const Images& images, int64_t row) const {
  const ImageShape& output = images.shape(l + 1);
  return {images.at(l + 1, row) + output.offset(0),
          output.height,
          output.width,
          output.size(),
          output.row_stride(),
          output.channels,
          output.channels,
          output.channels,
          0};
}

// A thread takes a few images through all the layers, while their values are in its cache.
template <class Work>
void ConvolutionLayers::each_group(int64_t begin, int64_t end, const Work& work) const {
  constexpr double kLeastImages = 4;  // They share each transpose of the weights.
  const int64_t grain = std::max(kLeastImages, kSharedWork / multiply_adds_);
  parallel_for(end - begin, grain,
               [&](int64_t first, int64_t last) { work(begin + first, begin + last); });
}

void ConvolutionLayers::forward(const Images& values, const Panels& flat, int64_t begin,
                                int64_t end) const {
  const int count = layers_.size();
  each_group(begin, end, [&](int64_t first, int64_t last) {
    for (int l = 0; l < count; ++l) {
      FASTRL_DISPATCH(convolve)(inputs_of(l, values, first), layers_[l].weights, layers_[l].bias,
                                outputs_of(l, values, first), last - first);
    }
    for (int64_t r = first; r < last; ++r) FASTRL_DISPATCH(flatten)(values.at(count, r), flat, r);
  });
}

void ConvolutionLayers::backward(const Images& values, const Panels& flat, const Images& slopes,
                                 int64_t begin, int64_t end) const {
  const int count = layers_.size();
  each_group(begin, end, [&](int64_t first, int64_t last) {
    for (int64_t r = first; r < last; ++r) FASTRL_DISPATCH(unflatten)(flat, r, slopes.at(count, r));
    for (int l = count - 1; l > 0; --l) {
      pass_back(l, slopes, first, last);
      const int64_t size = (last - first) * slopes.shape(l).size();
      FASTRL_DISPATCH(zero_inactive)(values.at(l, first), size, slopes.at(l, first));
    }
  });
}

void ConvolutionLayers::backward_to_input(const Images& slopes, int64_t begin, int64_t end) const {
  each_group(begin, end, [&](int64_t first, int64_t last) { pass_back(0, slopes, first, last); });
}

void ConvolutionLayers::pass_back(int l, const Images& slopes, int64_t begin, int64_t end) const {
  std::fill(slopes.at(l, begin), slopes.at(l, end), 0.0f);
  FASTRL_DISPATCH(convolve_transposed)(outputs_of(l, slopes, begin), layers_[l].weights,
                                       inputs_of(l, slopes, begin), end - begin);
}

void ConvolutionLayers::set_gradient(const Images& values, const Images& slopes, int64_t rows) {
  struct Piece {
    int layer;
    int64_t term_panel, filter_panel;
  };
  std::vector<Piece> pieces;
  for (int l = 0; l < int(layers_.size()); ++l) {
    const Panels& weights = layers_[l].weights;
    for (int64_t terms = 0; terms < count_panels(weights.rows); ++terms) {
      for (int64_t panel = 0; panel < weights.panels(); ++panel)
        pieces.push_back({l, terms, panel});
    }
  }
  const int64_t count = pieces.size();
  parallel_for(count, rows * multiply_adds_ < kSharedWork ? count : 1, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      const auto [l, term_panel, filter_panel] = pieces[i];
      FASTRL_DISPATCH(correlate)(inputs_of(l, values, 0), outputs_of(l, slopes, 0), rows,
                                 term_panel, filter_panel, layers_[l].weights, layers_[l].bias);
    }
  });
}

void ConvolutionLayers::mute_channel(int64_t channel) {
  const auto& [shape, weights, bias] = layers_[0];
  const int64_t channels = weights.rows / (shape.size * shape.size);
  for (int64_t term = channel; term < weights.rows; term += channels) {
    for (int64_t filter = 0; filter < shape.filters; ++filter) weights.at(term, filter) = 0;
  }
}

}  // namespace fastrl::nn
