// Makes buffers, and shows checkpoints their memory. Per-step calls go from Cython to the C table.

#include <pybind11/stl.h>

#include "bindings/python.h"
#include "replay/shared.h"

namespace fastrl {
namespace {

// `given` is an Options of fastrl/replay/_options.py.
auto make_storage(py::handle given, std::vector<std::array<int64_t, 3>> parts,
                  std::vector<int64_t> other_bytes, std::array<uint64_t, 4> state) {
  ReplayOptions options;
  for (auto [bytes, frames, runs] : parts) options.observation.push_back({bytes, frames, runs});
  options.other_bytes = other_bytes;
  options.capacity = given.attr("capacity").cast<int64_t>();
  options.num_envs = given.attr("num_envs").cast<std::optional<int64_t>>().value_or(1);
  options.n_step = given.attr("n_step").cast<int64_t>();
  options.discount = given.attr("discount").cast<std::optional<double>>();
  options.resets_take_a_step = given.attr("autoreset_mode").cast<std::string>() == "next_step";
  if (const auto resets = given.attr("resets").cast<std::optional<std::string>>()) {
    options.resets = resets == "announced" ? Resets::kAnnounced : Resets::kInferred;
  }
  if (const auto rule = given.attr("priority").cast<std::optional<std::pair<double, double>>>()) {
    options.priority = {rule->first, rule->second};
  }
  return std::make_unique<fastrl_replay>(options, Random{{state[0], state[1], state[2], state[3]}});
}

py::array byte_view(fastrl_replay& owner, const uint8_t* data, int64_t rows, int64_t stride,
                    int64_t bytes) {
  return py::array_t<uint8_t>({rows, bytes}, {stride, int64_t{1}}, data, py::cast(&owner));
}

py::list row_views(fastrl_replay& shared) {
  const RowRing& rows = shared.unlocked().rows();
  py::list views;
  const auto append = [&](RowSpan span) {
    views.append(
        byte_view(shared, rows[0] + span.offset, rows.filled(), rows.stride(), span.bytes));
  };
  append({kFlagsOffset, 1});
  append({kRewardOffset, sizeof(float)});
  for (const ReplayColumn& column : shared.unlocked().columns()) append(column.span);
  return views;
}

py::list frame_views(fastrl_replay& shared, size_t store) {
  const FrameStore& frames = *shared.unlocked().frames().at(store);
  const int64_t bytes = frames.frame_bytes();
  py::list views;
  for (int64_t first = frames.begin(); first < frames.end(); first = frames.chunk_end(first)) {
    views.append(byte_view(shared, frames[first], frames.chunk_end(first) - first, bytes, bytes));
  }
  return views;
}

py::array priority_view(fastrl_replay& shared) {
  const double* leaves = shared.unlocked().priorities().value().leaves();
  return py::array_t<double>(shared.unlocked().rows().filled(), leaves, py::cast(&shared));
}

// Cython passes the address of what it would have given to the C table.
template <class Request, void (fastrl_replay::*Call)(const Request&)>
void long_call(fastrl_replay& shared, uintptr_t request) {
  const LongCall interruptible;
  (shared.*Call)(*reinterpret_cast<const Request*>(request));
}

const Submodule replay("replay", [](py::module_& module) {
  host_lock.release = []() -> void* { return PyGILState_Check() ? PyEval_SaveThread() : nullptr; };
  host_lock.reacquire = [](void* state) {
    PyEval_RestoreThread(static_cast<PyThreadState*>(state));
  };

  py::class_<fastrl_replay>(module, "Storage")
      .def(py::init(&make_storage))
      .def("handle", [](fastrl_replay& shared) { return uintptr_t(&shared); })
      .def("nbytes", [](fastrl_replay& shared) { return shared.read(&ReplayBuffer::nbytes); })
      .def("next_id", [](fastrl_replay& shared) { return shared.read(&ReplayBuffer::next_id); })
      .def("cursor", [](fastrl_replay& shared) { return shared.read(&ReplayBuffer::cursor); })
      .def("add_interruptibly", long_call<fastrl_steps, &fastrl_replay::add_interruptibly>)
      .def("sample_interruptibly", long_call<fastrl_batch, &fastrl_replay::sample_interruptibly>)
      .def("mark_reset",
           [](fastrl_replay& shared, const std::vector<uint8_t>& mask) {
             shared.locked(fastrl_replay::Access::kWrite, 0,
                           [&](auto& buffer) { buffer.mark_reset(mask.data()); });
           })
      .def("__enter__", &fastrl_replay::freeze)
      .def("__exit__", [](fastrl_replay& shared, py::args) { shared.thaw(); })
      .def("row_views", row_views)
      .def("frame_views", frame_views)
      .def("priority_view", priority_view)
      .def("total_priority",
           [](fastrl_replay& shared) { return shared.unlocked().priorities().value().total(); })
      .def("reopen", [](fastrl_replay& shared, ReplayCursor at) { shared.unlocked().reopen(at); })
      .def("verify", [](fastrl_replay& shared) { shared.unlocked().verify(); });

  module.attr("flag_bits") =
      py::dict(py::arg("terminated") = int{kTerminated}, py::arg("truncated") = int{kTruncated},
               py::arg("real") = int{kReal}, py::arg("linked") = int{kLinked},
               py::arg("steady") = int{kNoGap}, py::arg("reset_by_hand") = int{kResetByHand});
});

}  // namespace
}  // namespace fastrl
