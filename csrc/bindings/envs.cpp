// fastrl._core.envs: each kind of environment, and the copies that fastrl.envs.Batch steps.

#include "bindings/envs.h"

#include <pybind11/stl.h>

#include "envs/copies.h"
#include "envs/from_c.h"
#include "envs/sampled.h"
#include "envs/wrappers.h"

namespace fastrl {
namespace {

// Functions compiled by Numba. The two Python objects own their code and their parameters.
struct CompiledEnvironment : Environment {
  CompiledEnvironment(const Layout& spaces, uintptr_t reset_address, uintptr_t step_address,
                      py::object functions, py::object params)
      : functions(functions), params(params) {
    const auto address = params.attr("address").cast<uintptr_t>();
    layout = spaces;
    reset = Callback<CopyArrays>::at(reset_address, address);
    step = Callback<CopyArrays>::at(step_address, address);
    if (functions.attr("reads_variables").cast<bool>()) {
      require_unchanged = [this] { this->functions.attr("require_unchanged")(); };
    }
  }

  py::object functions, params;
};

// The Python object may own the simulator's code and its context.
struct OwnedCEnvironment : CEnvironment {
  OwnedCEnvironment(uintptr_t address, py::object owner)
      : CEnvironment(struct_at(address)), owner(std::move(owner)) {}

  static const fastrl_env& struct_at(uintptr_t address) {
    if (!address || address % alignof(fastrl_env)) fail<ValueError>("source: is no fastrl_env");
    return *reinterpret_cast<const fastrl_env*>(address);
  }

  py::object owner;
};

uintptr_t address_in(py::capsule capsule) {
  if (!PyCapsule_IsValid(capsule.ptr(), "fastrl_env")) {
    fail<ValueError>("source: must be a capsule from fastrl_env_capsule");
  }
  return uintptr_t(capsule.get_pointer());
}

void bind_c_environment(py::module_& module) {
  module.def("address_in", address_in);
  py::class_<CEnvironment::Space>(module, "CSpace")
      .def_readonly("counts", &CEnvironment::Space::counts)
      .def_readonly("low", &CEnvironment::Space::low)
      .def_readonly("high", &CEnvironment::Space::high);
  using Owned = OwnedCEnvironment;
  py::class_<Owned, Environment, std::shared_ptr<Owned>>(module, "CEnvironment")
      .def(py::init<uintptr_t, py::object>())
      .def_readonly("observations", &Owned::observations)
      .def_readonly("actions", &Owned::actions)
      .def_readonly("time_limit", &Owned::time_limit)
      .def_property_readonly("state_size",
                             [](const Owned& self) { return self.layout.state_size; });
}

void seed_copies(Copies& copies, CleanArray<uint64_t> seeds) {
  for (int64_t copy = 0; copy < copies.count; ++copy) copies.seed(copy, seeds.at(copy));
}

void reset_copies(Copies& copies, bool all) {
  const int64_t together = copies.is_vector() ? copies.count : 1;
  for (int64_t begin = 0, end = together; begin < copies.count; begin = end, end += together) {
    copies.ending_on_failure(begin, end,
                             [&] { all ? copies.reset(begin, end) : copies.restart(begin, end); });
  }
}

void require_playable(const Copies& copies, int64_t copy) {
  if (copies.idle(copy)) return;
  if (copies.ended(copy)) fail<ValueError>("step: copy ", copy, " needs a reset first");
  const Layout& layout = copies.layout;
  const uint8_t* allowed = copies.mask.data() + copy * layout.mask_size;
  const auto require_allowed = [&](auto action, int64_t actions) {
    if (action < 0 || action >= actions || action != int64_t(action)) {
      fail<IndexError>("action: ", action, " is out of range for ", actions, " actions");
    }
    if (!allowed[int64_t(action)]) {
      fail<ValueError>("action: the mask of copy ", copy, " forbids ", action);
    }
    allowed += actions;
  };
  if (layout.actions) require_allowed(copies.discrete_action[copy], layout.actions);
  for (size_t i = 0; i < layout.choice_counts.size(); ++i) {
    require_allowed(copies.vector_action[copy * layout.action_size + i], layout.choice_counts[i]);
  }
}

// With `autoreset`, a copy that has ended is reset instead, as in Gymnasium's next-step mode.
void step_copies(Copies& copies, bool autoreset) {
  if (const auto& check = copies.environment().require_unchanged) check();
  const auto resets = [&](int64_t copy) { return autoreset && copies.ended(copy); };
  for (int64_t copy = 0; copy < copies.count; ++copy) {
    if (!resets(copy)) require_playable(copies, copy);
  }
  copies.ending_on_failure(0, copies.count, [&] {
    for (int64_t begin = 0, end = 0; end < copies.count; begin = ++end) {
      while (end < copies.count && !resets(end)) ++end;
      if (begin < end) copies.step(begin, end);
      if (end == copies.count) break;
      copies.reward[end] = 0;
      copies.reset(end, end + 1);
    }
  });
}

void bind_envs(py::module_& module) {
  py::register_local_exception<BadOutput>(module, "BadOutput", PyExc_ValueError);
  py::class_<Layout>(module, "Layout")
      .def(py::init<int64_t, int64_t, std::vector<int64_t>, int64_t, int64_t, bool,
                    std::vector<int64_t>, std::vector<int64_t>, bool>());
  py::class_<Environment, std::shared_ptr<Environment>>(module, "Environment");
  using Inner = std::shared_ptr<const Environment>;
  module.def(
      "compiled",
      make_environment<CompiledEnvironment, Layout, uintptr_t, uintptr_t, py::object, py::object>);
  module.def("spaces_only", [](const Layout& layout) {  // Its copies must never be run.
    auto environment = std::make_shared<Environment>();
    environment->layout = layout;
    return environment;
  });
  module.def("sampled", make_environment<SampledEnvironment, std::shared_ptr<Sampler>>);
  module.def("discretized", make_environment<Discretized, Inner, std::vector<std::vector<double>>>);
  module.def("features", make_environment<Features, Inner, std::vector<bool>>);
  bind_c_environment(module);
  bind_python_environment(module);

  py::class_<Copies> copies(module, "Copies");
  copies.def(py::init<std::shared_ptr<Environment>, int64_t, int64_t>())
      .def("bind", &Copies::bind)
      .def("seed", seed_copies)
      .def("reset", reset_copies)
      .def("step", step_copies, py::arg("autoreset") = false)
      .def_property_readonly("masked", &Copies::masked)
      .def_property_readonly("has_objects",
                             [](const Copies& self) { return self.environment().has_objects; });
  def_view<int64_t>(copies, "state", &Copies::state);
  def_view<uint64_t>(copies, "random", &Copies::random);
  def_view<int64_t>(copies, "discrete_action", &Copies::discrete_action);
  def_view<double>(copies, "vector_action", &Copies::vector_action);
  def_view<int64_t>(copies, "discrete_observation", &Copies::discrete_observation);
  def_view<double>(copies, "vector_observation", &Copies::vector_observation);
  def_view<uint8_t>(copies, "byte_observation", &Copies::byte_observation);
  def_view<bool>(copies, "mask", &Copies::mask);
  def_view<double>(copies, "reward", &Copies::reward);
  def_view<bool>(copies, "terminated", &Copies::terminated);
  def_view<bool>(copies, "truncated", &Copies::truncated);
  def_view<int64_t>(copies, "age", &Copies::age);
}

const Submodule envs("envs", bind_envs);

}  // namespace
}  // namespace fastrl
