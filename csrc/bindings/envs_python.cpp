// An environment that calls a Gymnasium one. The usual observations, rewards and flags are read
// here, and the rest by the adapter in fastrl/envs/_from_gymnasium.py.

#include <algorithm>

#include "base/errors.h"
#include "bindings/envs.h"

namespace fastrl {
namespace {

// An integer of Python's or NumPy's.
bool read_integer(PyObject* value, int64_t& integer) {
  if (!PyIndex_Check(value)) return false;
  integer = PyLong_AsLongLong(value);
  if (integer != -1 || !PyErr_Occurred()) return true;
  PyErr_Clear();
  return false;
}

template <class From, class To>
bool read_array(py::handle value, To* entries, int64_t size) {
  if (!CleanArray<From>::check_(value)) return false;
  const auto array = py::reinterpret_borrow<py::array>(value);
  if (array.size() != size || uintptr_t(array.data()) % alignof(From)) return false;
  // NumPy takes any byte but 0 for true, and C++ only 1.
  using Stored = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  std::copy_n(static_cast<const Stored*>(array.data()), size, entries);
  return true;
}

class PythonEnvironment : public Environment {
 public:
  // `mask_method` is None to look in the info, and `decode` if an action is its own index.
  PythonEnvironment(const Layout& spaces, py::object adapter, py::object env,
                    py::object mask_method, bool plain_observations, py::object decode)
      : adapter_(adapter),
        env_(std::move(env)),
        mask_method_(std::move(mask_method)),
        decode_(std::move(decode)),
        reads_masks_(adapter.attr("_masks").cast<bool>()),
        plain_observations_(plain_observations) {
    layout = spaces;
    reset.context = step.context = this;
    needs_host = true;
    reset.function = [](CopyArrays* copies, int64_t, int64_t) {
      return of(*copies).reset_copy(*copies), 1;
    };
    step.function = [](CopyArrays* copies, int64_t, int64_t) {
      return of(*copies).step_copy(*copies), 1;
    };
  }

 private:
  static const PythonEnvironment& of(const CopyArrays& copies) {
    return *static_cast<const PythonEnvironment*>(copies.context);
  }

  // Seeding is slow, so only the first reset does it. The copy's one word of state records that.
  void reset_copy(CopyArrays& copies) const {
    const py::object method = env_.attr("reset");
    const py::object result =
        copies.state[0] ? method() : method(py::arg("seed") = copies.random->next() >> 33);
    copies.state[0] = true;
    PyObject** items = unpack(result, 2, "reset must return (observation, info)");
    read_observation(items[0], copies);
    read_mask(items[1], copies);
  }

  // The method is looked up at every step, so that a learner that holds `env` is told of this use.
  void step_copy(CopyArrays& copies) const {
    const auto result = py::reinterpret_steal<py::object>(
        PyObject_CallMethodOneArg(env_.ptr(), step_name_.ptr(), make_action(copies).ptr()));
    if (!result) throw py::error_already_set();
    PyObject** items =
        unpack(result, 5, "step must return (observation, reward, terminated, truncated, info)");
    read_observation(items[0], copies);
    *copies.reward = read_reward(items[1]);
    *copies.terminated = bool(py::bool_(py::reinterpret_borrow<py::object>(items[2])));
    *copies.truncated = bool(py::bool_(py::reinterpret_borrow<py::object>(items[3])));
    if (!*copies.terminated) read_mask(items[4], copies);
  }

  static PyObject** unpack(const py::object& result, int size, const char* rule) {
    if (!PyTuple_Check(result.ptr()) || PyTuple_GET_SIZE(result.ptr()) != size) {
      throw BadOutput(rule);
    }
    return PySequence_Fast_ITEMS(result.ptr());
  }

  py::object make_action(const CopyArrays& copies) const {
    if (!layout.actions) {
      const CleanArray<double> action(layout.action_size, static_cast<double*>(copies.action));
      return decode_(action);
    }
    py::int_ action(*static_cast<int64_t*>(copies.action));
    return decode_.is_none() ? std::move(action) : decode_(action);
  }

  // Calls one of the adapter's readers. An error there means that the environment gave bad output.
  py::object read_in_python(const char* reader, py::handle value) const {
    try {
      return adapter_.attr(reader)(value);
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_Exception)) throw;
      throw BadOutput(py::str(error.value()).cast<std::string>());
    }
  }

  template <class T>
  void read_entries(const char* reader, py::handle value, T* entries, int64_t size) const {
    const auto array = read_in_python(reader, value).cast<CleanArray<T>>();
    std::copy_n(array.data(), std::min<int64_t>(size, array.size()), entries);
  }

  bool read_integers(PyObject* value, int64_t* entries) const {
    const int64_t size = layout.observation_size;
    if (PyTuple_Check(value) && PyTuple_GET_SIZE(value) == size) {
      int64_t i = 0;
      while (i < size && read_integer(PyTuple_GET_ITEM(value, i), entries[i])) ++i;
      return i == size;
    }
    return (size == 1 && read_integer(value, *entries)) ||
           read_array<int64_t>(value, entries, size);
  }

  void read_observation(PyObject* value, CopyArrays& copies) const {
    const int64_t size = layout.observation_size;
    if (layout.observation_counts.empty()) {
      auto* entries = static_cast<double*>(copies.observation);
      if (plain_observations_ &&
          (read_array<float>(value, entries, size) || read_array<double>(value, entries, size))) {
        return;
      }
      read_entries("encode_observation", value, entries, size);
    } else {
      auto* entries = static_cast<int64_t*>(copies.observation);
      if (plain_observations_ && read_integers(value, entries)) return;
      read_entries("encode_observation", value, entries, size);
    }
  }

  double read_reward(PyObject* value) const {
    if (!py::isinstance<py::array>(value)) {
      const double reward = PyFloat_AsDouble(value);
      if (reward != -1 || !PyErr_Occurred()) return reward;
      PyErr_Clear();
    }
    return read_in_python("_read_reward", value).cast<double>();
  }

  void read_mask(PyObject* info, CopyArrays& copies) const {
    if (!reads_masks_) return;
    py::object mask;
    if (!mask_method_.is_none()) {
      mask = mask_method_();
    } else if (PyDict_Check(info)) {
      mask = py::reinterpret_borrow<py::object>(PyDict_GetItem(info, mask_key_.ptr()));
    }
    if (!mask || mask.is_none()) {
      if (copies.masked) std::fill_n(copies.mask, layout.actions, true);
      return;
    }
    copies.masked = true;
    bool* allowed = reinterpret_cast<bool*>(copies.mask);
    if (!read_array<int8_t>(mask, allowed, layout.actions) &&
        !read_array<bool>(mask, allowed, layout.actions)) {
      read_entries("encode_mask", mask, allowed, layout.actions);
    }
  }

  py::object adapter_, env_, mask_method_, decode_;
  py::object step_name_ = py::reinterpret_steal<py::object>(PyUnicode_InternFromString("step"));
  py::str mask_key_{"action_mask"};
  bool reads_masks_;
  bool plain_observations_;  // Numbers that need no offset or rearranging.
};

}  // namespace

void bind_python_environment(py::module_& module) {
  module.def("python", [](const Layout& layout, py::object adapter, py::object env,
                          py::object mask_method, bool plain_observations, py::object decode) {
    return std::shared_ptr<Environment>(
        new PythonEnvironment(layout, adapter, env, mask_method, plain_observations, decode));
  });
}

}  // namespace fastrl
