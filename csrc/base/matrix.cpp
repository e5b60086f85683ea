#include "base/matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>
#include <vector>

#include "base/interrupt.h"
#include "base/memory.h"

namespace fastrl {
namespace {

constexpr int kLineDoubles = kCacheLine / sizeof(double);

// The blocks that a thread's matrices have given back, in lists by power-of-two size.
class Recycler {
 public:
  ~Recycler() {
    for (Block* block : spare_) {
      while (block) std::free(std::exchange(block, block->next));
    }
  }

  double* take(int64_t doubles) {
    const int list = list_for(doubles);
    if (list >= kLists) return static_cast<double*>(allocate(doubles, sizeof(double)));
    if (!spare_[list]) return static_cast<double*>(allocate(1 << list, sizeof(double)));
    return reinterpret_cast<double*>(std::exchange(spare_[list], spare_[list]->next));
  }

  void give(double* data, int64_t doubles) {
    const int list = list_for(doubles);
    if (list >= kLists) return std::free(data);
    spare_[list] = new (data) Block{spare_[list]};
  }

 private:
  struct Block {
    Block* next;
  };

  static constexpr int kLists = 17;  // Up to 512 kB. Beyond, arithmetic dwarfs allocation.

  static int list_for(int64_t doubles) {
    return 64 - __builtin_clzll(std::max<int64_t>(doubles, kLineDoubles) - 1);
  }

  Block* spare_[kLists] = {};
};

thread_local Recycler recycler;

// sum = (add ? sum : 0) + left * right, on blocks of matrices. `left` may be walked either way.
struct Product {
  double* sum;
  int64_t sum_stride;
  const double* left;
  int64_t left_row_step;
  int64_t left_col_step;
  const double* right;
  int64_t right_stride;
  int rows;
  int depth;
  int cols;
  bool add;
};

// After a pass over fewer entries, reading the clock would show in the time.
void check_interrupt_if_large(int64_t rows, int64_t cols) {
  if (rows * cols >= 4096) check_interrupt();
}

// The row from k down with the largest entry in column `col`.
int pivot_row(const Matrix& a, int k, int col) {
  int best = k;
  double largest = std::abs(a[k][col]);
  for (int i = k + 1; i < a.rows(); ++i) {
    const double size = std::abs(a[i][col]);
    best = size > largest ? i : best;
    largest = std::max(largest, size);
  }
  return best;
}

void swap_rows(Matrix& a, int i, int j) { std::swap_ranges(a[i], a[i] + a.cols(), a[j]); }

// Row swaps before an inversion are undone by column swaps after it, in reverse.
void undo_swaps(Matrix& a, const std::vector<std::pair<int, int>>& swaps) {
  for (auto swap = swaps.rbegin(); swap != swaps.rend(); ++swap) {
    for (int i = 0; i < a.rows(); ++i) std::swap(a[i][swap->first], a[i][swap->second]);
  }
}

}  // namespace
}  // namespace fastrl

#define FASTRL_KERNELS "base/matrix_simd.h"
#include "base/each_level.h"

