// What the bindings of environments and of learners share.
#pragma once

#include <optional>
#include <vector>

#include "bindings/python.h"
#include "envs/environment.h"

namespace fastrl {

// A live view of `items`, which must keep its size while `owner` lives.
template <class T, class Item>
py::array_t<T> view_as(std::vector<Item>& items, py::handle owner) {
  return py::array_t<T>(items.size() * sizeof(Item) / sizeof(T), reinterpret_cast<T*>(items.data()),
                        owner);
}

// Binds a member as such a view.
template <class T, class Bound, class Owner, class Item>
void def_view(Bound& bound, const char* name, std::vector<Item> Owner::* member) {
  bound.def_property_readonly(
      name, [member](py::object self) { return view_as<T>(self.cast<Owner&>().*member, self); });
}

// The getter of a live view of a generator's four words.
template <class Owner>
auto random_view(Random Owner::* member) {
  return
      [member](py::object self) { return py::array(4, (self.cast<Owner&>().*member).state, self); };
}

template <class T>
std::vector<T> to_vector(const CleanArray<T>& array) {
  return {array.data(), array.data() + array.size()};
}

inline void poll_holding_the_gil() {
  // Python code that the loop called may be inside another kernel, which has released it.
  if (!PyGILState_Check()) return;
  if (PyErr_CheckSignals()) throw py::error_already_set();
  const py::gil_scoped_release let_others_run;
}

// A LongCall, except that a Python environment keeps the GIL. The interpreter then shares it out by
// itself, whereas taking it back at every step would wait for a busy thread's whole turn each time.
class LongCallOn {
 public:
  explicit LongCallOn(const Environment& environment) : LongCallOn(environment.needs_host) {}
  explicit LongCallOn(bool runs_python) {
    if (runs_python) {
      held_.emplace(poll_holding_the_gil);
    } else {
      released_.emplace();
    }
  }

 private:
  std::optional<LongCall> released_;
  std::optional<InterruptScope> held_;
};

// Python sees every kind of environment as the one class.
template <class Kind, class... Arguments>
std::shared_ptr<Environment> make_environment(Arguments... arguments) {
  return std::make_shared<Kind>(std::move(arguments)...);
}

void bind_python_environment(py::module_& module);

}  // namespace fastrl
