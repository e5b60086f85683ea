#include "base/matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>
#include <vector>

#include "base/blas.h"
#include "base/interrupt.h"
#include "base/threads.h"

namespace fastrl {
namespace {

// The blocks that a thread's matrices have given back, in lists by power-of-two size.
class Recycler {
 public:
  ~Recycler() {
    for (Block* block : spare_) {
      while (block) deallocate(std::exchange(block, block->next));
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
    if (list >= kLists) return deallocate(data);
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
namespace {

// Multiply-adds, about 30 us of them. Fewer are not worth moving to another core's cache.
constexpr int64_t kThreadedProduct = 750'000;

const Blas* blas_for(int shortest_side) {
  return shortest_side >= kBlasSize ? host_blas.load() : nullptr;
}

// Rows `begin` to `end` of c = ab or a'b, from column `first` on, which starts a cache line.
void multiply_rows(const Blas* blas, const Matrix& a, bool transposed, const Matrix& b, int begin,
                   int end, int first, Matrix& c) {
  const int rows = end - begin, depth = b.rows(), cols = b.cols() - first;
  const int64_t row_step = transposed ? 1 : a.stride(), col_step = transposed ? a.stride() : 1;
  const double *left = a[0] + begin * row_step, *right = b[0] + first;
  double* const sum = c[begin] + first;
  if (blas) {
    // Fortran sees each matrix transposed, so the factors change places.
    const int lda = a.stride(), ldb = b.stride(), ldc = c.stride();
    const double one = 1, zero = 0;
    blas->dgemm("N", transposed ? "T" : "N", &cols, &rows, &depth, &one, right, &ldb, left, &lda,
                &zero, sum, &ldc);
    for (int i = begin; i < end; ++i) std::fill(c[i] + c.cols(), c[i + 1], 0.0);
  } else {
    FASTRL_DISPATCH(multiply)(
        {sum, c.stride(), left, row_step, col_step, right, b.stride(), rows, depth, cols, false});
  }
  check_interrupt_if_large(rows, cols);
}

// Calls fill(blas, begin, end) on bands of the rows of c. BLAS brings threads of its own.
template <class Fill>
void for_bands(const Matrix& c, int depth, int band, int blas_band, const Fill& fill) {
  const Blas* blas = blas_for(std::min({c.rows(), depth, c.cols()}));
  if (!blas && int64_t{c.rows()} * depth * c.cols() >= kThreadedProduct) {
    return parallel_for(c.rows(), band, [&](int begin, int end) { fill(nullptr, begin, end); });
  }
  if (blas) band = blas_band;
  for (int begin = 0; begin < c.rows(); begin += band) {
    fill(blas, begin, std::min(c.rows(), begin + band));
  }
}

Matrix product(const Matrix& a, bool transposed, const Matrix& b) {
  const int rows = transposed ? a.cols() : a.rows();
  Matrix c = Matrix::uninitialised(rows, b.cols());
  for_bands(c, b.rows(), 32, rows, [&](const Blas* blas, int begin, int end) {
    multiply_rows(blas, a, transposed, b, begin, end, 0, c);
  });
  return c;
}

void invert_by_lapack(const Blas& blas, Matrix& a) {
  const int n = a.rows(), lda = a.stride(), work_size = 64 * n;
  Array<int> pivots(n);
  Array<double> work(work_size);
  int info;
  blas.dgetrf(&n, &n, a[0], &lda, pivots.data(), &info);
  if (info == 0) blas.dgetri(&n, a[0], &lda, pivots.data(), work.data(), &work_size, &info);
  if (info != 0) a = NAN * std::move(a);
}

}  // namespace

Matrix Matrix::uninitialised(int rows, int cols) {
  Matrix a;
  a.rows_ = rows;
  a.cols_ = cols;
  a.stride_ = padded(cols);
  if (a.stride_ % 64 == 0) a.stride_ += kLineDoubles;  // Or a column would fill few cache sets.
  a.data_ = {recycler.take(rows * a.stride_), Recycle{rows * a.stride_}};
  return a;
}

void Matrix::Recycle::operator()(double* data) const { recycler.give(data, doubles); }

Matrix::Matrix(int rows, int cols) : Matrix(uninitialised(rows, cols)) {
  std::fill_n(data_.get(), rows * stride_, 0.0);
}

Matrix Matrix::from(const double* dense, int rows, int cols, double) {
  Matrix a(rows, cols);
  for (int64_t i = 0; dense && i < rows; ++i) std::copy_n(dense + i * cols, cols, a[i]);
  return a;
}

Matrix::Matrix(const Matrix& other) : Matrix(uninitialised(other.rows_, other.cols_)) {
  std::copy_n(other[0], rows_ * stride_, data_.get());
}

Matrix Matrix::identity(int size) { return plus_identity(Matrix(size, size)); }

void Matrix::copy_to(double* dense, int rows, int cols) const {
  for (int64_t i = 0; i < rows; ++i) std::copy_n((*this)[i], cols, dense + i * cols);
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

Matrix operator*(const Matrix& a, const Matrix& b) { return product(a, false, b); }

Matrix transposed_times(const Matrix& a, const Matrix& b) { return product(a, true, b); }

Matrix symmetric_product(const Matrix& a, const Matrix& b) {
  const int n = b.cols();
  if (n < 32) return transposed_times(a, b);  // Mirroring would cost what it saves.
  Matrix c = Matrix::uninitialised(n, n);
  const int quarter = (n / 4 / kLineDoubles + 1) * kLineDoubles;
  for_bands(c, b.rows(), kLineDoubles, quarter, [&](const Blas* blas, int begin, int end) {
    multiply_rows(blas, a, true, b, begin, end, begin, c);
    for (int i = end; i < n; ++i) {
      for (int j = begin; j < end; ++j) c[i][j] = c[j][i];
    }
  });
  return c;
}

Matrix transpose(const Matrix& a) {
  Matrix t = Matrix::uninitialised(a.cols(), a.rows());
  for (int first = 0; first < t.cols(); first += kLineDoubles) {
    const int count = std::min(kLineDoubles, t.cols() - first);
    for (int i = 0; i < t.rows(); ++i) {
      for (int j = 0; j < kLineDoubles; ++j) t[i][first + j] = j < count ? a[first + j][i] : 0;
    }
  }
  return t;
}

Matrix symmetric_part(const Matrix& a) { return 0.5 * (transpose(a) + a); }

Matrix plus_identity(Matrix a) {
  for (int i = 0; i < a.rows(); ++i) a[i][i] += 1;
  return a;
}

Matrix inverse(Matrix a) {
  // LAPACK overtakes later than BLAS does.
  if (const Blas* blas = blas_for(a.rows() / 2)) {
    invert_by_lapack(*blas, a);
  } else {
    FASTRL_DISPATCH(invert)(a);
  }
  return a;
}

Cholesky::Cholesky(Matrix a) : factors_(std::move(a)) {
  const int n = factors_.rows();
  Matrix diagonal = Matrix::uninitialised(1, n);
  for (int k = 0; k < n; ++k) diagonal[0][k] = factors_[k][k];
  if (!FASTRL_DISPATCH(factor_rows)(factors_, 0, n)) least_pivot_ = 0;
  for (int k = 0; least_pivot_ > 0 && k < n; ++k) {
    least_pivot_ = std::min(least_pivot_, factors_[k][k] / diagonal[0][k]);
  }
}

Matrix Cholesky::solve(Matrix b) const {
  FASTRL_DISPATCH(substitute)(factors_, b);
  return b;
}

double overlap(const Matrix& a, const Matrix& b) { return FASTRL_DISPATCH(add_products)(a, b); }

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
  const int rows = a.high.rows(), cols = b.high.cols();
  WideMatrix c(Matrix::uninitialised(rows, cols), Matrix::uninitialised(rows, cols));
  const int64_t grain = 8 * (1 + 4096 / (1 + int64_t{b.high.rows()} * cols));
  parallel_for(rows, grain, [&](int64_t begin, int64_t end) {
    FASTRL_DISPATCH(wide_multiply)(a, b, begin, end, c);
  });
  return c;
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