namespace fastrl {

Matrix Matrix::uninitialised(int rows, int cols) {
  Matrix a;
  a.rows_ = rows;
  a.cols_ = cols;
  a.stride_ = (int64_t{cols} + kLineDoubles - 1) / kLineDoubles * kLineDoubles;
  if (a.stride_ % 64 == 0) a.stride_ += kLineDoubles;  // Or a column would fill few cache sets.
  a.data_ = recycler.take(rows * a.stride_);
  return a;
}

void Matrix::release() { recycler.give(data_, rows_ * stride_); }

Matrix::Matrix(int rows, int cols) : Matrix(uninitialised(rows, cols)) {
  std::fill_n(data_, rows * stride_, 0.0);
}

Matrix::Matrix(int rows, int cols, const double* dense) : Matrix(rows, cols) {
  for (int64_t i = 0; dense && i < rows; ++i) std::copy_n(dense + i * cols, cols, (*this)[i]);
}

Matrix::Matrix(const Matrix& other) : Matrix(uninitialised(other.rows_, other.cols_)) {
  std::copy_n(other.data_, rows_ * stride_, data_);
}

Matrix Matrix::identity(int size) { return plus_identity(Matrix(size, size)); }

void Matrix::copy_to(double* dense) const {
  for (int64_t i = 0; i < rows_; ++i) std::copy_n((*this)[i], cols_, dense + i * cols_);
}

Matrix operator+(Matrix a, const Matrix& b) {
  FASTRL_DISPATCH(add_scaled)(a, 1, b);
  return a;
}

Matrix operator-(Matrix a, const Matrix& b) {
  FASTRL_DISPATCH(add_scaled)(a, -1, b);
  return a;
}

Matrix operator*(double factor, Matrix a) {
  FASTRL_DISPATCH(scale)(a, factor);
  return a;
}

Matrix operator*(const Matrix& a, const Matrix& b) {
  Matrix c = Matrix::uninitialised(a.rows(), b.cols());
  FASTRL_DISPATCH(multiply)({c[0], c.stride(), a[0], a.stride(), 1, b[0], b.stride(), c.rows(),
                             b.rows(), c.cols(), false});
  return c;
}

Matrix transposed_times(const Matrix& a, const Matrix& b) {
  Matrix c = Matrix::uninitialised(a.cols(), b.cols());
  FASTRL_DISPATCH(multiply)({c[0], c.stride(), a[0], 1, a.stride(), b[0], b.stride(), c.rows(),
                             b.rows(), c.cols(), false});
  return c;
}

Matrix transpose(const Matrix& a) {
  Matrix t(a.cols(), a.rows());
  for (int i = 0; i < t.rows(); ++i) {
    for (int j = 0; j < t.cols(); ++j) t[i][j] = a[j][i];
  }
  return t;
}

Matrix symmetric_part(const Matrix& a) { return 0.5 * (transpose(a) + a); }

Matrix plus_identity(Matrix a) {
  for (int i = 0; i < a.rows(); ++i) a[i][i] += 1;
  return a;
}

Matrix inverse(Matrix a) {
  check_interrupt_if_large(a.rows(), a.cols());
  FASTRL_DISPATCH(invert)(a);
  return a;
}

double sum_of_squares(const Matrix& a) { return FASTRL_DISPATCH(add_squares)(a); }

double relative_size(const Matrix& a, const Matrix& scale, double floor) {
  return FASTRL_DISPATCH(largest_relative)(a, scale, floor);
}

WideMatrix operator+(WideMatrix a, const WideMatrix& b) {
  FASTRL_DISPATCH(wide_add_signed)(a, 1, b);
  return a;
}

WideMatrix operator-(WideMatrix a, const WideMatrix& b) {
  FASTRL_DISPATCH(wide_add_signed)(a, -1, b);
  return a;
}

WideMatrix operator*(const WideMatrix& a, const WideMatrix& b) {
  return FASTRL_DISPATCH(wide_multiply)(a, b);
}

WideMatrix transposed_times(const WideMatrix& a, const WideMatrix& b) { return transpose(a) * b; }

WideMatrix transpose(const WideMatrix& a) { return {transpose(a.high), transpose(a.low)}; }

WideMatrix symmetric_part(const WideMatrix& a) {
  WideMatrix sum = transpose(a) + a;
  return {0.5 * std::move(sum.high), 0.5 * std::move(sum.low)};
}

WideMatrix plus_identity(WideMatrix a) {
  const WideMatrix identity(Matrix::identity(a.high.rows()));
  return std::move(a) + identity;
}

WideMatrix inverse(WideMatrix a) {
  FASTRL_DISPATCH(wide_invert)(a);
  return a;
}

}  // namespace fastrl
