// fastrl._core.policy: the kernel of an exported policy. The Python caller has checked every shape.

#include <pybind11/stl.h>

#include "bindings/envs.h"
#include "learning/policy_file.h"

namespace fastrl {
namespace {

using Table = CleanArray<double>;  // A row for each struct, and a column for each of its fields.

auto make_policy(Table observation, bool one_hot, Table edges, const nn::Inputs& inputs,
                 const nn::Perceptron& network, Table action, std::array<bool, 4> switches) {
  PolicyParts parts;
  for (int64_t i = 0; i < observation.shape(0); ++i) {
    parts.observation.push_back({observation.at(i, 0), int64_t(observation.at(i, 1))});
  }
  parts.one_hot = one_hot, parts.edges = to_vector(edges), parts.limit = inputs.limit;
  for (int64_t i = 0; i < inputs.entries(); ++i) {
    parts.entries.push_back({inputs.counts[i], inputs.centre[i], inputs.scale[i]});
  }
  parts.architecture = network.architecture;
  parts.parameters.resize(network.count_parameters());
  network.get_parameters(parts.parameters.data());
  for (int64_t i = 0; i < action.shape(0); ++i) {
    const double* row = action.data(i);
    const auto rounding = PolicyParts::Rounding(int64_t(row[5]));
    parts.action.push_back({int64_t(row[0]), row[1], row[2], row[3], row[4], rounding});
  }
  parts.joint = switches[0], parts.first_positive = switches[1];
  parts.squashed = switches[2], parts.needs_mask = switches[3];
  return std::make_unique<fastrl_policy>(std::move(parts));
}

// Each call has its own workspace, so that threads need not take turns.
template <class T>
Table act_greedily(const fastrl_policy& handle, CleanArray<T> observations,
                   std::optional<CleanArray<bool>> masks) {
  constexpr int64_t kCachedRows = 256;
  const Policy& policy = handle.policy;
  const int64_t rows = observations.shape(0);
  Table actions({rows, policy.action_size()});
  double* results = actions.mutable_data();
  const auto* flags = masks ? reinterpret_cast<const uint8_t*>(masks->data()) : nullptr;

  std::optional<LongCall> call;
  if (rows * policy.multiply_adds() > 1 << 20) call.emplace();
  Policy::Workspace workspace(policy, std::min(rows, kCachedRows));
  policy.act(observations.data(), flags, rows, results, workspace);
  call.reset();
  return actions;
}

const Submodule policy_module("policy", [](py::module_& module) {
  py::class_<fastrl_policy>(module, "Policy")
      .def(py::init(&make_policy))
      .def("act", act_greedily<float>)
      .def("act", act_greedily<double>)
      .def("act", act_greedily<uint8_t>)
      .def("flat",
           [](const fastrl_policy& self) { return py::bytes(write_policy(self.policy.parts)); })
      .def("handle", [](const fastrl_policy& self) { return uintptr_t(&self); });
});

}  // namespace
}  // namespace fastrl
