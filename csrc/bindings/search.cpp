// fastrl._core.search: roll-outs, the strategies on top of them, and the weights of REPS.

#include <pybind11/stl.h>

#include "bindings/envs.h"
#include "search/policies/reps.h"
#include "search/policies/strategies.h"

namespace fastrl::search {
namespace {

using namespace py::literals;
using Floats = CleanArray<double>;
using Pair = std::pair<Floats, Floats>;  // The mean and the scale of a Whitening.

Network make_network(std::vector<int64_t> sizes, bool bias, std::vector<int64_t> offsets,
                     decltype(Network::axes) axes) {
  return {{std::move(sizes), nn::Activation::kTanh}, bias, std::move(offsets), std::move(axes)};
}

// `policies` is (n, size) and `seeds` (n, episodes). The results have a row for each episode.
py::tuple roll_out(const Environment& environment, const Network& network, int64_t time_limit,
                   Floats policies, CleanArray<uint64_t> seeds, Pair whitening, bool with_moments) {
  const auto& [mean, scale] = whitening;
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
py::object act(const Network& network, Floats policy, py::array observation, Pair whitening,
               std::optional<CleanArray<bool>> mask) {
  const auto& [mean, scale] = whitening;
  Pack pack(network);
  pack.load(0, policy.data(), mean.data());
  const auto* allowed = mask ? reinterpret_cast<const uint8_t*>(mask->data()) : nullptr;
  const bool discrete = network.axes.empty();
  py::array action = discrete ? py::array(CleanArray<int64_t>(1)) : Floats(network.axes.size());
  pack.decide({mean.data(), scale.data()}, {observation.data(), allowed, action.mutable_data(), 1});
  return discrete ? action.attr("item")() : action;
}

auto make_strategy(const Network& network,
                   std::tuple<int64_t, int64_t, Schedule, Schedule, double, bool, bool> fields) {
  const auto settings = std::apply([](auto... field) { return Settings{field...}; }, fields);
  return std::make_unique<Strategy>(network, settings);
}

void learn(Strategy& strategy, const Environment& environment, int64_t time_limit, int64_t steps,
           int64_t episodes) {
  const LongCallOn call(environment);
  strategy.learn(environment, time_limit, {steps, episodes});
}

// The strategy's arrays by name, as flat views that keep it alive.
py::dict views(py::object owner) {
  Strategy& self = owner.cast<Strategy&>();
  const auto view = [&](std::vector<double>& items) { return view_as<double>(items, owner); };
  return py::dict("parameters"_a = view(self.parameters), "mean"_a = view(self.moments.mean),
                  "spread"_a = view(self.moments.spread), "scale"_a = view(self.scale),
                  "momentum"_a = view(self.momentum), "power"_a = view(self.power),
                  "population"_a = view(self.population), "returns"_a = view(self.returns),
                  "means"_a = view(self.means), "spreads"_a = view(self.spreads),
                  "seeds"_a = view_as<uint64_t>(self.seeds, owner),
                  "lengths"_a = view_as<int64_t>(self.lengths, owner),
                  "random"_a = py::array_t<uint64_t>(4, self.random.state, owner));
}

bool weigh(Floats returns, std::optional<Floats> costs, double kl, double bound, Floats weights) {
  const LongCall call;
  return reps_weights(returns.data(), costs ? costs->data() : nullptr, returns.size(), kl, bound,
                      weights.mutable_data());
}

const Submodule search("search", [](py::module_& module) {
  py::class_<Network>(module, "Network").def(py::init(&make_network));
  module.def("roll_out", roll_out);
  module.def("act", act);
  module.def("reps_weights", weigh);

  py::class_<Strategy>(module, "Strategy")
      .def(py::init(&make_strategy))
      .def_readonly("episodes", &Strategy::episodes)
      .def("views", views)
      .def("propose", &Strategy::propose)
      .def("update", &Strategy::update)
      .def("learn", learn);
});

}  // namespace
}  // namespace fastrl::search
