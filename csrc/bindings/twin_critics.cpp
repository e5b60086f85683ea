// SAC and TD3 in fastrl._core.deep. The Python caller has checked every shape, and holds a lock
// during each call.

#include "bindings/off_policy.h"
#include "deep/twin_critics/sac.h"
#include "deep/twin_critics/td3.h"

namespace fastrl::deep {
namespace {

using off_policy::GivenOptions;
using off_policy::Units;
using Doubles = CleanArray<double>;

TwinOptions make_twin_options(std::vector<std::array<double, 4>> amounts, nn::Architecture actor,
                              nn::Architecture critic, double target_rate, double adam_epsilon) {
  return {std::move(amounts), std::move(actor), std::move(critic), target_rate, adam_epsilon};
}

auto make_sac(Units& units, const Collector& collector, TwinOptions twin, py::handle options) {
  const GivenOptions given{options};
  const SACOptions own{given.get<std::optional<double>>("temperature"),
                       given.number("target_entropy")};
  return std::make_unique<SAC>(units, collector, given.shared(), std::move(twin), own);
}

auto make_td3(Units& units, const Collector& collector, TwinOptions twin, py::handle options) {
  const GivenOptions given{options};
  const TD3Options own{given.count("policy_delay"), given.rate("exploration_noise"),
                       given.number("target_noise"), given.number("target_noise_clip"),
                       given.get<std::optional<double>>("cloning_weight")};
  return std::make_unique<TD3>(units, collector, given.shared(), std::move(twin), own);
}

Doubles decide_amounts(TwinCritics& learner, Doubles entries, bool greedy) {
  Doubles actions({entries.shape(0), py::ssize_t(learner.twin.amounts.size())});
  learner.decide(entries.data(), entries.shape(0), greedy, actions.mutable_data());
  return actions;
}

Doubles evaluate_amounts(const TwinCritics& learner, Doubles entries, Doubles amounts) {
  const int64_t rows = entries.shape(0);
  Doubles values(rows);
  double* results = values.mutable_data();
  {
    const LongCall call;
    learner.evaluate(entries.data(), amounts.data(), rows, results);
  }
  return values;
}

}  // namespace

void bind_twin_critics(py::module_& module) {
  py::class_<nn::Trainee>(module, "Trainee")
      .def_readonly("network", &nn::Trainee::network)
      .def_readonly("adam", &nn::Trainee::adam)
      .def_property_readonly(
          "target", [](nn::Trainee& self) { return self.target ? &*self.target : nullptr; });

  py::class_<TwinOptions>(module, "TwinOptions").def(py::init(&make_twin_options));
  py::class_<TwinCritics, off_policy::Learner>(module, "TwinCritics")
      .def_readonly("actor", &TwinCritics::actor)
      .def_readonly("critics", &TwinCritics::critics)
      .def_property_readonly("user_random", random_view(&TwinCritics::user_random))
      .def("decide", decide_amounts)
      .def("evaluate", evaluate_amounts);

  py::class_<SAC, TwinCritics> sac(module, "SAC");
  sac.def(py::init(&make_sac), py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def_property_readonly("temperature", &SAC::temperature);
  def_view<double>(sac, "learned_temperature", &SAC::learned_temperature);
  py::class_<TD3, TwinCritics>(module, "TD3")
      .def(py::init(&make_td3), py::keep_alive<1, 2>(), py::keep_alive<1, 3>());
}

}  // namespace fastrl::deep
