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
  // `mask_method` is None to look in the info. It only ever has one copy.
  PythonEnvironment(const Layout& spaces, py::object adapter, py::object env,
                    py::object mask_method)
      : adapter_(std::move(adapter)), env_(std::move(env)), mask_method_(std::move(mask_method)) {
    layout = spaces;
    needs_host = true;
    reset = method_callback<&PythonEnvironment::reset_copy>(this);
    step = method_callback<&PythonEnvironment::step_copy>(this);
  }

 private:
  // Seeding is slow, so only the first reset does it. The copy's one word of state records that.
  void reset_copy(CopyArrays& copies, int64_t /*begin*/, int64_t /*end*/) const {
    const py::object method = env_.attr("reset");
    const py::object result =
        copies.state[0] ? method() : method(py::arg("seed") = copies.random->next() >> 33);
    copies.state[0] = true;
    PyObject** items = unpack(result, 2, "reset must return (observation, info)");
    read_observation(items[0], copies);
    read_mask(items[1], copies);
  }

  // The method is looked up at every step, so that a learner that holds `env` is told of this use.
  void step_copy(CopyArrays& copies, int64_t /*begin*/, int64_t /*end*/) const {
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
    return plain_index_ ? std::move(action) : decode_(action);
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
      if (plain_observations_ && read_array<float>(value, entries, size)) return;
      if (plain_observations_ && read_array<double>(value, entries, size)) return;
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

  py::object adapter_, env_, mask_method_;
  py::object decode_ = adapter_.attr("_action_codec").attr("decode");
  py::object step_name_ = py::reinterpret_steal<py::object>(PyUnicode_InternFromString("step"));
  py::str mask_key_{"action_mask"};
  bool reads_masks_ = adapter_.attr("_masks").cast<bool>();
  // Whether observations, and whether actions, need no offset or rearranging.
  bool plain_observations_ = adapter_.attr("_observation_codec").attr("plain").cast<bool>();
  bool plain_index_ = adapter_.attr("_action_codec").attr("plain_index").cast<bool>();
};

}  // namespace

void bind_python_environment(py::module_& module) {
  module.def("python",
             make_environment<PythonEnvironment, Layout, py::object, py::object, py::object>);
}

}  // namespace fastrl
