// Matrix's operations, with vectors along the rows.

using Doubles = Vec<double>;
inline constexpr int kWidth = kLanes<double>;

inline void add_scaled(Matrix& a, double factor, const Matrix& b) {
  double* const to = a[0];
  const double* const from = b[0];
  const int64_t stride = a.stride(), end = a.rows() * stride;
  for (int64_t row = 0, cols = a.cols(); row < end; row += stride) {
    for (int64_t at = row; at < row + cols; at += kWidth) {
      store(to + at, mul_add(splat(factor), load(from + at), load(to + at)));
    }
  }
}

inline void scale(Matrix& a, double factor) {
  for (int i = 0; i < a.rows(); ++i) {
    for (int j = 0; j < a.cols(); j += kWidth) store(a[i] + j, factor * load(a[i] + j));
  }
}

inline double add_products(const Matrix& a, const Matrix& b) {
  Doubles total{};
  for (int i = 0; i < a.rows(); ++i) {
    Doubles row{};
    for (int j = 0; j < a.cols(); j += kWidth)
      row = mul_add(abs(load(a[i] + j)), abs(load(b[i] + j)), row);
    total += row;
  }
  return fold<Fold::kSum>(total);
}

inline double largest_relative(const Matrix& a, const Matrix& scale, double floor) {
  Matrix storage(1, a.cols());
  double* const weights = storage[0];
  for (int i = 0; i < a.rows(); ++i) weights[i] = 1 / std::sqrt(std::abs(scale[i][i]) + floor);
  Doubles largest{}, total{};
  for (int i = 0; i < a.rows(); ++i) {
    for (int j = 0; j < a.cols(); j += kWidth) {
      const Doubles size = abs(load(a[i] + j)) * weights[i] * load(weights + j);
      largest = max(largest, size);
      total += size;
    }
  }
  return any(total != total) ? NAN : fold<Fold::kMax>(largest);
}

// Rows x Vectors of the product, summed in registers.
template <int Rows, int Vectors>
inline void multiply_tile(const Product& p, int64_t row, int col) {
  double* const sum = p.sum + row * p.sum_stride + col;
  const int64_t sum_stride = p.sum_stride;
  Doubles sums[Rows][Vectors];
#pragma GCC unroll 16
  for (int t = 0; t < Rows * Vectors; ++t) {
    const int i = t / Vectors, j = t % Vectors;
    sums[i][j] = p.add ? load(sum + i * sum_stride + j * kWidth) : Doubles{};
  }
  const double* left = p.left + row * p.left_row_step;
  const double* right = p.right + col;
  for (int k = 0; k < p.depth; ++k, left += p.left_col_step, right += p.right_stride) {
#pragma GCC unroll 16
    for (int t = 0; t < Rows * Vectors; ++t) {
      const int i = t / Vectors, j = t % Vectors;
      sums[i][j] = mul_add(splat(left[i * p.left_row_step]), load(right + j * kWidth), sums[i][j]);
    }
  }
#pragma GCC unroll 16
  for (int t = 0; t < Rows * Vectors; ++t) {
    const int i = t / Vectors, j = t % Vectors;
    store(sum + i * sum_stride + j * kWidth, sums[i][j]);
  }
}

template <int Vectors>
void multiply_strip(const Product& product, int col) {
  const Product p = product;  // A copy, which the stores cannot alias.
  int row = 0;
  for (; row + 4 <= p.rows; row += 4) multiply_tile<4, Vectors>(p, row, col);
  if (p.rows & 2) multiply_tile<2, Vectors>(p, row, col);
  if (p.rows & 1) multiply_tile<1, Vectors>(p, p.rows - 1, col);
}

inline void multiply(const Product& p) {
  constexpr int kMostVectors = kWidth == 8 ? 4 : 3;  // Of 32 registers, or 16.
  for (int col = 0, left = (p.cols + kWidth - 1) / kWidth; left > 0;) {
    // A last strip of one vector would keep too few sums in flight.
    const int vectors = left == kMostVectors + 1 ? kMostVectors - 1 : std::min(left, kMostVectors);
    if (vectors == 1) multiply_strip<1>(p, col);
    if (vectors == 2) multiply_strip<2>(p, col);
    if (vectors == 3) multiply_strip<3>(p, col);
    if (vectors > 3) multiply_strip<kMostVectors>(p, col);
    col += vectors * kWidth;
    left -= vectors;
  }
}

// One Gauss-Jordan step on a panel a cache line wide. The pivot's column becomes the inverse's.
inline void eliminate(Matrix& panel, int pivot_row, int col) {
  constexpr int kVectors = kLineDoubles / kWidth;
  double* const first = panel[0];
  double* const pivot = panel[pivot_row];
  const double reciprocal = 1 / pivot[col];
  Doubles lanes, scaled[kVectors], kept[kVectors];
  for (int lane = 0; lane < kWidth; ++lane) lanes[lane] = lane;
  for (int v = 0; v < kVectors; ++v) {
    const auto is_pivot = lanes == double(col - v * kWidth);
    scaled[v] = (is_pivot ? splat(1.0) : load(pivot + v * kWidth)) * reciprocal;
    kept[v] = is_pivot ? Doubles{} : splat(1.0);
  }
  for (double *row = first, *end = panel[panel.rows()]; row < end; row += kLineDoubles) {
    const Doubles factor = splat(-row[col]);
    for (int v = 0; v < kVectors; ++v) {
      store(row + v * kWidth, mul_add(factor, scaled[v], kept[v] * load(row + v * kWidth)));
    }
  }
  for (int v = 0; v < kVectors; ++v) store(pivot + v * kWidth, scaled[v]);
}

// Gauss-Jordan in place, a panel of columns at a time, so that most of the work is one product.
inline void invert(Matrix& a) {
  const int n = a.rows();
  std::vector<std::pair<int, int>> swaps;
  Matrix panel = Matrix::uninitialised(n, kLineDoubles);
  Matrix pivot_rows = Matrix::uninitialised(kLineDoubles, n);
  for (int first = 0; first < n; first += kLineDoubles) {
    const int size = std::min(kLineDoubles, n - first), after = first + size;
    for (int i = 0; i < n; ++i) std::memcpy(panel[i], a[i] + first, kCacheLine);
    for (int k = first; k < after; ++k) {
      // Swaps cost time, and a pivot within a factor of four of the largest is as good.
      const int col = k - first, best = pivot_row(panel, k, col);
      if (std::abs(panel[best][col]) > 4 * std::abs(panel[k][col])) {
        swap_rows(a, k, best);
        swap_rows(panel, k, best);
        swaps.emplace_back(k, best);
      }
      eliminate(panel, k, col);
    }
    std::copy(a[first], a[after], pivot_rows[0]);
    std::fill(a[first], a[after], 0.0);
    for (const auto& [begin, end] : {std::pair{0, first}, std::pair{after, n}}) {
      multiply({a[0] + begin, a.stride(), panel[0], kLineDoubles, 1, pivot_rows[0] + begin,
                a.stride(), n, size, end - begin, true});
    }
    for (int i = 0; i < n; ++i) std::memcpy(a[i] + first, panel[i], kCacheLine);
  }
  undo_swaps(a, swaps);
}

#include "base/cholesky_simd.h"
#include "base/wide_simd.h"
