// What the planning bindings share. They all fill the submodule fastrl._core.planning.
#pragma once

#include <pybind11/stl.h>

#include <memory>
#include <optional>

#include "base/errors.h"
#include "bindings/python.h"
#include "planning/model.h"

namespace fastrl {

template <class T>
using MaybeArray = std::optional<CleanArray<T>>;

// The items of an array that must hold `count` of them.
template <class T>
const T* sized(const CleanArray<T>& array, int64_t count) {
  if (array.size() != count) fail<ValueError>("expected ", count, " items, not ", array.size());
  return array.data();
}

template <class T>
const T* sized(const MaybeArray<T>& array, int64_t count) {
  return array ? sized(*array, count) : nullptr;
}

// Keeps a Python object alive for a kernel, which may let go of it without the GIL.
inline std::shared_ptr<const void> keep_alive(py::object object) {
  return {object.release().ptr(), [](PyObject* kept) {
            const py::gil_scoped_acquire gil;
            Py_DECREF(kept);
          }};
}

// Calls `work` with the GIL released and Ctrl-C armed.
template <class Work>
auto long_call(const Work& work) {
  const LongCall released;
  return work();
}

void bind_sampler(py::module_& module);
void bind_solvers(py::module_& module);

}  // namespace fastrl
