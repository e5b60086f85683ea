// fastrl._core.on_policy. The Python caller has checked every shape, and holds a lock during a
// call.

#include <pybind11/stl.h>

#include "bindings/envs.h"
#include "deep/on_policy/ppo.h"
#include "deep/on_policy/trpo.h"

namespace fastrl::deep {
namespace {

// A constructor from the members of an aggregate, in their order.
template <class Aggregate, class... Members>
auto from_members() {
  return py::init([](Members... members) { return Aggregate{std::move(members)...}; });
}

// `deliver_ctrl_c` is None unless the environment runs Python code.
void learn_on_policy(ActorCritic& learner, int64_t steps, int64_t episodes,
                     py::handle deliver_ctrl_c) {
  const LongCallOn call(!deliver_ctrl_c.is_none());
  learner.learn({steps, episodes}, [&] {
    if (!deliver_ctrl_c.is_none()) deliver_ctrl_c();
  });
}

CleanArray<double> decide(ActorCritic& learner, CleanArray<double> observations,
                          CleanArray<bool> masks, bool greedy) {
  const int64_t rows = observations.shape(0);
  CleanArray<double> actions({rows, learner.options.actions.size()});
  learner.decide(observations.data(), reinterpret_cast<const uint8_t*>(masks.data()), rows, greedy,
                 actions.mutable_data());
  return actions;
}

void bind_on_policy(py::module_& module) {
  using Counts = std::vector<int64_t>;
  py::class_<ActionSpace>(module, "ActionSpace")
      .def(from_members<ActionSpace, Counts, std::vector<std::array<double, 4>>>());
  py::class_<ActorCriticOptions>(module, "Options")
      .def(
          from_members<ActorCriticOptions, ActionSpace, Counts, nn::Architecture, nn::Architecture,
                       double, double, int64_t, int64_t, Schedule, Schedule, double, bool, bool>());

  py::class_<Learned> learned(module, "Learned");
  learned.def_readonly("actor", &Learned::actor)
      .def_readonly("critic", &Learned::critic)
      .def_readonly("actor_adam", &Learned::actor_adam)
      .def_readonly("critic_adam", &Learned::critic_adam)
      .def_readonly("inputs", &Learned::inputs)
      .def_readonly("returns", &Learned::returns)
      .def_readwrite("updates", &Learned::updates)
      .def_property_readonly("random", random_view(&Learned::random));
  def_view<double>(learned, "figures", &Learned::figures);

  py::class_<ActorCritic> learner(module, "ActorCritic");
  learner.def_readonly("learned", &ActorCritic::learned)
      .def("learn", learn_on_policy)
      .def("decide", decide)
      .def("value_of", &ActorCritic::value_of);
  def_view<uint64_t>(learner, "randoms", &ActorCritic::randoms);
  def_view<float>(learner, "actions", &ActorCritic::actions);
  def_view<float>(learner, "log_probabilities", &ActorCritic::log_probabilities);

  py::class_<PPOOptions>(module, "PPOOptions")
      .def(from_members<PPOOptions, Schedule, double, double, double>());
  py::class_<PPO, ActorCritic>(module, "PPO")
      .def(py::init<PPOOptions, Collector&, ActorCriticOptions>(), py::keep_alive<1, 3>());
  py::class_<TRPOOptions>(module, "TRPOOptions")
      .def(from_members<TRPOOptions, Schedule, int64_t, double, bool>());
  py::class_<TRPO, ActorCritic>(module, "TRPO")
      .def(py::init<TRPOOptions, Collector&, ActorCriticOptions>(), py::keep_alive<1, 3>());
}

const Submodule on_policy("on_policy", bind_on_policy);

}  // namespace
}  // namespace fastrl::deep
