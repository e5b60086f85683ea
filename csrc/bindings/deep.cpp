// fastrl._core.deep. The Python caller has checked every shape, and holds a lock during each call.

#include <pybind11/stl.h>

#include "bindings/off_policy.h"
#include "deep/dqn/q_learner.h"
#include "deep/dqn/q_perceptron.h"
#include "deep/off_policy/loop.h"

namespace fastrl::deep::dqn {
namespace {

using off_policy::GivenOptions;
using off_policy::Learner;
using off_policy::Loop;
using off_policy::Minibatch;
using off_policy::Units;
using off_policy::ValueLimit;
using Floats = CleanArray<float>;

// Forwards each call to a TorchDQN, which checks the shape of its network's values.
class PythonQNetwork final : public QNetwork {
 public:
  PythonQNetwork(py::handle agent, const Units& units) : agent_(agent), format_(units.format) {}

  const float* values(Pass pass, const void* entries, int64_t rows) override {
    const auto evaluate = agent_.attr("_evaluate");
    values_ = evaluate(copy(entries, rows), pass == Pass::kTarget, pass == Pass::kActing);
    return values_.data();
  }

  double step(const void* entries, int64_t rows, const Loss& loss, double learning_rate,
              int64_t /*count*/) override {
    const py::cpp_function td_loss([&](Floats values) {
      Floats slopes({values.shape(0), values.shape(1)});
      return std::pair(loss(values.data(), slopes.mutable_data()), slopes);
    });
    return agent_.attr("_step")(copy(entries, rows), td_loss, learning_rate).cast<double>();
  }

  void copy_to_target() override { agent_.attr("_copy_to_target")(); }
  void mute_constants() override { agent_.attr("_mute_constants")(); }

 private:
  // A module may keep its input, or change it in place.
  CleanArray<uint8_t> copy(const void* entries, int64_t rows) const {
    return CleanArray<uint8_t>(rows * format_.bytes(), static_cast<const uint8_t*>(entries));
  }

