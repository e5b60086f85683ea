// fastrl._core.search: roll-outs, the strategies on top of them, and the weights of REPS.

#include <pybind11/stl.h>

#include "bindings/envs.h"
#include "search/policies/reps.h"
#include "search/policies/strategies.h"

namespace fastrl::search {
namespace {

using Floats = CleanArray<double>;

// `policies` is (n, size) and `seeds` (n, episodes). The results have a row for each episode.
py::tuple roll_out(const Environment& environment, const Network& network, int64_t time_limit,
                   Floats policies, CleanArray<uint64_t> seeds, Floats mean, Floats scale,
                   bool with_moments) {
  const py::ssize_t count = seeds.size(), real_inputs = with_moments * network.real_inputs();
  Floats returns(count), means({count, real_inputs}), spreads({count, real_inputs});
  CleanArray<int64_t> lengths(count);
  const Jobs jobs{count, seeds.shape(1), policies.data(), seeds.data(),
                  Whitening{mean.data(), scale.data()}};
  const Outcomes outcomes{returns.mutable_data(), lengths.mutable_data(),
                          real_inputs ? means.mutable_data() : nullptr, spreads.mutable_data()};
  {
    const LongCallOn call(environment);
    Rollouts(environment, network, time_limit).run(jobs, outcomes);
  }
  return py::make_tuple(returns, lengths, means, spreads);
}

// `observation` is clean, and of int64 or float64 as the network takes it.
py::object act(const Network& network, Floats policy, py::array observation, Floats mean,
               Floats scale, std::optional<CleanArray<bool>> mask) {
  Pack pack(network);
  pack.load(0, policy.data(), mean.data());
  const auto* allowed = mask ? reinterpret_cast<const uint8_t*>(mask->data()) : nullptr;
  const auto decide = [&](void* action) {
    pack.decide({mean.data(), scale.data()}, {observation.data(), allowed, action, 1});
  };
  if (network.low.empty()) {
    int64_t action;
    decide(&action);
    return py::int_(action);
  }
  Floats action(network.low.size());
  decide(action.mutable_data());
  return std::move(action);
}

void learn(Strategy& strategy, const Environment& environment, int64_t time_limit, int64_t steps,
           int64_t episodes) {
  const LongCallOn call(environment);
  strategy.learn(environment, time_limit, {steps, episodes});
}

// The strategy's arrays by name, as flat views that keep it alive.
py::dict views(py::object owner) {
  Strategy& self = owner.cast<Strategy&>();
  py::dict arrays;
  for (const auto& [name, items] : {std::pair{"parameters", &self.parameters},
                                    {"mean", &self.mean},
                                    {"spread", &self.spread},
                                    {"scale", &self.scale},
                                    {"momentum", &self.momentum},
                                    {"power", &self.power},
                                    {"population", &self.population},
                                    {"returns", &self.returns},
                                    {"means", &self.means},
                                    {"spreads", &self.spreads}}) {
    arrays[name] = view_as<double>(*items, owner);
  }
  arrays["seeds"] = view_as<uint64_t>(self.seeds, owner);
  arrays["lengths"] = view_as<int64_t>(self.lengths, owner);
  arrays["random"] = py::array_t<uint64_t>(4, self.random.state, owner);
  return arrays;
}

py::tuple weigh_samples(Floats returns, std::optional<Floats> costs, double kl, double bound) {
  Floats weights(returns.size());
  double* written = weights.mutable_data();
  bool feasible;
  {
    const LongCall call;
    feasible = reps_weights(returns.data(), costs ? costs->data() : nullptr, returns.size(), kl,
                            bound, written);
  }
  return py::make_tuple(weights, feasible);
}

void bind_search(py::module_& module) {
  py::class_<Network>(module, "Network")
      .def(py::init<std::vector<int64_t>, bool, std::vector<int64_t>, std::vector<double>,
                    std::vector<double>, std::vector<double>, std::vector<double>>());
  module.def("roll_out", roll_out);
  module.def("act", act);
  module.def("reps_weights", weigh_samples);

  py::class_<Settings>(module, "Settings")
      .def(py::init<int64_t, int64_t, Schedule, Schedule, double, bool, bool>());
  py::class_<Strategy>(module, "Strategy")
      .def(py::init<Network, Settings>())
      .def_readonly("episodes", &Strategy::episodes)
      .def("views", views)
      .def("propose", &Strategy::propose)
      .def("update", &Strategy::update)
      .def("learn", learn);
}

const Submodule search("search", bind_search);

}  // namespace
}  // namespace fastrl::search
