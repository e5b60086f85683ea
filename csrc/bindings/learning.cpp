// fastrl._core.learning: what all learners share.

#include "base/errors.h"
#include "bindings/python.h"
#include "learning/schedule.h"

namespace fastrl {
namespace {

Schedule make_schedule(int shape, int clock, double span, CleanArray<double> values) {
  return {Schedule::Shape(shape),
          Schedule::Clock(clock),
          span,
          {values.data(), values.data() + values.size()}};
}

// A copy of the last `count` items, or of all there are.
template <auto Member>
auto latest(const Episodes& episodes, int64_t count) {
  const auto& items = episodes.*Member;
  count = std::clamp<int64_t>(count, 0, items.size());
  return py::array(count, items.data() + items.size() - count);
}

void restore(Episodes& episodes, CleanArray<double> returns, CleanArray<int64_t> lengths) {
  if (returns.size() != lengths.size()) fail<ValueError>("each return must have a length");
  episodes.returns.assign(returns.data(), returns.data() + returns.size());
  episodes.lengths.assign(lengths.data(), lengths.data() + lengths.size());
}

void bind_learning(py::module_& module) {
  py::class_<Schedule>(module, "Schedule").def(py::init(&make_schedule)).def("at", &Schedule::at);
  py::class_<Episodes>(module, "Episodes")
      .def(py::init())
      .def_readwrite("steps", &Episodes::steps)
      .def_readwrite("running_return", &Episodes::running_return)
      .def_readwrite("running_length", &Episodes::running_length)
      .def("count", &Episodes::count)
      .def("add", &Episodes::add)
      .def("record", &Episodes::record)
      .def("returns", latest<&Episodes::returns>)
      .def("lengths", latest<&Episodes::lengths>)
      .def("restore", restore);
}

const Submodule learning("learning", bind_learning);

}  // namespace
}  // namespace fastrl
