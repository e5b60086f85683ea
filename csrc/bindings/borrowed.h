// What the two files of fastrl._core.borrowed share.
#pragma once

#include <pybind11/stl.h>

#include "base/errors.h"
#include "bindings/python.h"

namespace fastrl::borrowed {

using Floats = CleanArray<float>;

inline void require_shape(const char* what, const Floats& array, int64_t rows, int64_t columns) {
  if (array.ndim() == 0 || array.shape(0) != rows || array.size() != rows * columns) {
    fail<ValueError>(what, ": must have ", rows, " rows of ", columns, " numbers");
  }
}

void bind_losses(py::module_& module);

}  // namespace fastrl::borrowed
