// Dense matrices of any size as values, so that an algorithm reads like its equations. Operations
// run at the active instruction level and check no shapes.
#pragma once

#include <cstdint>
#include <utility>

namespace fastrl {

// Row-major, with each row padded by zeros to whole cache lines. Storage is recycled within a
// thread, so a temporary costs a few nanoseconds.
class Matrix {
 public:
  Matrix() = default;
  Matrix(int rows, int cols);  // Zeros.
  // Zeros if `dense` is null. The last argument is for types of fixed size, such as Tile.
  static Matrix from(const double* dense, int rows, int cols, double /*padding*/ = 0);
  static Matrix identity(int size);
  // For a kernel that goes on to write every vector of every row.
  static Matrix uninitialised(int rows, int cols);

  Matrix(const Matrix& other);
  Matrix(Matrix&& other) noexcept { swap(other); }
  Matrix& operator=(Matrix other) noexcept {
    swap(other);
    return *this;
  }
  ~Matrix() {
    if (data_) release();
  }

  int rows() const { return rows_; }
  int cols() const { return cols_; }
  int64_t stride() const { return stride_; }
  double* operator[](int64_t row) { return data_ + row * stride_; }
  const double* operator[](int64_t row) const { return data_ + row * stride_; }
  void copy_to(double* dense, int rows, int cols) const;

 private:
  void swap(Matrix& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(rows_, other.rows_);
    std::swap(cols_, other.cols_);
    std::swap(stride_, other.stride_);
  }
  void release();

  double* data_ = nullptr;
  int rows_ = 0;
  int cols_ = 0;
  int64_t stride_ = 0;
};

Matrix operator+(Matrix a, const Matrix& b);
Matrix operator-(Matrix a, const Matrix& b);
Matrix operator*(double factor, Matrix a);
Matrix operator*(const Matrix& a, const Matrix& b);
Matrix transposed_times(const Matrix& a, const Matrix& b);   // a'b
Matrix symmetric_product(const Matrix& a, const Matrix& b);  // a'b, known to be symmetric.
Matrix transpose(const Matrix& a);
Matrix symmetric_part(const Matrix& a);
Matrix plus_identity(Matrix a);

// By elimination with row pivoting. Not finite if a pivot is zero.
Matrix inverse(Matrix a);

// The factors LDL' of a symmetric matrix, at a sixth of the cost of its inverse.
class Cholesky {
 public:
  explicit Cholesky(Matrix a);

  // The least share of its diagonal entry that is left to a pivot: 1 if the matrix is diagonal,
  // small if it is ill-conditioned, and 0 if it is not positive definite.
  double least_pivot() const { return least_pivot_; }

  // The inverse times `b`, for a positive definite matrix.
  Matrix solve(Matrix b) const;

 private:
  Matrix factors_;  // -L below the diagonal, and DL' from there on.
  double least_pivot_ = 1;
};

inline double least_pivot(Matrix a) { return Cholesky(std::move(a)).least_pivot(); }

double sum_of_squares(const Matrix& a);

// max |a_ij| / sqrt(s_i s_j), where s_i = |scale_ii| + floor: the size of a change to a quadratic
// form, whatever the units of its variables. NaN if `a` is not finite.
double relative_size(const Matrix& a, const Matrix& scale, double floor);

// A matrix in double-double arithmetic: each entry is high + low, good for 31 digits, and `high` is
// its nearest double. A product costs about ten times a Matrix's.
struct WideMatrix {
  WideMatrix() = default;
  explicit WideMatrix(Matrix exact) : high(std::move(exact)), low(high.rows(), high.cols()) {}
  WideMatrix(Matrix high, Matrix low) : high(std::move(high)), low(std::move(low)) {}

  static WideMatrix from(const double* dense, int rows, int cols, double /*padding*/ = 0) {
    return WideMatrix(Matrix::from(dense, rows, cols));
  }
  void copy_to(double* dense, int rows, int cols) const { high.copy_to(dense, rows, cols); }

  Matrix high;
  Matrix low;
};

WideMatrix operator+(WideMatrix a, const WideMatrix& b);
WideMatrix operator-(WideMatrix a, const WideMatrix& b);
WideMatrix operator*(const WideMatrix& a, const WideMatrix& b);
WideMatrix transposed_times(const WideMatrix& a, const WideMatrix& b);
WideMatrix transpose(const WideMatrix& a);
WideMatrix symmetric_part(const WideMatrix& a);
WideMatrix plus_identity(WideMatrix a);
WideMatrix inverse(WideMatrix a);

inline double sum_of_squares(const WideMatrix& a) { return sum_of_squares(a.high); }

inline double relative_size(const WideMatrix& a, const WideMatrix& scale, double floor) {
  return relative_size(a.high, scale.high, floor);
}

}  // namespace fastrl