  py::handle agent_;  // Not counted as a reference, because the agent owns this object.
  const off_policy::EntryFormat& format_;
  Floats values_;
};

auto make_units(CleanArray<double> offsets, int64_t entry_bytes, std::vector<int64_t> counts,
                const nn::Convolutions& convolutions) {
  counts.resize(offsets.size());
  return std::make_unique<Units>(off_policy::EntryFormat{to_vector(offsets), entry_bytes},
                                 nn::Inputs(counts, convolutions));
}

auto make_q_perceptron(nn::Perceptron& network, nn::Perceptron& target, const Units& units,
                       py::handle options) {
  const GivenOptions given{options};
  const int64_t rows = std::max(given.count("batch_size"), given.count("num_envs"));
  return std::make_unique<QPerceptron>(
      network, target, units, rows, given.limit("max_gradient_norm"), given.number("adam_epsilon"));
}

auto make_q_learner(QNetwork& network, Units& units, const Collector& collector,
                    py::handle options) {
  const GivenOptions given{options};
  const bool huber = options.attr("loss").cast<std::string>() == "huber";
  return std::make_unique<QLearner>(
      network, units, collector, given.shared(),
      QOptions{given.count("learning_starts"), given.count("target_every"), huber,
               given.flag("double"), given.rate("epsilon")});
}

auto make_loop(Collector& collector, const Units& units, py::handle options) {
  const GivenOptions given{options};
  return std::make_unique<Loop>(
      collector, units.format,
      off_policy::LoopOptions{given.limit("reward_clip"), given.count("learning_starts"),
                              given.count("train_every"), given.count("gradient_steps")});
}

// `deliver_ctrl_c` is None unless the environment or the network runs Python code.
void learn(Loop& loop, Learner& learner, fastrl_replay& buffer, int64_t steps, int64_t episodes,
           py::handle deliver_ctrl_c) {
  const LongCallOn call(!deliver_ctrl_c.is_none());
  loop.learn(learner, buffer, {steps, episodes}, [&] {
    check_interrupt();
    if (!deliver_ctrl_c.is_none()) deliver_ctrl_c();
  });
}

void update(Loop& loop, Learner& learner, fastrl_replay& buffer, bool runs_python) {
  const LongCallOn call(runs_python);
  loop.update(learner, buffer);
}

int64_t choose(QLearner& learner, Floats values, CleanArray<bool> mask, bool greedy) {
  return learner.choose(values.data(), reinterpret_cast<const uint8_t*>(mask.data()), greedy);
}

void bind_off_policy(py::module_& module) {
  py::class_<Units>(module, "Units")
      .def(py::init(&make_units))
      .def("set_entry_bytes", [](Units& units, int64_t bytes) { units.format.entry_bytes = bytes; })
      .def_readwrite("measures_observations", &Units::measures_observations)
      .def_readwrite("measures_rewards", &Units::measures_rewards)
      .def_readwrite("first_unmeasured", &Units::first_unmeasured)
      .def_readonly("inputs", &Units::inputs)
      .def_readwrite("squares", &Units::squares)
      .def_readwrite("rewarded", &Units::rewarded)
      .def_readwrite("horizons", &Units::horizons)
      .def_readwrite("largest", &Units::largest)
      .def_readwrite("second_largest", &Units::second_largest)
      .def_property_readonly("value", &Units::value);

  py::class_<Minibatch> batch(module, "Minibatch");
  def_view<uint8_t>(batch, "obs", &Minibatch::obs);
  def_view<uint8_t>(batch, "next_obs", &Minibatch::next_obs);
  def_view<bool>(batch, "mask", &Minibatch::mask);
  def_view<bool>(batch, "next_mask", &Minibatch::next_mask);
  def_view<bool>(batch, "terminated", &Minibatch::terminated);
  def_view<bool>(batch, "truncated", &Minibatch::truncated);
  def_view<int64_t>(batch, "action", &Minibatch::action);
  def_view<int64_t>(batch, "ids", &Minibatch::ids);
  def_view<float>(batch, "reward", &Minibatch::reward);
  def_view<float>(batch, "discount", &Minibatch::discount);
  def_view<float>(batch, "weights", &Minibatch::weights);

  py::class_<ValueLimit>(module, "ValueLimit")
      .def_readwrite("scale", &ValueLimit::scale)
      .def_readwrite("overruns", &ValueLimit::overruns);
  py::class_<Learner> learner(module, "Learner");
  learner.def_readonly("batch", &Learner::batch)
      .def_readonly("limit", &Learner::limit)
      .def_readwrite("updates", &Learner::updates)
      .def_readwrite("loss", &Learner::loss)
      .def_property_readonly("random", random_view(&Learner::random));
  def_view<double>(learner, "totals", &Learner::totals);

  py::class_<Loop>(module, "Loop")
      .def(py::init(&make_loop), py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def_readwrite("steps_due", &Loop::steps_due)
      .def_readwrite("updates_due", &Loop::updates_due)
      .def_readwrite("idle_updates", &Loop::idle_updates)
      .def_readwrite("first_unclipped", &Loop::first_unclipped)
      .def("learn", learn)
      .def("update", update);
}

void bind_deep(py::module_& module) {
  py::register_local_exception<Diverged>(module, "Diverged");
  py::register_local_exception<off_policy::Runaway>(module, "Runaway");
  bind_off_policy(module);

  py::class_<QNetwork>(module, "QNetwork");
  py::class_<PythonQNetwork, QNetwork>(module, "PythonQNetwork")
      .def(py::init<py::handle, const Units&>(), py::keep_alive<1, 3>());
  py::class_<QPerceptron, QNetwork>(module, "QPerceptron")
      .def(py::init(&make_q_perceptron), py::keep_alive<1, 2>(), py::keep_alive<1, 3>(),
           py::keep_alive<1, 4>())
      .def_readonly("adam", &QPerceptron::adam);

  py::class_<QLearner, Learner>(module, "QLearner")
      .def(py::init(&make_q_learner), py::keep_alive<1, 2>(), py::keep_alive<1, 3>(),
           py::keep_alive<1, 4>())
      .def_readwrite("target_age", &QLearner::target_age)
      .def_readwrite("target_is_behind", &QLearner::target_is_behind)
      .def("choose", choose);
  bind_twin_critics(module);
}

const Submodule deep("deep", bind_deep);

}  // namespace
}  // namespace fastrl::deep::dqn
