#include "nn/mirror.h"

#include <cmath>

#include "base/threads.h"

#define FASTRL_KERNELS "nn/layers_simd.h"
#include "base/each_level.h"

namespace fastrl::nn {
namespace {

// The multiply-adds from which threads gain by taking a network each, and by sharing one.
constexpr double kSeparateWork = 1 << 18, kSharedWork = 1 << 21;

// A range of rows has its activations in the second-level cache, and pays for the weights' journey.
constexpr int64_t kMostRangeRows = 128, kLeastRangeRows = 16;

}  // namespace

void each_network(int64_t count, double multiply_adds, const std::function<void(int64_t)>& work) {
  const bool shared = count < num_threads() && multiply_adds >= count * kSharedWork;
  const bool separate = !shared && multiply_adds >= kSeparateWork;
  parallel_for(count, separate ? 1 : count, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) work(i);
  });
}

Mirror::Mirror(const Architecture& architecture, Inputs inputs, std::vector<Tensor> tensors)
    : inputs_(std::move(inputs)), tensors_(std::move(tensors)), network_(architecture) {
  const int last = architecture.layers() - 1;
  for (int l = 0; l < last; ++l) add_blocks(l, 2 * l, 0);
  for (size_t t = 2 * last, output = 0; t < tensors_.size(); output += tensors_[t + 1].size, t += 2)
    add_blocks(last, t, output);
}

void Mirror::add_blocks(int layer, int64_t tensor, int64_t first_output) {
  const auto& [weights, bias] = network_.layer(layer);
  const float* packed = network_.packed().data();
  const bool hidden = layer + 1 < network_.architecture.layers();
  const int64_t inputs = network_.architecture.sizes[layer], outputs = tensors_[tensor + 1].size;
  for (int64_t output = 0; output < outputs; output += kPanel) {
    for (int64_t input = 0; input < inputs; input += kPanel) {
      const float& corner =
          hidden ? weights.at(input, output) : weights.at(first_output + output, input);
      blocks_.push_back({tensor, output * inputs + input, inputs,
                         std::min<int64_t>(kPanel, outputs - output),
                         std::min<int64_t>(kPanel, inputs - input), &corner - packed, hidden});
    }
  }
  blocks_.push_back({tensor + 1, 0, outputs, 1, outputs, bias + first_output - packed, false});
}

void Mirror::forward(const float* entries, int64_t rows, float* results) {
  const int64_t capacity = values_ ? values_->input().rows : -1;
  if (capacity < rows || capacity > 16 * std::max(rows, kMostRangeRows)) {
    slopes_.reset();
    values_.emplace(network_.architecture, rows, inputs_.sparse());
  }
  rows_ = rows;

  each_block([&](const Block& b) {
    const float* from = tensors_[b.tensor].values + b.first;
    float* to = &network_.packed()[b.packed_first];
    if (b.transposed) return FASTRL_DISPATCH(transpose)(from, b.stride, to, kPanel, b.rows, b.columns);
    for (int64_t r = 0; r < b.rows; ++r) std::copy_n(from + r * b.stride, b.columns, to + r * kPanel);
  });
  each_range(rows, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      inputs_.write(entries + r * inputs_.entries(), values_->input(), r);
    }
    network_.forward(*values_, begin, end);
  });
  const float* end = std::copy_n(values_->output(0), rows * outputs(), results);
  if (std::any_of<const float*>(results, end, [](float x) { return std::isnan(x); })) {
    fail<ValueError>("a network's output is NaN, so an observation or a weight is not finite");
  }
}

double Mirror::backward(const float* slopes, int64_t rows) {
  if (!slopes_) slopes_.emplace(network_.architecture, values_->input().rows);
  if (!gradient_) gradient_.emplace(network_.architecture);
  each_range(rows, [&](int64_t begin, int64_t end) { backward_range(slopes, begin, end); });
  gradient_->set_gradient(*values_, *slopes_, rows);
  each_block([&](const Block& b) {
    const float* from = &gradient_->packed()[b.packed_first];
    float* to = tensors_[b.tensor].gradient + b.first;
    if (b.transposed) return FASTRL_DISPATCH(transpose)(from, kPanel, to, b.stride, b.columns, b.rows);
    for (int64_t r = 0; r < b.rows; ++r) std::copy_n(from + r * kPanel, b.columns, to + r * b.stride);
  });
  return gradient_->dot(*gradient_);
}

void Mirror::backward_to_input(const float* slopes, int64_t rows, int64_t count,
                               float* input_slopes) {
  if (!slopes_) slopes_.emplace(network_.architecture, values_->input().rows);
  each_range(rows, [&](int64_t begin, int64_t end) {
    backward_range(slopes, begin, end);
    network_.backward_to_input(*slopes_, begin, end, inputs_.width() - count, input_slopes);
  });
}

void Mirror::backward_range(const float* slopes, int64_t begin, int64_t end) {
  std::copy(slopes + begin * outputs(), slopes + end * outputs(), slopes_->output(begin));
  network_.backward(*values_, *slopes_, begin, end);
}

void Mirror::move_towards(const Mirror& other, float share) {
  for (size_t t = 0; t < tensors_.size(); ++t) {
    const Tensor& own = tensors_[t];
    FASTRL_DISPATCH(mix)(1 - share, own.values, share, other.tensors_[t].values, own.size);
  }
}

// The threads are woken only for a pass that goes on to need them.
void Mirror::each_block(const std::function<void(const Block&)>& work) const {
  const int64_t count = blocks_.size();
  parallel_for(count, double(rows_) * size() < kSharedWork ? count : 2, [&](int64_t b, int64_t end) {
    for (; b < end; ++b) work(blocks_[b]);
  });
}

void Mirror::each_range(int64_t rows, const std::function<void(int64_t, int64_t)>& work) const {
  if (double(rows) * size() < kSharedWork) return work(0, rows);
  const int64_t ranges = num_threads() * count_blocks(rows, num_threads() * kMostRangeRows);
  parallel_for(rows, std::max(count_blocks(rows, ranges), kLeastRangeRows), work);
}

}  // namespace fastrl::nn
