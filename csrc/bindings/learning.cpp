// fastrl._core.learning: what all learners share.

#include "base/errors.h"
#include "bindings/envs.h"
#include "learning/collector.h"
#include "learning/schedule.h"

namespace fastrl {
namespace {

Schedule make_schedule(int shape, int clock, double span, CleanArray<double> values) {
  return {Schedule::Shape(shape), Schedule::Clock(clock), span, to_vector(values)};
}

// One field of the last `count` episodes, or of all there are.
template <class T, T Episodes::Finished::* kField>
CleanArray<T> latest(const Episodes& episodes, int64_t count) {
  const int64_t end = episodes.count();
  count = std::clamp<int64_t>(count, 0, end);
  CleanArray<T> column(count);
  T* items = column.mutable_data();
  for (int64_t i = 0; i < count; ++i) items[i] = episodes[end - count + i].*kField;
  return column;
}

void extend(Episodes& episodes, CleanArray<double> returns, CleanArray<int64_t> lengths) {
  if (returns.size() != lengths.size()) fail<ValueError>("each return must have a length");
  for (int64_t i = 0; i < returns.size(); ++i) {
    episodes.record(returns.data()[i], lengths.data()[i]);
  }
}

template <Observations Collector::* kMember>
py::array observations_view(py::object collector) {
  Observations& rows = collector.cast<Collector&>().*kMember;
  if (rows.bytes.empty()) return view_as<double>(rows.numbers, collector);
  return view_as<uint8_t>(rows.bytes, collector);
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
      .def("make_room", &Episodes::make_room)
      .def("returns", latest<double, &Episodes::Finished::total_reward>)
      .def("lengths", latest<int64_t, &Episodes::Finished::length>)
      .def("extend", extend);

  py::class_<Collector> collector(module, "Collector");
  collector.def(py::init<Copies&, int64_t>(), py::keep_alive<1, 2>())
      .def_readonly("episodes", &Collector::episodes)
      .def_property_readonly("observation", observations_view<&Collector::observation>)
      .def_property_readonly("next_observation", observations_view<&Collector::next_observation>)
      .def_readwrite("tick", &Collector::tick);
  def_view<bool>(collector, "mask", &Collector::mask);
  def_view<double>(collector, "reward", &Collector::reward);
  def_view<bool>(collector, "filled", &Collector::filled);
  def_view<bool>(collector, "first", &Collector::first);
  def_view<bool>(collector, "terminated", &Collector::terminated);
  def_view<double>(collector, "running_return", &Collector::running_return);
  def_view<int64_t>(collector, "running_length", &Collector::running_length);
}

const Submodule learning("learning", bind_learning);

}  // namespace
}  // namespace fastrl
