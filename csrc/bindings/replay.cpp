// Makes buffers, and shows checkpoints their memory. Per-step calls go from Cython to the C table.

#include <pybind11/stl.h>

#include <array>
#include <tuple>

#include "bindings/python.h"
#include "replay/shared.h"

namespace fastrl {
namespace {

using RandomState = std::array<uint64_t, 4>;
using FrameRanges = std::vector<std::pair<int64_t, int64_t>>;

Random to_random(RandomState state) { return {{state[0], state[1], state[2], state[3]}}; }

template <class Call>
auto locked(fastrl_replay& shared, Call call) {
  decltype(call(std::declval<ReplayBuffer&>())) result{};
  shared.locked(fastrl_replay::Access::kRead, 0, [&](auto& buffer) { result = call(buffer); });
  return result;
}

// For a caller that has frozen the buffer, or has not shared it yet.
ReplayBuffer& unlocked(py::handle self) {
  return *locked(self.cast<fastrl_replay&>(), [](auto& buffer) { return &buffer; });
}

std::unique_ptr<fastrl_replay> make_storage(
    int64_t capacity, const std::vector<std::tuple<int64_t, int64_t, int64_t>>& observation,
    const std::vector<int64_t>& other_bytes, int64_t num_envs, int64_t n_step,
    std::optional<double> discount, bool resets_take_a_step, std::optional<bool> resets_announced,
    std::optional<std::pair<double, double>> priority, RandomState random) {
  ReplayOptions options{capacity, {},       other_bytes,        num_envs,
                        n_step,   discount, resets_take_a_step, {}};
  for (const auto& [bytes, frames, runs] : observation) {
    options.observation.push_back({bytes, frames, runs});
  }
  if (priority) options.priority = {priority->first, priority->second};
  if (resets_announced) options.resets = *resets_announced ? Resets::kAnnounced : Resets::kInferred;
  return std::make_unique<fastrl_replay>(options, to_random(random));
}

py::array byte_view(py::handle owner, const void* data, int64_t rows, int64_t stride,
                    int64_t bytes) {
  return py::array_t<uint8_t>({rows, bytes}, {stride, int64_t{1}},
                              static_cast<const uint8_t*>(data), owner);
}

py::list row_views(py::handle self) {
  const ReplayBuffer& buffer = unlocked(self);
  const RowRing& rows = buffer.rows();
  py::list views;
  const auto append = [&](RowSpan span) {
    views.append(byte_view(self, rows[0] + span.offset, rows.filled(), rows.stride(), span.bytes));
  };
  append({kFlagsOffset, 1});
  append({kRewardOffset, sizeof(float)});
  for (const ReplayColumn& column : buffer.columns()) append(column.span);
  return views;
}

py::list frame_views(py::handle self, size_t store) {
  const FrameStore& frames = *unlocked(self).frames().at(store);
  const int64_t bytes = frames.frame_bytes();
  py::list views;
  for (int64_t first = frames.begin(); first < frames.end(); first = frames.chunk_end(first)) {
    views.append(byte_view(self, frames[first], frames.chunk_end(first) - first, bytes, bytes));
  }
  return views;
}

py::array priority_view(py::handle self) {
  const ReplayBuffer& buffer = unlocked(self);
  return py::array_t<double>(buffer.rows().filled(), buffer.priorities().value().leaves(), self);
}

auto cursor(fastrl_replay& shared) {
  const ReplayCursor at = locked(shared, [](auto& buffer) { return buffer.cursor(); });
  const auto& [a, b, c, d] = at.random.state;
  return std::tuple(RandomState{a, b, c, d}, at.next_id, at.max_priority, at.frame_ranges,
                    at.excess_gaps, int(at.rewarded_resets));
}

void bind_replay(py::module_& module) {
  host_lock.release = []() -> void* { return PyGILState_Check() ? PyEval_SaveThread() : nullptr; };
  host_lock.reacquire = [](void* state) {
    PyEval_RestoreThread(static_cast<PyThreadState*>(state));
  };

  py::class_<fastrl_replay>(module, "Storage")
      .def(py::init(&make_storage))
      .def("handle", [](fastrl_replay& shared) { return uintptr_t(&shared); })
      .def("nbytes",
           [](fastrl_replay& shared) {
             return locked(shared, [](auto& buffer) { return buffer.nbytes(); });
           })
      .def("add_interruptibly",
           [](fastrl_replay& shared, py::capsule steps) {
             const fastrl_steps* call = steps;
             const LongCall long_call;
             shared.add_interruptibly(*call);
           })
      .def("sample_interruptibly",
           [](fastrl_replay& shared, py::capsule batch) {
             const fastrl_batch* call = batch;
             const LongCall long_call;
             shared.sample_interruptibly(*call);
           })
      .def("mark_reset",
           [](fastrl_replay& shared, const std::vector<uint8_t>& mask) {
             shared.locked(fastrl_replay::Access::kWrite, 0,
                           [&](auto& buffer) { buffer.mark_reset(mask.data()); });
           })
      .def("next_id",
           [](fastrl_replay& shared) {
             return locked(shared, [](auto& buffer) { return buffer.rows().next_id(); });
           })
      .def("__enter__", &fastrl_replay::freeze)
      .def("__exit__", [](fastrl_replay& shared, py::args) { shared.thaw(); })
      .def("row_views", row_views)
      .def("frame_views", frame_views)
      .def("priority_view", priority_view)
      .def("total_priority",
           [](py::handle self) { return unlocked(self).priorities().value().total(); })
      .def("cursor", cursor)
      .def("reopen",
           [](py::handle self, RandomState random, int64_t next_id, double max_priority,
              FrameRanges frame_ranges, std::vector<int32_t> excess_gaps, uint8_t rewarded_resets) {
             unlocked(self).reopen({to_random(random), next_id, max_priority, frame_ranges,
                                    excess_gaps, RewardedResets{rewarded_resets}});
           })
      .def("verify", [](py::handle self) { unlocked(self).verify(); });

  module.attr("flag_bits") =
      py::dict(py::arg("terminated") = int{kTerminated}, py::arg("truncated") = int{kTruncated},
               py::arg("real") = int{kReal}, py::arg("linked") = int{kLinked},
               py::arg("steady") = int{kNoGap}, py::arg("reset_by_hand") = int{kResetByHand});
}

const Submodule replay("replay", bind_replay);

}  // namespace
}  // namespace fastrl
