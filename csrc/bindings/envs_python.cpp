// Environments that call Gymnasium's. The usual observations, rewards and flags of a single one are
// read here, and the rest by the adapter in fastrl/envs/_from_gymnasium.py.

#include <pybind11/stl.h>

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

template <class To, class From>
CleanArray<To> new_array(const From* entries, int64_t size) {
  CleanArray<To> array(size);
  std::copy_n(entries, size, array.mutable_data());
  return array;
}

// Some simulators take no more than 31 bits.
uint64_t draw_seed(Random& random) { return random.next() >> 33; }

// Steps a `gymnasium.Env` for each copy, in turn.
class PythonEnvironment : public Environment {
 public:
  // What to step, and the method that gives its mask, or None to look in the info.
  using Source = std::pair<py::object, py::object>;

  PythonEnvironment(const Layout& spaces, py::object adapter, std::vector<Source> sources)
      : adapter_(std::move(adapter)), sources_(std::move(sources)) {
    layout = spaces;
    needs_host = true;
    most_copies = sources_.size();
    reset = method_callback<&PythonEnvironment::reset_copies>(this);
    step = method_callback<&PythonEnvironment::step_copies>(this);
  }

 private:
  // Seeding is slow, so only the first reset does it. The copy's one word of state records that.
  void reset_copies(CopyArrays& copies, int64_t begin, int64_t end) const {
    for (int64_t copy = begin; copy < end; ++copy) {
      const py::object method = sources_[copy].first.attr("reset");
      const py::object result =
          copies.state[copy] ? method() : method(py::arg("seed") = draw_seed(copies.random[copy]));
      copies.state[copy] = true;
      PyObject** items = unpack(result, 2, "reset must return (observation, info)");
      read_observation(items[0], copies, copy);
      read_mask(items[1], copies, copy);
    }
  }

  // The method is looked up at every step, so that a learner that holds `env` is told of this use.
  void step_copies(CopyArrays& copies, int64_t begin, int64_t end) const {
    for (int64_t copy = begin; copy < end; ++copy) {
      const auto result = py::reinterpret_steal<py::object>(PyObject_CallMethodOneArg(
          sources_[copy].first.ptr(), step_name_.ptr(), make_action(copies, copy).ptr()));
      if (!result) throw py::error_already_set();
      PyObject** items =
          unpack(result, 5, "step must return (observation, reward, terminated, truncated, info)");
      read_observation(items[0], copies, copy);
      copies.reward[copy] = read_reward(items[1]);
      copies.terminated[copy] = bool(py::bool_(py::reinterpret_borrow<py::object>(items[2])));
      copies.truncated[copy] = bool(py::bool_(py::reinterpret_borrow<py::object>(items[3])));
      if (!copies.terminated[copy]) read_mask(items[4], copies, copy);
    }
  }

  static PyObject** unpack(const py::object& result, int size, const char* rule) {
    if (!PyTuple_Check(result.ptr()) || PyTuple_GET_SIZE(result.ptr()) != size) {
      throw BadOutput(rule);
    }
    return PySequence_Fast_ITEMS(result.ptr());
  }

