// SciPy's BLAS, for the kernels' large matrices.
#pragma once

#include <string_view>

#include "base/blas.h"
#include "bindings/python.h"

namespace fastrl {

// A capsule's name is its signature, which shows whether SciPy was built with 32-bit integers.
template <class Routine>
bool find_routine(const char* module, const char* name, Routine& routine) {
  const py::capsule capsule = py::module_::import(module).attr("__pyx_capi__")[name];
  routine = reinterpret_cast<Routine>(capsule.get_pointer());
  return std::string_view(capsule.name()).find(" int *") != std::string_view::npos;
}

// Lends it to the kernels, if matrices of this size would use it. Needs the GIL.
inline void lend_blas(int size) {
  if (size < kBlasSize || host_blas) return;
  Blas found;
  if (find_routine("scipy.linalg.cython_blas", "dgemm", found.dgemm) &&
      find_routine("scipy.linalg.cython_lapack", "dgetrf", found.dgetrf) &&
      find_routine("scipy.linalg.cython_lapack", "dgetri", found.dgetri)) {
    static const Blas scipy = found;
    host_blas = &scipy;
  }
}

}  // namespace fastrl
