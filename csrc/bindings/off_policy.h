// What the two files of fastrl._core.deep share.
#pragma once

#include <pybind11/stl.h>

#include "bindings/envs.h"
#include "deep/off_policy/learner.h"

namespace fastrl::deep {
namespace off_policy {

// Reads the options of fastrl/deep/_options.py.
struct GivenOptions {
  py::handle options;

  template <class T>
  T get(const char* name) const {
    return options.attr(name).cast<T>();
  }
  int64_t count(const char* name) const { return get<int64_t>(name); }
  double number(const char* name) const { return get<double>(name); }
  bool flag(const char* name) const { return get<bool>(name); }
  double limit(const char* name) const {
    return get<std::optional<double>>(name).value_or(INFINITY);
  }
  Schedule rate(const char* name) const {
    return options.attr(name).attr("_core").cast<Schedule>();
  }

  LearnerOptions shared() const {
    return {count("batch_size"), flag("prioritized"), rate("learning_rate"), rate("beta")};
  }
};

}  // namespace off_policy

void bind_twin_critics(py::module_& module);

}  // namespace fastrl::deep
