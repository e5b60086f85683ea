#include "nn/perceptron.h"

#include <cmath>
#include <numeric>

#include "base/threads.h"

#define FASTRL_KERNELS "nn/products_simd.h"
#include "base/each_level.h"

namespace fastrl::deep {
namespace {

// A task takes this many rows of a batch through one panel.
constexpr int64_t kTaskRows = 128;

// Multiply-adds, zeros included, from which a product gains by threads.
constexpr double kSharedWork = 1 << 22;

template <class Task>
void run_tasks(int64_t count, double work, const Task& task) {
  const int64_t grain = work < kSharedWork ? count : 1 + count * (kSharedWork / 4 - 1) / work;
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) task(i);
  });
}

// Calls fill(panel, begin, end) over all of `result`, whose rows each take `row_work`.
template <class Fill>
void fill_panels(const Panels& result, double row_work, const Fill& fill) {
  const int64_t pieces = count_blocks(result.rows, kTaskRows);
  // Fewer rows than this take no less time, since loading the weights then dominates.
  const int64_t rows = std::max<int64_t>(result.rows, 8);
  run_tasks(result.panels * pieces, row_work * rows, [&](int64_t task) {
    const int64_t begin = task % pieces * kTaskRows;
    fill(task / pieces, begin, std::min(result.rows, begin + kTaskRows));
  });
}

}  // namespace

Activations::Activations(const std::vector<int64_t>& sizes, int64_t rows) {
  const double columns = std::accumulate(sizes.begin(), sizes.end(), 1.0 * kPanel * sizes.size());
  require_memory(sizeof(float) * columns * rows, "batch_size: a batch of this size");
  for (const int64_t size : sizes) layers_.emplace_back(rows, size);
}

Perceptron::Perceptron(std::vector<int64_t> sizes) : sizes_(std::move(sizes)) {
  double floats = 0;
  for (size_t l = 0; l + 1 < sizes_.size(); ++l) {
    const int64_t inputs = count_panels(sizes_[l]), outputs = count_panels(sizes_[l + 1]);
    // The backward pass transposes whole blocks of the layers in between.
    const Panels weights = l + 2 == sizes_.size()
                               ? Panels{nullptr, nullptr, sizes_[l + 1], inputs}
                               : Panels{nullptr, nullptr, l ? inputs * kPanel : sizes_[l], outputs};
    layers_.push_back({weights, nullptr});
    floats += (double(weights.rows) * weights.panels + outputs) * kPanel;
  }
  packed_ = Array<float>(floats);
  std::fill(packed_.begin(), packed_.end(), 0.0f);

  float* next = packed_.data();
  for (size_t l = 0; l < layers_.size(); ++l) {
    auto& [weights, bias] = layers_[l];
    weights.values = next;
    bias = next + weights.rows * weights.panels * kPanel;
    next = bias + count_panels(sizes_[l + 1]) * kPanel;
  }
}

void Perceptron::forward(const Activations& values) const {
  for (size_t l = 0; l < layers_.size(); ++l) {
    const auto kernel =
        l + 1 < layers_.size() ? FASTRL_DISPATCH(forward_hidden) : FASTRL_DISPATCH(forward_output);
    fill_panels(values[l + 1], sizes_[l] * sizes_[l + 1], [&](auto... part) {
      kernel(values[l], layers_[l].weights, layers_[l].bias, values[l + 1], part...);
    });
  }
}

double Perceptron::backward(const Activations& values, const Activations& slopes,
                            Perceptron& gradient) const {
  double sum_of_squares = 0;
  std::vector<float> squares;
  for (size_t l = layers_.size(); l--;) {
    const bool hidden = l + 1 < layers_.size();
    const Panels &x = values[l], &dy = slopes[l + 1];
    const Layer& result = gradient.layers_[l];
    const double row_work = sizes_[l] * sizes_[l + 1];

    const Panels &sparse = hidden ? x : dy, &dense = hidden ? dy : x;
    squares.resize(sparse.panels * dense.panels);
    run_tasks(squares.size(), row_work * x.rows, [&](int64_t task) {
      squares[task] = FASTRL_DISPATCH(backward_weights)(sparse, dense, result.weights,
                                                        task / sparse.panels, task % sparse.panels);
    });
    sum_of_squares = std::accumulate(squares.begin(), squares.end(), sum_of_squares);
    for (int64_t panel = 0; panel < dy.panels; ++panel) {
      sum_of_squares += FASTRL_DISPATCH(backward_bias)(dy, result.bias, panel);
    }

    if (l == 0) break;
    fill_panels(slopes[l], row_work, [&](auto... part) {
      FASTRL_DISPATCH(backward_input)(dy, layers_[l].weights, hidden, x, slopes[l], part...);
    });
  }
  return std::sqrt(sum_of_squares);
}

int64_t Perceptron::count_parameters() const {
  int64_t count = 0;
  for (size_t l = 0; l < layers_.size(); ++l) count += (sizes_[l] + 1) * sizes_[l + 1];
  return count;
}

}  // namespace fastrl::deep
