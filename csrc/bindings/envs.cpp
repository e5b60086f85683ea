// fastrl._core.envs: the ways to fill the contract, and a batch stepped from Python.

#include "bindings/envs.h"

#include <pybind11/stl.h>

#include "envs/copies.h"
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

void seed_lanes(Copies& batch, CleanArray<uint64_t> seeds) {
  for (int64_t copy = 0; copy < batch.count; ++copy) batch.seed(copy, seeds.at(copy));
}

// Lanes that a failure leaves half done need a reset.
template <class Call>
void ending_on_failure(Copies& batch, int64_t begin, int64_t end, Call call) {
  try {
    call();
  } catch (...) {
    std::fill(batch.truncated.begin() + begin, batch.truncated.begin() + end, true);
    throw;
  }
}

void reset_lanes(Copies& batch, bool all) {
  for (int64_t copy = 0; copy < batch.count; ++copy) {
    if (!all && !batch.ended(copy)) continue;
    ending_on_failure(batch, copy, copy + 1, [&] { batch.reset(copy, copy + 1); });
  }
}

void require_playable(const Copies& batch, int64_t copy) {
  if (batch.ended(copy)) fail<ValueError>("step: copy ", copy, " needs a reset first");
  const int64_t actions = batch.layout.actions;
  if (!actions) return;
  const int64_t action = batch.discrete_action[copy];
  if (action < 0 || action >= actions) {
    fail<IndexError>("action: ", action, " is out of range for ", actions, " actions");
  }
  if (!batch.mask[copy * actions + action]) {
    fail<ValueError>("action: the mask of copy ", copy, " forbids ", action);
  }
}

void step_lanes(Copies& batch) {
  for (int64_t copy = 0; copy < batch.count; ++copy) require_playable(batch, copy);
  ending_on_failure(batch, 0, batch.count, [&] { batch.step(0, batch.count); });
}

template <class T, class Item>
void def_view(py::class_<Copies>& batch, const char* name, std::vector<Item> Copies::* member) {
  batch.def_property_readonly(
      name, [member](py::object self) { return view_as<T>(self.cast<Copies&>().*member, self); });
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

  py::class_<Copies> batch(module, "Copies");
  batch.def(py::init<std::shared_ptr<Environment>, int64_t, int64_t>())
      .def("bind", [](Copies& self, std::shared_ptr<Environment> table) { self.bind(table); })
      .def("seed", seed_lanes)
      .def("reset", reset_lanes)
      .def("step", step_lanes)
      .def_property_readonly("masked", &Copies::masked);
  def_view<int64_t>(batch, "state", &Copies::state);
  def_view<uint64_t>(batch, "random", &Copies::random);
  def_view<int64_t>(batch, "discrete_action", &Copies::discrete_action);
  def_view<double>(batch, "vector_action", &Copies::vector_action);
  def_view<int64_t>(batch, "discrete_observation", &Copies::discrete_observation);
  def_view<double>(batch, "vector_observation", &Copies::vector_observation);
  def_view<bool>(batch, "mask", &Copies::mask);
  def_view<double>(batch, "reward", &Copies::reward);
  def_view<bool>(batch, "terminated", &Copies::terminated);
  def_view<bool>(batch, "truncated", &Copies::truncated);
  def_view<int64_t>(batch, "age", &Copies::age);
}

const Submodule envs("envs", bind_envs);

}  // namespace
}  // namespace fastrl
