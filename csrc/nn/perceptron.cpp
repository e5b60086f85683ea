#include "nn/perceptron.h"

#include <cmath>
#include <numeric>

#include "base/errors.h"
#include "base/threads.h"

#define FASTRL_KERNELS "nn/layers_simd.h"
#include "base/each_level.h"

namespace fastrl::nn {
namespace {

// A part of a batch has this many rows.
constexpr int64_t kBatchRows = 128;

// How many of `count` tasks a thread should take at once, if they come to `work` multiply-adds.
int64_t grain_for(int64_t count, double work) {
  return work < kSharedWork ? count : 1 + count * (kSharedWork / 4 - 1) / work;
}

// Calls fill(part) over the rows from `begin` up to `end` of a result with `columns`, in parts of
// `part_rows`. Each entry is a sum of `terms`. With 0 for that, no other thread takes part.
template <class Fill>
void each_part(int64_t begin, int64_t end, int64_t part_rows, int64_t columns, int64_t terms,
               const Fill& fill) {
  const int64_t pieces = count_blocks(end - begin, part_rows);
  const int64_t count = pieces * count_panels(columns);
  // Fewer than eight rows take no less time, since loading the weights then dominates.
  const double work = double(std::max<int64_t>(end - begin, 8)) * columns * terms;
  parallel_for(count, grain_for(count, work), [&](int64_t first_task, int64_t end_task) {
    for (int64_t task = first_task; task < end_task; ++task) {
      const int64_t first = begin + task % pieces * part_rows;
      fill(Part{task / pieces, first, std::min(end, first + part_rows)});
    }
  });
}

// Returns `rows`, if the memory holds their activations.
int64_t with_room_for(const Architecture& architecture, int64_t rows) {
  const auto& sizes = architecture.sizes;
  const double columns = std::accumulate(sizes.begin(), sizes.end(), 1.0 * kPanel * sizes.size());
  const double floats =
      columns * (1 + architecture.layer_norm) + architecture.convolutions.floats();
  require_memory(sizeof(float) * floats * rows, "batch_size: a batch of this size");
  return rows;
}

}  // namespace

Activations::Activations(const Architecture& architecture, int64_t rows, bool sparse_input)
    : images_(architecture.convolutions, with_room_for(architecture, rows)),
      outputs_(architecture.sizes.back()) {
  const auto& sizes = architecture.sizes;
  const bool sparse = architecture.activation == Activation::kRelu;
  for (int l = 0; l < architecture.layers(); ++l) {
    layers_.emplace_back(rows, sizes[l], l ? sparse : sparse_input || architecture.convolves());
    if (l && architecture.layer_norm) {
      normalised_.push_back({OwnedPanels(rows, sizes[l], false), Array<float>(rows)});
    }
  }
  output_ = zeros<float>(rows * outputs_);
}

Perceptron::Perceptron(Architecture shape) : architecture(std::move(shape)) {
  const auto& sizes = architecture.sizes;
  const double filter_floats = ConvolutionLayers::count_floats(architecture.convolutions);
  double floats = filter_floats + count_panels(architecture.free) * kPanel;
  for (int l = 0; l < architecture.layers(); ++l) {
    // The backward pass transposes whole blocks of the layers in between.
    const bool between = l || architecture.convolves();
    const int64_t inputs = between ? count_panels(sizes[l]) * kPanel : sizes[l];
    const Panels weights = l + 1 < architecture.layers()
                               ? Panels{nullptr, nullptr, inputs, sizes[l + 1]}
                               : Panels{nullptr, nullptr, sizes[l + 1], sizes[l]};
    layers_.push_back({weights, nullptr});
    floats += (double(weights.rows) * weights.panels() + count_panels(sizes[l + 1])) * kPanel;
  }
  packed_ = zeros<float>(floats);

  convolutions_ = {architecture.convolutions, packed_.data()};
  float* next = packed_.data() + int64_t(filter_floats);
  for (int l = 0; l < architecture.layers(); ++l) {
    auto& [weights, bias] = layers_[l];
    weights.values = next;
    bias = next + weights.rows * weights.panels() * kPanel;
    next = bias + count_panels(sizes[l + 1]) * kPanel;

    if (l < first_learned_layer()) continue;
    const int64_t rows = l + 1 < architecture.layers() ? sizes[l] : sizes[l + 1];
    for (int64_t panel = 0; panel < weights.panels(); ++panel) {
      for (int64_t row = 0; row < rows; row += kPanel) {
        pieces_.push_back({l, {panel, row, std::min(rows, row + kPanel)}});
      }
    }
    pieces_.push_back({l, {}});
  }
}

Perceptron& Perceptron::operator=(const Perceptron& other) {
  std::copy(other.packed_.begin(), other.packed_.end(), packed_.begin());
  return *this;
}

void Perceptron::forward(Activations& values, int64_t begin, int64_t end, bool threads) const {
  const auto& sizes = architecture.sizes;
  const Activation activation = architecture.activation;
  const int last = architecture.layers() - 1;
  if (architecture.convolves()) convolutions_.forward(values.images(), values[0], begin, end);
  for (int l = 0; l < last; ++l) {
    const Panels& y = values[l + 1];
    each_part(begin, end, kBatchRows, sizes[l + 1], threads ? sizes[l] : 0, [&](Part part) {
      FASTRL_DISPATCH(multiply)(values[l], layers_[l].weights, layers_[l].bias, y, part);
      if (!architecture.layer_norm) FASTRL_DISPATCH(activate)(activation, y, part);
    });
    if (architecture.layer_norm) {
      FASTRL_DISPATCH(normalise_and_activate)(activation, y, values.normalised(l + 1), begin, end);
    }
  }
  const Layer& layer = layers_[last];
  each_part(begin, end, kBatchRows, sizes[last + 1], threads ? sizes[last] : 0, [&](Part part) {
    FASTRL_DISPATCH(dot_rows)(values[last], layer.weights, layer.bias, values.output(0), part);
  });
}

void Perceptron::backward(const Activations& values, Activations& slopes, int64_t begin,
                          int64_t end) const {
  const auto& sizes = architecture.sizes;
  const int lowest = architecture.convolves() ? 0 : first_learned_layer() + 1;
  for (int l = architecture.layers() - 1; l >= lowest; --l) {
    const Activation activation = l ? architecture.activation : Activation::kRelu;
    each_part(begin, end, kBatchRows, sizes[l], sizes[l + 1], [&](Part part) {
      if (l + 1 == architecture.layers()) {
        FASTRL_DISPATCH(multiply_plain)(slopes.output(0), layers_[l].weights, slopes[l], part);
      } else {
        FASTRL_DISPATCH(multiply_transposed)(slopes[l + 1], layers_[l].weights, slopes[l], part);
      }
      FASTRL_DISPATCH(chain_rule)(activation, values[l], slopes[l], part);
    });
    if (l && architecture.layer_norm) {
      FASTRL_DISPATCH(chain_rule_of_norm)(values.normalised(l), slopes[l], begin, end);
    }
  }
  if (architecture.convolves()) {
    convolutions_.backward(values.images(), slopes[0], slopes.images(), begin, end);
  }
}

void Perceptron::backward_to_input(const Activations& slopes, int64_t begin, int64_t end,
                                   int64_t first, float* input_slopes) const {
  if (architecture.convolves()) {
    convolutions_.backward_to_input(slopes.images(), begin, end);
    const ImageShape& image = architecture.convolutions.input;
    for (int64_t r = begin; r < end; ++r) {
      float* entries = input_slopes + r * image.pixels() * image.channels;
      slopes.images().each_input(r, [&](float slope, int64_t i) { entries[i] = slope; });
    }
    return;
  }
  const int64_t inputs = architecture.sizes[0], wanted = inputs - first;
  const Panels& weights = layers_[0].weights;
  if (first_learned_layer()) fail<ValueError>("activation: Fourier features pass no gradient");
  std::fill(input_slopes + begin * wanted, input_slopes + end * wanted, 0.0f);
  if (architecture.layers() > 1) {
    return each_part(begin, end, kBatchRows, wanted, architecture.sizes[1], [&](Part part) {
      FASTRL_DISPATCH(dot_rows_from)(first, slopes[1], weights, nullptr, input_slopes, part);
    });
  }
  each_part(begin, end, kBatchRows, inputs, architecture.sizes[1], [&](Part part) {
    FASTRL_DISPATCH(multiply_plain)(slopes.output(0), weights, slopes.input(), part);
  });
  for (int64_t r = begin; r < end; ++r) {
    for (int64_t i = 0; i < wanted; ++i) {
      input_slopes[r * wanted + i] = slopes.input().at(r, first + i);
    }
  }
}

void Perceptron::set_gradient(const Activations& values, const Activations& slopes, int64_t rows) {
  if (architecture.convolves()) convolutions_.set_gradient(values.images(), slopes.images(), rows);
  const int64_t grain = grain_for(count_pieces(), double(rows) * packed_.size());
  parallel_for(count_pieces(), grain, [&](int64_t piece, int64_t end) {
    for (; piece < end; ++piece) set_gradient(values, slopes, rows, piece);
  });
}

Span Perceptron::set_gradient(const Activations& values, const Activations& slopes, int64_t rows,
                              int64_t piece) {
  const auto [l, part] = pieces_[piece];
  const auto& [weights, bias] = layers_[l];
  const bool last = l + 1 == architecture.layers();
  if (part.begin < part.end) {
    float* start = weights.row(part.panel, part.begin);
    last ? FASTRL_DISPATCH(outer_products_plain)(slopes.output(0), values[l], rows, weights, part)
         : FASTRL_DISPATCH(outer_products)(values[l], slopes[l + 1], rows, start, part);
    return {start - packed_.data(), (part.end - part.begin) * kPanel};
  }

  const int64_t outputs = architecture.sizes[l + 1];
  if (last) {
    for (int64_t output = 0; output < outputs; ++output) {
      float sum = 0;
      for (int64_t r = 0; r < rows; ++r) sum += slopes.output(r)[output];
      bias[output] = sum;
    }
  } else {
    FASTRL_DISPATCH(sum_rows)(slopes[l + 1], rows, bias);
  }
  return {bias - packed_.data(), count_panels(outputs) * kPanel};
}

// By the product rule, the tangent of x w + b is x dw + db + dx w.
void Perceptron::tangent(const Activations& values, const Perceptron& direction,
                         Activations& tangents, int64_t rows) const {
  const auto& sizes = architecture.sizes;
  for (int l = first_learned_layer(); l < architecture.layers(); ++l) {
    const Layer &layer = layers_[l], &change = direction.layers_[l];
    const bool input_moves = l > first_learned_layer();
    each_part(0, rows, kBatchRows, sizes[l + 1], 2 * sizes[l], [&](Part part) {
      const auto apply = [&](auto kernel, const auto& result) {
        kernel(values[l], change.weights, change.bias, result, part);
        if (input_moves) kernel(tangents[l], layer.weights, nullptr, result, part);
      };
      if (l + 1 == architecture.layers())
        return apply(FASTRL_DISPATCH(dot_rows), tangents.output(0));
      apply(FASTRL_DISPATCH(multiply), tangents[l + 1]);
      FASTRL_DISPATCH(chain_rule)(architecture.activation, values[l + 1], tangents[l + 1], part);
    });
  }
}

double Perceptron::dot(const Perceptron& other) const {
  return FASTRL_DISPATCH(dot)(packed_.data(), other.packed_.data(), packed_.size());
}

void Perceptron::mix(float own_factor, const Perceptron& other, float factor, Span span) {
  const auto [first, size] = span;
  FASTRL_DISPATCH(mix)(own_factor, &packed_[first], factor, &other.packed_[first], size);
}

void Perceptron::mute_input(int64_t input) {
  if (architecture.convolves()) {
    return convolutions_.mute_channel(architecture.convolutions.channel_of(input));
  }
  if (first_learned_layer()) return;
  const Panels& weights = layers_[0].weights;
  for (int64_t output = 0; output < architecture.sizes[1]; ++output) {
    (architecture.layers() > 1 ? weights.at(input, output) : weights.at(output, input)) = 0;
  }
}

template <class Visit>
void Perceptron::each_parameter(Visit visit) {
  const auto& sizes = architecture.sizes;
  convolutions_.each_parameter(visit);
  for (size_t l = 0; l < layers_.size(); ++l) {
    const auto& [weights, bias] = layers_[l];
    // PyTorch flattens an image with its channels first.
    const int64_t channels =
        !l && architecture.convolves() ? architecture.convolutions.layers.back().filters : 1;
    for (int64_t output = 0; output < sizes[l + 1]; ++output) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int64_t input = channel; input < sizes[l]; input += channels) {
          visit(l + 1 < layers_.size() ? weights.at(input, output) : weights.at(output, input));
        }
      }
    }
    std::for_each(bias, bias + sizes[l + 1], visit);
  }
  std::for_each_n(free_parameters(), architecture.free, visit);
}

void Perceptron::get_parameters(float* to) const {
  const_cast<Perceptron*>(this)->each_parameter([&](float parameter) { *to++ = parameter; });
}

void Perceptron::set_parameters(const float* from) {
  each_parameter([&](float& parameter) { parameter = *from++; });
}

int64_t Perceptron::count_parameters() const {
  const auto& sizes = architecture.sizes;
  const Convolutions& convolutions = architecture.convolutions;
  int64_t count = architecture.free;
  for (int l = 0; l < convolutions.count(); ++l) {
    count += (convolutions.terms(l) + 1) * convolutions.layers[l].filters;
  }
  for (int l = 0; l < architecture.layers(); ++l) count += (sizes[l] + 1) * sizes[l + 1];
  return count;
}

}  // namespace fastrl::nn
