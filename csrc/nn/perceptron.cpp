#include "nn/perceptron.h"

#include <numeric>

#include "base/errors.h"
#include "base/threads.h"

namespace fastrl::nn {

// The rows of one panel from `begin` up to `end`.
struct Part {
  int64_t panel, begin, end;
};

}  // namespace fastrl::nn

#define FASTRL_KERNELS "nn/layers_simd.h"
#include "base/each_level.h"

namespace fastrl::nn {
namespace {

// A part of a batch has this many rows.
constexpr int64_t kBatchRows = 128;

// Multiply-adds, zeros included, from which a product gains by threads.
constexpr double kSharedWork = 1 << 22;

// Calls fill(part) over the rows from `begin` up to `end` of a result with `columns`, in parts of
// `part_rows`. Each entry is a sum of `terms`.
template <class Fill>
void each_part(int64_t begin, int64_t end, int64_t part_rows, int64_t columns, int64_t terms,
               const Fill& fill) {
  const int64_t pieces = count_blocks(end - begin, part_rows);
  const int64_t count = pieces * count_panels(columns);
  // Fewer than eight rows take no less time, since loading the weights then dominates.
  const double work = double(std::max<int64_t>(end - begin, 8)) * columns * terms;
  const int64_t grain = work < kSharedWork ? count : 1 + count * (kSharedWork / 4 - 1) / work;
  parallel_for(count, grain, [&](int64_t first_task, int64_t end_task) {
    for (int64_t task = first_task; task < end_task; ++task) {
      const int64_t first = begin + task % pieces * part_rows;
      fill(Part{task / pieces, first, std::min(end, first + part_rows)});
    }
  });
}

}  // namespace

Activations::Activations(const Architecture& architecture, int64_t rows, bool sparse_input)
    : outputs_(architecture.sizes.back()) {
  const auto& sizes = architecture.sizes;
  const double columns = std::accumulate(sizes.begin(), sizes.end(), 1.0 * kPanel * sizes.size());
  require_memory(sizeof(float) * columns * rows, "batch_size: a batch of this size");
  const bool sparse = architecture.activation == Activation::kRelu;
  for (int l = 0; l < architecture.layers(); ++l) {
    layers_.emplace_back(rows, sizes[l], l ? sparse : sparse_input);
  }
  output_ = zeros<float>(rows * outputs_);
}

Perceptron::Perceptron(Architecture shape) : architecture(std::move(shape)) {
  const auto& sizes = architecture.sizes;
  double floats = count_panels(architecture.free) * kPanel;
  for (int l = 0; l < architecture.layers(); ++l) {
    // The backward pass transposes whole blocks of the layers in between.
    const int64_t inputs = l ? count_panels(sizes[l]) * kPanel : sizes[l];
    const Panels weights = l + 1 < architecture.layers()
                               ? Panels{nullptr, nullptr, inputs, sizes[l + 1]}
                               : Panels{nullptr, nullptr, sizes[l + 1], sizes[l]};
    layers_.push_back({weights, nullptr});
    floats += (double(weights.rows) * weights.panels() + count_panels(sizes[l + 1])) * kPanel;
  }
  packed_ = zeros<float>(floats);

  float* next = packed_.data();
  for (int l = 0; l < architecture.layers(); ++l) {
    auto& [weights, bias] = layers_[l];
    weights.values = next;
    bias = next + weights.rows * weights.panels() * kPanel;
    next = bias + count_panels(sizes[l + 1]) * kPanel;
  }
}

Perceptron& Perceptron::operator=(const Perceptron& other) {
  std::copy(other.packed_.begin(), other.packed_.end(), packed_.begin());
  return *this;
}

void Perceptron::forward(Activations& values, int64_t begin, int64_t end) const {
  const auto& sizes = architecture.sizes;
  for (int l = 0; l < architecture.layers(); ++l) {
    const Layer& layer = layers_[l];
    each_part(begin, end, kBatchRows, sizes[l + 1], sizes[l], [&](Part part) {
      if (l + 1 == architecture.layers()) {
        FASTRL_DISPATCH(dot_rows)(values[l], layer.weights, layer.bias, values.output(0), part);
      } else {
        FASTRL_DISPATCH(multiply)(values[l], layer.weights, layer.bias, values[l + 1], part);
        FASTRL_DISPATCH(activate)(architecture.activation, values[l + 1], part);
      }
    });
  }
}

void Perceptron::backward(const Activations& values, Activations& slopes, int64_t rows,
                          Perceptron* gradient) const {
  const auto& sizes = architecture.sizes;
  const float* output_slopes = slopes.output(0);
  for (int l = architecture.layers() - 1;; --l) {
    const bool last = l + 1 == architecture.layers();
    if (gradient && last) {
      const Layer& result = gradient->layers_[l];
      each_part(0, sizes[l + 1], kPanel, sizes[l], rows, [&](Part part) {
        FASTRL_DISPATCH(outer_products_plain)(output_slopes, values[l], rows, result.weights, part);
      });
      for (int64_t output = 0; output < sizes[l + 1]; ++output) {
        float sum = 0;
        for (int64_t r = 0; r < rows; ++r) sum += slopes.output(r)[output];
        result.bias[output] = sum;
      }
    } else if (gradient) {
      const Layer& result = gradient->layers_[l];
      each_part(0, sizes[l], kPanel, sizes[l + 1], rows, [&](Part part) {
        FASTRL_DISPATCH(outer_products)(values[l], slopes[l + 1], rows, result.weights, part);
      });
      FASTRL_DISPATCH(sum_rows)(slopes[l + 1], rows, result.bias);
    }

    if (l == first_learned_layer()) return;
    each_part(0, rows, kBatchRows, sizes[l], sizes[l + 1], [&](Part part) {
      if (last) {
        FASTRL_DISPATCH(multiply_plain)(output_slopes, layers_[l].weights, slopes[l], part);
      } else {
        FASTRL_DISPATCH(multiply_transposed)(slopes[l + 1], layers_[l].weights, slopes[l], part);
      }
      FASTRL_DISPATCH(chain_rule)(architecture.activation, values[l], slopes[l], part);
    });
  }
}

void Perceptron::backward_to_input(const Activations& slopes, int64_t rows,
                                   float* input_slopes) const {
  const int64_t inputs = architecture.sizes[0];
  const Panels& weights = layers_[0].weights;
  if (first_learned_layer()) fail<ValueError>("activation: Fourier features pass no gradient");
  std::fill_n(input_slopes, rows * inputs, 0.0f);
  each_part(0, rows, kBatchRows, inputs, architecture.sizes[1], [&](Part part) {
    if (architecture.layers() > 1) {
      return FASTRL_DISPATCH(dot_rows)(slopes[1], weights, nullptr, input_slopes, part);
    }
    const Panels& padded = slopes.input();
    FASTRL_DISPATCH(multiply_plain)(slopes.output(0), weights, padded, part);
    for (int64_t r = part.begin; r < part.end; ++r) {
      std::copy_n(padded.row(part.panel, r), padded.width(part.panel),
                  input_slopes + r * inputs + part.panel * kPanel);
    }
  });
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

void Perceptron::mix(float own_factor, const Perceptron& other, float factor) {
  FASTRL_DISPATCH(mix)(own_factor, packed_.data(), factor, other.packed_.data(), packed_.size());
}

void Perceptron::mute_input(int64_t input) {
  if (first_learned_layer()) return;
  const Panels& weights = layers_[0].weights;
  for (int64_t output = 0; output < architecture.sizes[1]; ++output) {
    (architecture.layers() > 1 ? weights.at(input, output) : weights.at(output, input)) = 0;
  }
}

int64_t Perceptron::count_parameters() const {
  const auto& sizes = architecture.sizes;
  int64_t count = architecture.free;
  for (int l = 0; l < architecture.layers(); ++l) count += (sizes[l] + 1) * sizes[l + 1];
  return count;
}

}  // namespace fastrl::nn
