// What every subject's bindings share.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "base/interrupt.h"

namespace fastrl {

namespace py = pybind11;

// An array that the Python front has already cleaned. Bind it as py::arg(...).noconvert() when the
// kernel writes to it: otherwise pybind11 may silently hand over a copy.
template <class T>
using CleanArray = py::array_t<T, py::array::c_style>;

// While one lives the GIL is released, and Ctrl-C makes check_interrupt() throw KeyboardInterrupt.
class LongCall {
  static void raise_signals() {
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals()) throw py::error_already_set();
  }

  py::gil_scoped_release release_;
  InterruptScope interrupts_{raise_signals};
};

// Declared at namespace scope in a subject's bindings, it adds the submodule fastrl._core.<name>.
struct Submodule {
  Submodule(const char* name, void (*bind)(py::module_&));
};

}  // namespace fastrl
