#include "control/learning/fit.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/interrupt.h"
#include "base/matrix.h"
#include "base/threads.h"

#define FASTRL_KERNELS "control/learning/reflect_simd.h"
#include "base/each_level.h"

namespace fastrl::fit {
namespace {

constexpr int kBlockRows = 136;  // Not a power of two, or columns would share cache sets.
constexpr int64_t kTaskRows = 16 * kBlockRows;

// Thresholds on a regressor's own part, which no other regressor explains, as a share of its size.
constexpr double kRounding = 1e-13;     // A smaller part is only rounding.
constexpr double kDataRounding = 1e-3;  // A smaller one may come of float32 or a printed log.
constexpr double kNoisy = 1e-2;         // A smaller one must also stand clear of the noise.

constexpr double kUnderflow = 1e-140;  // The square of a smaller size underflows.

// Folds in rows [begin, end), each weighted by its age at the last of all the transitions.
void absorb_rows(Layout layout, Transitions data, int64_t begin, int64_t end, double forgetting,
                 double* factor) {
  const int size = layout.columns();
  const double decay = std::sqrt(forgetting);
  Array<double> block(size * padded(std::min<int64_t>(kBlockRows, end - begin)));
  for (int64_t first = begin; first < end; first += kBlockRows) {
    const int count = std::min<int64_t>(kBlockRows, end - first);
    const int rows = count == 1 ? 1 : padded(count);
    if (count < rows) std::fill(block.begin(), block.end(), 0.0);
    double weights[kBlockRows];
    weights[count - 1] = std::pow(decay, double(data.count - first - count));
    for (int i = count - 1; i > 0; --i) weights[i - 1] = decay * weights[i];

    double* column = block.data();
    if (layout.affine) std::copy_n(weights, count, std::exchange(column, column + rows));
    const auto transpose = [&](const double* from, int width) {
      for (int j = 0; j < width; ++j, column += rows) {
        for (int i = 0; i < count; ++i) column[i] = weights[i] * from[(first + i) * width + j];
      }
    };
    transpose(data.states, layout.states);
    transpose(data.controls, layout.inputs);
    transpose(data.next_states, layout.states);
    if (rows == 1) return FASTRL_DISPATCH(fold_row)(block.data(), size, factor);
    FASTRL_DISPATCH(fold_block)(block.data(), rows, size, factor);
  }
}

// Folds in the rows of another triangular factor.
void merge(const double* other, int64_t size, double* factor) {
  Array2d block(size, padded(size));
  for (int i = 0; i < size; ++i) {
    for (int j = i; j < size; ++j) block[j][i] = other[i * size + j];
  }
  FASTRL_DISPATCH(fold_block)(block[0], block.stride(), size, factor);
}

// Each column's norm over the factor's rows from `first` on.
std::vector<double> column_norms(const double* factor, int64_t size, int first) {
  std::vector<double> norms(size);
  for (int i = first; i < size; ++i) {
    for (int j = i; j < size; ++j) norms[j] += factor[i * size + j] * factor[i * size + j];
  }
  for (double& norm : norms) norm = std::sqrt(norm);
  return norms;
}

// Back substitution. Row i gets row i of the regressors' inverse factor, and then its coefficients.
std::vector<double> substitute(const double* factor, int64_t size, int regressors) {
  std::vector<double> solved(regressors * size);
  for (int i = regressors - 1; i >= 0; --i) {
    const double* row = factor + i * size;
    double* out = &solved[i * size];
    out[i] = 1;
    std::copy(row + regressors, row + size, out + regressors);
    for (int k = i + 1; k < regressors; ++k) {
      for (int j = k; j < size; ++j) out[j] -= row[k] * solved[k * size + j];
    }
    for (int j = i; j < size; ++j) out[j] /= row[i];
    if (i % 16 == 15) check_interrupt();
  }
  return solved;
}

}  // namespace

void absorb(Layout layout, Transitions transitions, double forgetting, double* factor) {
  const int size = layout.columns();
  const int64_t entries = int64_t{size} * size, count = transitions.count;
  const double decay = std::pow(forgetting, 0.5 * count);
  for (int64_t i = 0; decay != 1 && i < entries; ++i) factor[i] *= decay;

  std::vector<double> partial(std::max<int64_t>(count_blocks(count, kTaskRows) - 1, 0) * entries);
  parallel_for(count, kTaskRows, [&](int64_t begin, int64_t end) {
    double* own = begin == 0 ? factor : &partial[(begin / kTaskRows - 1) * entries];
    absorb_rows(layout, transitions, begin, end, forgetting, own);
  });
  for (size_t at = 0; at < partial.size(); at += entries) {
    merge(&partial[at], size, factor);
    check_interrupt();
  }
}

int solve(Layout layout, const double* factor, double weight, bool explored, Estimate estimate) {
  const int64_t n = layout.states, p = layout.regressors(), size = layout.columns();
  const std::vector<double> norms = column_norms(factor, size, 0);
  for (int j = 0; j < p; ++j) {
    if (norms[j] < kUnderflow || std::abs(factor[j * size + j]) < kRounding * norms[j]) return j;
  }

  // With no degree of freedom left, the fit is exact and says nothing of the noise.
  const double per_degree = weight > p ? 1 / (weight - p) : NAN;
  std::fill_n(estimate.noise, n * n, 0.0);
  for (int k = 0; k < n; ++k) {
    const double* row = factor + (p + k) * size + p;
    for (int i = k; i < n; ++i) {
      for (int j = k; j < n; ++j) estimate.noise[i * n + j] += row[i] * row[j];
    }
  }
  for (int64_t i = 0; i < n * n; ++i) estimate.noise[i] *= per_degree;

  const std::vector<double> solved = substitute(factor, size, p);
  const std::vector<double> spreads = column_norms(factor, size, layout.affine);  // Less the mean.
  const std::vector<double> residuals = column_norms(factor, size, p);
  for (int j = p - 1; j >= 0; --j) {
    double inverse_own_part = 0;
    for (int k = j; k < p; ++k) inverse_own_part += solved[j * size + k] * solved[j * size + k];
    inverse_own_part = std::sqrt(inverse_own_part);
    if (!(inverse_own_part * norms[j] < 1 / kRounding)) return j;

    // Under pure feedback, the rounding of the logged inputs looks like exploration, but biases the
    // fit however long the log is.
    const double collinearity = inverse_own_part * spreads[j];
    const bool suspect = !explored && j >= p - layout.inputs && collinearity > 1 / kDataRounding;
    for (int i = 0; i < n; ++i) {
      const double deviation = std::sqrt(estimate.noise[i * n + i]);
      const double signal = spreads[p + i] + kRounding * collinearity * norms[p + i];
      if (suspect && residuals[p + i] * collinearity > 0.01 * signal) return j;
      if (collinearity > 1 / kNoisy && deviation * collinearity > signal) return j;
      estimate.coefficients[i * p + j] = solved[j * size + p + i];
      estimate.errors[i * p + j] = deviation * inverse_own_part;
    }
  }
  return -1;
}

}  // namespace fastrl::fit
