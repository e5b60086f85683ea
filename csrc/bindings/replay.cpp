// Makes buffers and opens them to checkpoints. The per-step calls go from Cython to the C table.

#include <pybind11/stl.h>

#include <array>

#include "bindings/python.h"
#include "replay/shared.h"

namespace fastrl {
namespace {

using Access = fastrl_replay::Access;
using RandomState = std::array<uint64_t, 4>;

Random to_random(RandomState state) { return {{state[0], state[1], state[2], state[3]}}; }

template <class Call>
auto inspect(fastrl_replay& shared, Call call) {
  decltype(call(std::declval<ReplayBuffer&>())) result{};
  shared.locked(Access::kRead, 0, [&](ReplayBuffer& buffer) { result = call(buffer); });
  return result;
}

// Views of the filled slots' bytes: the rewards, the flags, then each column.
py::list stored_bytes(py::object self) {
  ReplayBuffer& buffer = *inspect(self.cast<fastrl_replay&>(), [](auto& inner) { return &inner; });
  Rows& rows = buffer.rows();
  py::list views;
  const auto append = [&](int64_t offset, int64_t bytes) {
    views.append(py::array_t<uint8_t>({rows.filled(), bytes}, {rows.stride(), int64_t{1}},
                                      rows[0] + offset, self));
  };
  append(kRewardOffset, sizeof(float));
  append(kFlagsOffset, 1);
  for (const Column& column : buffer.columns()) append(column.offset, column.bytes);
  return views;
}

void bind(py::module_& module) {
  host_lock.release = []() -> void* { return PyGILState_Check() ? PyEval_SaveThread() : nullptr; };
  host_lock.reacquire = [](void* state) {
    PyEval_RestoreThread(static_cast<PyThreadState*>(state));
  };

  py::class_<fastrl_replay>(module, "Storage")
      .def(py::init([](int64_t capacity, std::vector<int64_t> column_bytes,
                       std::optional<double> discount, RandomState random, int64_t next_id) {
        auto shared = std::make_unique<fastrl_replay>(
            ReplayOptions{capacity, column_bytes, discount}, to_random(random));
        shared->locked(Access::kWrite, 0, [&](auto& buffer) { buffer.rows().seek(next_id); });
        return shared;
      }))
      .def("handle", [](fastrl_replay& shared) { return uintptr_t(&shared); })
      .def("freeze", &fastrl_replay::freeze)
      .def("thaw", &fastrl_replay::thaw)
      .def("stored_bytes", stored_bytes)
      .def("nbytes",
           [](fastrl_replay& shared) {
             return inspect(shared, [](auto& buffer) { return buffer.nbytes(); });
           })
      .def("cursor", [](fastrl_replay& shared) {
        return inspect(shared, [](auto& buffer) {
          const auto& [a, b, c, d] = buffer.random().state;
          return std::pair(RandomState{a, b, c, d}, buffer.rows().next_id());
        });
      });
}

const Submodule replay("replay", bind);

}  // namespace
}  // namespace fastrl