  py::object make_action(const CopyArrays& copies, int64_t copy) const {
    if (layout.actions) {
      py::int_ action(static_cast<int64_t*>(copies.action)[copy]);
      return plain_index_ ? std::move(action) : decode_(action);
    }
    const double* entries = static_cast<double*>(copies.action) + copy * layout.action_size;
    if (plain_floats_ == sizeof(float)) return new_array<float>(entries, layout.action_size);
    const py::object action = new_array<double>(entries, layout.action_size);
    return plain_floats_ == sizeof(double) ? action : decode_(action);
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

  void read_observation(PyObject* value, CopyArrays& copies, int64_t copy) const {
    const int64_t size = layout.observation_size;
    if (layout.observes_bytes) {
      auto* entries = static_cast<uint8_t*>(copies.observation) + copy * size;
      if (read_array<uint8_t>(value, entries, size) || read_array<bool>(value, entries, size))
        return;
      read_entries("encode_observation", value, entries, size);
    } else if (layout.observation_counts.empty()) {
      auto* entries = static_cast<double*>(copies.observation) + copy * size;
      if (plain_observations_ && read_array<float>(value, entries, size)) return;
      if (plain_observations_ && read_array<double>(value, entries, size)) return;
      read_entries("encode_observation", value, entries, size);
    } else {
      auto* entries = static_cast<int64_t*>(copies.observation) + copy * size;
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

  void read_mask(PyObject* info, CopyArrays& copies, int64_t copy) const {
    if (!reads_masks_) return;
    py::object mask;
    if (const py::object& method = sources_[copy].second; !method.is_none()) {
      mask = method();
    } else if (PyDict_Check(info)) {
      mask = py::reinterpret_borrow<py::object>(PyDict_GetItem(info, mask_key_.ptr()));
    }
    const int64_t size = layout.mask_size;
    bool* allowed = reinterpret_cast<bool*>(copies.mask) + copy * size;
    if (!mask || mask.is_none()) {
      if (copies.masked) std::fill_n(allowed, size, true);
      return;
    }
    copies.masked = true;
    if (!read_array<int8_t>(mask, allowed, size) && !read_array<bool>(mask, allowed, size)) {
      read_entries("encode_mask", mask, allowed, size);
    }
  }

  py::object adapter_;
  std::vector<Source> sources_;
  py::object decode_ = adapter_.attr("_action_codec").attr("decode");
  py::object step_name_ = py::reinterpret_steal<py::object>(PyUnicode_InternFromString("step"));
  py::str mask_key_{"action_mask"};
  bool reads_masks_ = adapter_.attr("_masks").cast<bool>();
  // Whether observations, and whether actions, need no offset or rearranging.
  bool plain_observations_ = adapter_.attr("_observation_codec").attr("plain").cast<bool>();
  bool plain_index_ = adapter_.attr("_action_codec").attr("plain_index").cast<bool>();
  int plain_floats_ = adapter_.attr("_action_codec").attr("plain_floats").cast<int>();
};

// Steps a `gymnasium.vector.VectorEnv` through the Stepper of fastrl/envs/_vector_stepper.py, each
// of whose calls returns a Tick. A copy's state is 0 until it has been seeded.
class VectorEnvironment : public Environment {
 public:
  VectorEnvironment(const Layout& spaces, py::object adapter, py::object stepper, int64_t count)
      : adapter_(std::move(adapter)), stepper_(std::move(stepper)) {
    layout = spaces;
    needs_host = true;
    most_copies = count;
    reset = method_callback<&VectorEnvironment::reset_all>(this);
    restart = method_callback<&VectorEnvironment::restart_all>(this);
    step = method_callback<&VectorEnvironment::step_all>(this);
  }

 private:
  void reset_all(CopyArrays& copies, int64_t /*begin*/, int64_t /*end*/) const {
    py::list seeds;
    for (int64_t copy = 0; copy < most_copies && !copies.state[0]; ++copy) {
      seeds.append(draw_seed(copies.random[copy]));
    }
    write(stepper_.attr("reset")(adapter_, seeds), copies, false);
  }

  void restart_all(CopyArrays& copies, int64_t begin, int64_t end) const {
    if (!copies.state[0]) return reset_all(copies, begin, end);
    const py::object truncated = new_array<bool>(copies.truncated, most_copies);
    write(stepper_.attr("restart")(adapter_, truncated), copies, false);
  }

  void step_all(CopyArrays& copies, int64_t /*begin*/, int64_t /*end*/) const {
    const int64_t size = most_copies * layout.action_size;
    py::object actions;
    if (layout.actions) {
      actions = new_array<int64_t>(static_cast<int64_t*>(copies.action), size);
    } else {
      actions = new_array<double>(static_cast<double*>(copies.action), size);
    }
    write(stepper_.attr("step")(adapter_, actions), copies, true);
  }

  void write(const py::tuple& tick, CopyArrays& copies, bool stepped) const {
    const int64_t count = most_copies, entries = count * layout.observation_size;
    if (layout.observes_bytes) {
      read<uint8_t>(tick[0], static_cast<uint8_t*>(copies.observation), entries);
    } else if (layout.observation_counts.empty()) {
      read<double>(tick[0], static_cast<double*>(copies.observation), entries);
    } else {
      read<int64_t>(tick[0], static_cast<int64_t*>(copies.observation), entries);
    }
    if (!tick[1].is_none()) {
      copies.masked = true;
      read<bool>(tick[1], copies.mask, count * layout.mask_size);
    } else if (copies.masked) {
      std::fill_n(copies.mask, count * layout.mask_size, true);
    }
    read<double>(tick[2], copies.reward, count);
    read<bool>(tick[3], copies.terminated, count);
    read<bool>(tick[4], copies.truncated, count);
    std::vector<uint8_t> begun(count);
    read<bool>(tick[5], begun.data(), count);
    for (int64_t copy = 0; copy < count; ++copy) {
      if (begun[copy]) copies.age[copy] = stepped ? -1 : 0;  // Copies adds 1 after a step.
      const bool ended = copies.terminated[copy] || copies.truncated[copy];
      copies.state[copy] = ended && !stepped ? kIdle : 1;
    }
  }

  template <class From, class To>
  static void read(const py::object& array, To* entries, int64_t size) {
    if (!read_array<From>(array, entries, size)) throw BadOutput("an array has the wrong size");
  }

  py::object adapter_, stepper_;
};

}  // namespace

void bind_python_environment(py::module_& module) {
  using Sources = std::vector<PythonEnvironment::Source>;
  module.def("python", make_environment<PythonEnvironment, Layout, py::object, Sources>);
  module.def("vector",
             make_environment<VectorEnvironment, Layout, py::object, py::object, int64_t>);
}

}  // namespace fastrl
