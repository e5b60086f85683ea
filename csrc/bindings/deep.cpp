// fastrl._core.deep. The Python caller has checked every shape, and holds a lock during each call.

#include <pybind11/stl.h>

#include "bindings/envs.h"
#include "deep/q_perceptron.h"

namespace fastrl::deep {
namespace {

using Floats = CleanArray<float>;

// Forwards each call to a TorchDQN, which holds the buffer itself.
class PythonQFunction final : public QFunction {
 public:
  PythonQFunction(py::handle agent, int64_t bytes) : agent_(agent), bytes_(bytes) {}

  void evaluate(const void* entries, float* values) override {
    const CleanArray<uint8_t> copy(bytes_, static_cast<const uint8_t*>(entries));
    const auto result = agent_.attr("_evaluate")(copy).cast<Floats>();
    std::copy_n(result.data(), result.size(), values);
  }

  double update(fastrl_replay&, UpdateRates rates, ValueLimit& limit) override {
    // Python handles Ctrl-C here. The buffer must not run a signal handler while it holds its
    // mutex.
    const UninterruptedScope whole;
    const py::object result = agent_.attr("_update")(rates.learning_rate, rates.beta);
    const auto [loss, values, rewards, discounts, input] =
        result.cast<std::tuple<double, Floats, Floats, Floats, double>>();
    limit.note(values.data(), rewards.data(), discounts.data(), values.size(), input, rates.count);
    return loss;
  }

  void copy_to_target() override { agent_.attr("_copy_to_target")(); }

 private:
  py::handle agent_;  // Not counted as a reference, because the agent owns this object.
  int64_t bytes_;
};

// An option of fastrl/deep/_options.py that is None for no limit.
double limit_of(py::handle option) { return option.is_none() ? INFINITY : option.cast<double>(); }

std::unique_ptr<QPerceptron> make_q_perceptron(Perceptron& network, Perceptron& target,
                                               py::handle options, std::vector<int64_t> counts) {
  UpdateOptions update;
  update.one_hot_counts = std::move(counts);
  update.batch_size = options.attr("batch_size").cast<int64_t>();
  update.huber = options.attr("loss").cast<std::string>() == "huber";
  update.double_q = options.attr("double").cast<bool>();
  update.prioritized = options.attr("prioritized").cast<bool>();
  update.max_gradient_norm = limit_of(options.attr("max_gradient_norm"));
  update.adam_epsilon = options.attr("adam_epsilon").cast<double>();
  return std::make_unique<QPerceptron>(network, target, update);
}

// `observations` is the agent's, of fastrl/deep/_observations.py.
std::unique_ptr<Loop> make_loop(py::handle options, py::handle observations, int64_t actions,
                                bool stacks_frames) {
  const auto count = [&](const char* name) { return options.attr(name).cast<int64_t>(); };
  const auto rate = [&](const char* name) {
    return options.attr(name).attr("_core").cast<Schedule>();
  };
  const auto offsets = observations.attr("offsets").cast<CleanArray<double>>();
  const bool in_bytes = py::dtype(observations.attr("dtype")).itemsize() == 1;
  return std::make_unique<Loop>(LoopOptions{
      actions, to_vector(offsets), in_bytes, stacks_frames, limit_of(options.attr("reward_clip")),
      count("learning_starts"), count("train_every"), count("gradient_steps"),
      count("target_every"), rate("epsilon"), rate("learning_rate"), rate("beta")});
}

// `deliver_ctrl_c` is None unless the environment or the network runs Python code.
void learn(Loop& loop, QFunction& q, fastrl_replay& buffer, Copies& copies, int64_t steps,
           int64_t episodes, py::handle deliver_ctrl_c) {
  const LongCallOn call(!deliver_ctrl_c.is_none());
  loop.learn(q, buffer, copies, {steps, episodes}, [&] {
    check_interrupt();
    if (!deliver_ctrl_c.is_none()) deliver_ctrl_c();
  });
}

void update(Loop& loop, QFunction& q, fastrl_replay& buffer) {
  const LongCallOn call(dynamic_cast<PythonQFunction*>(&q) != nullptr);
  loop.update(q, buffer);
}

int64_t choose(Loop& loop, Floats values, CleanArray<bool> mask, bool greedy) {
  return loop.choose(values.data(), reinterpret_cast<const uint8_t*>(mask.data()), greedy);
}

void bind_deep(py::module_& module) {
  py::register_local_exception<Diverged>(module, "Diverged");
  py::register_local_exception<Runaway>(module, "Runaway");
  py::class_<QFunction>(module, "QFunction");
  py::class_<PythonQFunction, QFunction>(module, "PythonQFunction")
      .def(py::init<py::handle, int64_t>());
  py::class_<QPerceptron, QFunction>(module, "QPerceptron")
      .def(py::init(&make_q_perceptron), py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def_readonly("adam", &QPerceptron::adam);

  py::class_<ValueLimit>(module, "ValueLimit")
      .def_readwrite("scale", &ValueLimit::scale)
      .def_readwrite("overruns", &ValueLimit::overruns);
  py::class_<Loop>(module, "Loop")
      .def(py::init(&make_loop))
      .def_readonly("episodes", &Loop::episodes)
      .def_readwrite("updates", &Loop::updates)
      .def_readwrite("updates_due", &Loop::updates_due)
      .def_readwrite("target_age", &Loop::target_age)
      .def_readwrite("idle_updates", &Loop::idle_updates)
      .def_readwrite("first_unclipped", &Loop::first_unclipped)
      .def_readonly("limit", &Loop::limit)
      .def_readwrite("loss", &Loop::loss)
      .def_property_readonly(
          "random",
          [](py::object self) { return py::array(4, self.cast<Loop&>().random.state, self); })
      .def("learn", learn)
      .def("update", update)
      .def("choose", choose);
}

const Submodule deep("deep", bind_deep);

}  // namespace
}  // namespace fastrl::deep
