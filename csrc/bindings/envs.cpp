// fastrl._core.envs: the ways to fill the contract, and a batch stepped from Python.

#include "bindings/envs.h"

#include <pybind11/stl.h>

#include "envs/batch.h"
#include "envs/discretized.h"
#include "envs/features.h"
#include "envs/sampled.h"

namespace fastrl {
namespace {

// Functions compiled by Numba. `keep` holds their code and their parameters.
struct CompiledEnvironment : Environment {
  py::object carrier, keep;

  void rethrow() const override { reraise(carrier); }
};

std::shared_ptr<Environment> compiled(const Layout& layout, uintptr_t reset, uintptr_t step,
                                      uintptr_t params, py::object failure, py::object keep) {
  auto environment = std::make_shared<CompiledEnvironment>();
  environment->layout = layout;
  environment->reset = reinterpret_cast<Environment::Function>(reset);
  environment->step = reinterpret_cast<Environment::Function>(step);
  environment->context = reinterpret_cast<void*>(params);
  environment->failure = reinterpret_cast<void*>(failure.attr("address").cast<uintptr_t>());
  environment->carrier = std::move(failure);
  environment->keep = std::move(keep);
  return environment;
}

void seed_lanes(Batch& batch, CleanArray<uint64_t> seeds) {
  for (int64_t lane = 0; lane < batch.count; ++lane) batch.seed(lane, seeds.at(lane));
}

// Lanes that a failure leaves half done need a reset.
template <class Call>
void ending_on_failure(Batch& batch, int64_t begin, int64_t end, Call call) {
  try {
    call();
  } catch (...) {
    std::fill(batch.truncated.begin() + begin, batch.truncated.begin() + end, true);
    throw;
  }
}

void reset_lanes(Batch& batch, bool all) {
  for (int64_t lane = 0; lane < batch.count; ++lane) {
    if (!all && !batch.ended(lane)) continue;
    ending_on_failure(batch, lane, lane + 1, [&] { batch.reset(lane, lane + 1); });
  }
}

void require_playable(const Batch& batch, int64_t lane) {
  if (batch.ended(lane)) fail<ValueError>("step: copy ", lane, " needs a reset first");
  const int64_t actions = batch.layout.actions;
  if (!actions) return;
  const int64_t action = batch.discrete_action[lane];
  if (action < 0 || action >= actions) {
    fail<IndexError>("action: ", action, " is out of range for ", actions, " actions");
  }
  if (!batch.mask[lane * actions + action]) {
    fail<ValueError>("action: the mask of copy ", lane, " forbids ", action);
  }
}

void step_lanes(Batch& batch) {
  for (int64_t lane = 0; lane < batch.count; ++lane) require_playable(batch, lane);
  ending_on_failure(batch, 0, batch.count, [&] { batch.step(0, batch.count); });
}

template <class T, class Item>
void def_view(py::class_<Batch>& batch, const char* name, std::vector<Item> Batch::* member) {
  batch.def_property_readonly(
      name, [member](py::object self) { return view_as<T>(self.cast<Batch&>().*member, self); });
}

void bind_envs(py::module_& module) {
  py::register_local_exception<BadOutput>(module, "BadOutput", PyExc_ValueError);
  py::class_<Layout>(module, "Layout")
      .def(py::init<int64_t, int64_t, std::vector<int64_t>, int64_t, int64_t, bool,
                    std::vector<int64_t>>());
  py::class_<Environment, std::shared_ptr<Environment>>(module, "Environment");
  module.def("compiled", compiled);
  module.def("sampled", [](std::shared_ptr<Sampler> sampler) -> std::shared_ptr<Environment> {
    return std::make_shared<SampledEnvironment>(std::move(sampler));
  });
  module.def("discretized",
             [](std::shared_ptr<Environment> inner, std::vector<std::vector<double>> edges) {
               return discretize(std::move(inner), std::move(edges));
             });
  module.def("features", [](std::shared_ptr<Environment> inner, std::vector<bool> quantities) {
    return as_features(std::move(inner), std::move(quantities));
  });
  bind_python_environment(module);

  py::class_<Batch> batch(module, "Batch");
  batch.def(py::init<std::shared_ptr<Environment>, int64_t, int64_t>())
      .def("bind", [](Batch& self, std::shared_ptr<Environment> table) { self.bind(table); })
      .def("seed", seed_lanes)
      .def("reset", reset_lanes)
      .def("step", step_lanes)
      .def_property_readonly("masked", &Batch::masked);
  def_view<int64_t>(batch, "state", &Batch::state);
  def_view<uint64_t>(batch, "random", &Batch::random);
  def_view<int64_t>(batch, "discrete_action", &Batch::discrete_action);
  def_view<double>(batch, "vector_action", &Batch::vector_action);
  def_view<int64_t>(batch, "discrete_observation", &Batch::discrete_observation);
  def_view<double>(batch, "vector_observation", &Batch::vector_observation);
  def_view<bool>(batch, "mask", &Batch::mask);
  def_view<double>(batch, "reward", &Batch::reward);
  def_view<bool>(batch, "terminated", &Batch::terminated);
  def_view<bool>(batch, "truncated", &Batch::truncated);
  def_view<int64_t>(batch, "age", &Batch::age);
}

const Submodule envs("envs", bind_envs);

}  // namespace
}  // namespace fastrl
