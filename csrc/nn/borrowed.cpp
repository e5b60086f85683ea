#include "nn/borrowed.h"

#include <cmath>
#include <numeric>

#include "base/threads.h"

#define FASTRL_KERNELS "nn/borrowed_simd.h"
#include "base/each_level.h"

namespace fastrl::nn {
namespace {

// The multiply-adds from which threads gain by taking a network each, and by sharing one.
constexpr double kSeparateWork = 1 << 20, kSharedPass = 1 << 21;

// A range of rows has its activations in the second-level cache, and pays for the weights' journey.
constexpr int64_t kMostRangeRows = 256, kLeastRangeRows = 16;

// Copies the rows from `begin` up to `end` to a plain matrix whose rows are `stride` apart.
void copy_rows(const Panels& from, int64_t begin, int64_t end, float* to, int64_t stride) {
  for (int64_t r = begin; r < end; ++r) {
    for (int64_t column = 0; column < from.columns; ++column) {
      to[r * stride + column] = from.at(r, column);
    }
  }
}

}  // namespace

void each_network(int64_t count, double multiply_adds, const std::function<void(int64_t)>& work) {
  const bool shared = count < num_threads() && multiply_adds >= count * kSharedPass;
  const bool separate = !shared && multiply_adds >= kSeparateWork;
  parallel_for(count, separate ? 1 : count, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) work(i);
  });
}

Borrowed::Borrowed(Inputs inputs, const std::vector<Tensor>& tensors, int hidden,
                   Activation activation, int64_t actions)
    : inputs_(std::move(inputs)), hidden_(hidden), activation_(activation), actions_(actions) {
  for (int l = 0; l < int(tensors.size()) / 2; ++l) {
    const Tensor &weights = tensors[2 * l], &biases = tensors[2 * l + 1];
    layers_.push_back({weights, biases, std::min(l, hidden)});
    for (int64_t panel = 0; panel < count_panels(biases.size); ++panel)
      pieces_.push_back({l, panel});
    size_ += weights.size;
    if (l >= hidden) outputs_ += biases.size;
  }
}

void Borrowed::allocate(std::vector<OwnedPanels>& panels, int64_t rows, int64_t width,
                        bool sparse) const {
  std::vector<OwnedPanels> made;
  made.emplace_back(rows, width, sparse);
  for (int l = 0; l < layers(); ++l) {
    made.emplace_back(rows, layers_[l].biases.size,
                      l < hidden_ && activation_ == Activation::kRelu);
  }
  panels = std::move(made);
}

void Borrowed::forward(const float* entries, int64_t rows, bool by_target, float* outputs) {
  const int64_t capacity = values_.empty() ? -1 : values_[0].rows;
  if (capacity < rows || capacity > 16 * std::max(rows, kMostRangeRows)) {
    slopes_.clear();
    allocate(values_, rows, inputs_.width(), inputs_.sparse());
  }
  rows_ = rows;

  const auto chosen = by_target ? &Tensor::target : &Tensor::values;
  each_range(rows, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      inputs_.write(entries + r * inputs_.entries(), values_[0], r);
    }
    for (const auto& [l, panel] : pieces_) {
      const auto& [weights, biases, source] = layers_[l];
      const Part part{panel, begin, end};
      FASTRL_DISPATCH(multiply_borrowed)(values_[source], weights.*chosen, biases.*chosen,
                                         values_[l + 1], part);
      if (l < hidden_) FASTRL_DISPATCH(activate)(activation_, values_[l + 1], part);
    }
    for (int64_t l = hidden_, column = 0; l < layers(); column += values_[++l].columns) {
      copy_rows(values_[l + 1], begin, end, outputs + column, outputs_);
    }
  });
  if (std::any_of(outputs, outputs + rows * outputs_, [](float x) { return std::isnan(x); })) {
    fail<ValueError>("a network's output is NaN, so an observation or a weight is not finite");
  }
}

double Borrowed::backward(const float* slopes, int64_t rows) {
  take_slopes_back(slopes, rows, nullptr);
  const int64_t count = pieces_.size();
  std::vector<double> squares(count);
  parallel_for(count, double(rows) * size_ < kSharedPass ? count : 1, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      const auto [l, panel] = pieces_[i];
      const auto& [weights, biases, source] = layers_[l];
      squares[i] = FASTRL_DISPATCH(gradient_borrowed)(values_[source], slopes_[l + 1], rows, panel,
                                                      weights.gradient, biases.gradient);
    }
  });
  return std::accumulate(squares.begin(), squares.end(), 0.0);
}

void Borrowed::backward_to_actions(const float* slopes, int64_t rows, float* action_slopes) {
  take_slopes_back(slopes, rows, action_slopes);
}

// Fills the slopes of each hidden layer, and any `action_slopes`.
void Borrowed::take_slopes_back(const float* slopes, int64_t rows, float* action_slopes) {
  if (slopes_.empty()) allocate(slopes_, values_[0].rows, actions_, false);
  each_range(rows, [&](int64_t begin, int64_t end) {
    for (int64_t l = hidden_, column = 0; l < layers(); column += slopes_[++l].columns) {
      for (int64_t r = begin; r < end; ++r)
        slopes_[l + 1].set_row(r, slopes + r * outputs_ + column);
    }
    for (int source = hidden_; source >= !action_slopes; --source) {
      const Panels& result = slopes_[source];
      const int64_t inputs = values_[source].columns;
      for (Part part{0, begin, end}; part.panel < result.panels(); ++part.panel) {
        for (int l = source; l < layers() && layers_[l].source == source; ++l) {
          const float* weights = layers_[l].weights.values + inputs - result.columns;
          FASTRL_DISPATCH(multiply_back_borrowed)(slopes_[l + 1], weights, inputs, l == source,
                                                  result, part);
        }
        if (source) FASTRL_DISPATCH(chain_rule)(activation_, values_[source], result, part);
      }
    }
    if (action_slopes) copy_rows(slopes_[0], begin, end, action_slopes, actions_);
  });
}

void Borrowed::move_target(float share) {
  for (const Layer& layer : layers_) {
    for (const Tensor& tensor : {layer.weights, layer.biases}) {
      FASTRL_DISPATCH(mix)(1 - share, tensor.target, share, tensor.values, tensor.size);
    }
  }
}

void Borrowed::each_range(int64_t rows, const std::function<void(int64_t, int64_t)>& work) const {
  if (double(rows) * size_ < kSharedPass) return work(0, rows);
  const int64_t threads = available_threads();
  const int64_t ranges = threads * count_blocks(rows, threads * kMostRangeRows);
  parallel_for(rows, std::max(count_blocks(rows, ranges), kLeastRangeRows), work);
}

}  // namespace fastrl::nn
