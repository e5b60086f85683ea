#include "bindings/blas.h"

#include <string_view>

#include "base/blas.h"
#include "bindings/python.h"

namespace fastrl {
namespace {

// A capsule's name is its signature, which shows whether SciPy was built with 32-bit integers.
template <class Routine>
bool find(const char* module, const char* name, Routine& routine) {
  const py::capsule capsule = py::module_::import(module).attr("__pyx_capi__")[name];
  routine = reinterpret_cast<Routine>(capsule.get_pointer());
  return std::string_view(capsule.name()).find(" int *") != std::string_view::npos;
}

}  // namespace

void lend_blas(int size) {
  if (size < kBlasSize || host_blas) return;
  Blas found;
  if (find("scipy.linalg.cython_blas", "dgemm", found.dgemm) &&
      find("scipy.linalg.cython_lapack", "dgetrf", found.dgetrf) &&
      find("scipy.linalg.cython_lapack", "dgetri", found.dgetri)) {
    static const Blas scipy = found;
    host_blas = &scipy;
  }
}

}  // namespace fastrl
