// The BLAS and LAPACK routines that large matrices are handed to, if the host lends them.
#pragma once

#include <atomic>

namespace fastrl {

// Fortran's calling convention, with 32-bit integers.
struct Blas {
  void (*dgemm)(const char* transa, const char* transb, const int* m, const int* n, const int* k,
                const double* alpha, const double* a, const int* lda, const double* b,
                const int* ldb, const double* beta, double* c, const int* ldc);
  void (*dgetrf)(const int* m, const int* n, double* a, const int* lda, int* pivots, int* info);
  void (*dgetri)(const int* n, double* a, const int* lda, const int* pivots, double* work,
                 const int* lwork, int* info);
};

// Matrices with a side shorter than this never go to BLAS, so a host need not load it for them.
inline constexpr int kBlasSize = 256;

// While it is null, fastrl's own kernels serve every size.
inline std::atomic<const Blas*> host_blas{nullptr};

}  // namespace fastrl
