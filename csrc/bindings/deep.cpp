// fastrl._core.deep. The Python caller has checked every shape, and holds a lock during each call.

#include <pybind11/stl.h>

#include "bindings/envs.h"
#include "deep/q_perceptron.h"

namespace fastrl::deep {
namespace {

using Floats = CleanArray<float>;

Floats get_parameters(const Perceptron& network) {
  Floats parameters(network.count_parameters());
  network.export_to(parameters.mutable_data());
  return parameters;
}

void set_parameters(Perceptron& network, Floats parameters) {
  if (parameters.size() != network.count_parameters()) {
    fail<ValueError>("the network has ", network.count_parameters(), " parameters, not ",
                     parameters.size());
  }
  network.import_from(parameters.data());
}

void set_rows(const Panels& panels, const float* rows, int64_t columns) {
  for (int64_t r = 0; r < panels.rows; ++r) panels.set_row(r, rows + r * columns, columns);
}

// Maps (rows, inputs) to (rows, outputs), in pieces whose activations stay in the cache.
Floats forward(const Perceptron& network, Floats x) {
  constexpr int64_t kPiece = 256;
  const int64_t rows = x.shape(0), inputs = x.shape(1), outputs = network.sizes().back();
  Floats y({rows, outputs});
  const float* from = x.data();
  float* to = y.mutable_data();

  std::optional<LongCall> call;
  if (double(rows) * network.packed().size() > 1 << 20) call.emplace();
  std::optional<Activations> values;
  for (int64_t first = 0; first < rows; first += kPiece) {
    const int64_t count = std::min(kPiece, rows - first);
    if (!values || count < kPiece) values.emplace(network.sizes(), count);
    set_rows(values->input(), from + first * inputs, inputs);
    network.forward(*values);
    for (int64_t r = 0; r < count; ++r) {
      for (int64_t output = 0; output < outputs; ++output) *to++ = values->output().at(r, output);
    }
    check_interrupt();
  }
  call.reset();
  return y;
}

Perceptron gradient(const Perceptron& network, Floats x, Floats output_slopes) {
  const LongCall call;
  const Activations values(network.sizes(), x.shape(0)), slopes(network.sizes(), x.shape(0));
  set_rows(values.input(), x.data(), x.shape(1));
  set_rows(slopes.output(), output_slopes.data(), output_slopes.shape(1));
  Perceptron result(network.sizes());
  network.forward(values);
  network.backward(values, slopes, result);
  return result;
}

// Forwards each call to a TorchDQN, which holds the buffer and the limit itself.
class PythonQFunction final : public QFunction {
 public:
  PythonQFunction(py::handle agent, int64_t bytes) : agent_(agent), bytes_(bytes) {}

  void evaluate(const void* entries, float* values) override {
    const CleanArray<uint8_t> copy(bytes_, static_cast<const uint8_t*>(entries));
    const auto result = agent_.attr("_evaluate")(copy).cast<Floats>();
    std::copy_n(result.data(), result.size(), values);
  }

  double update(fastrl_replay&, UpdateRates rates, ValueLimit&) override {
    // Python handles Ctrl-C here. The buffer must not run a signal handler while it holds its
    // mutex.
    const UninterruptedScope whole;
    return agent_.attr("_update")(rates.learning_rate, rates.beta).cast<double>();
  }

  void copy_to_target() override { agent_.attr("_copy_to_target")(); }

 private:
  py::handle agent_;  // Not counted as a reference, because the agent owns this object.
  int64_t bytes_;
};

// Releases the GIL unless `q` or the environment needs it.
template <class Call>
void long_call(const QFunction& q, bool needs_host, Call call) {
  if (needs_host || dynamic_cast<const PythonQFunction*>(&q)) {
    const InterruptScope interrupts(poll_holding_the_gil);
    call();
  } else {
    const LongCall released;
    call();
  }
}

void learn(Loop& loop, QFunction& q, fastrl_replay& buffer, Copies& copies, int64_t steps,
           int64_t episodes, py::handle deliver_ctrl_c) {
  const auto pause = [&] {
    check_interrupt();
    if (!deliver_ctrl_c.is_none()) deliver_ctrl_c();
  };
  long_call(q, copies.environment().needs_host || !deliver_ctrl_c.is_none(),
            [&] { loop.learn(q, buffer, copies, {steps, episodes}, pause); });
}

void note(ValueLimit& limit, Floats values, Floats rewards, Floats discounts, double largest_input,
          int64_t count) {
  limit.note({values.size(), values.data(), rewards.data(), discounts.data(), largest_input},
             count);
}

void update(Loop& loop, QFunction& q, fastrl_replay& buffer) {
  long_call(q, false, [&] { loop.update(q, buffer); });
}

int64_t choose(Loop& loop, Floats values, CleanArray<bool> mask, bool greedy) {
  return loop.choose(values.data(), reinterpret_cast<const uint8_t*>(mask.data()), greedy);
}

void bind_deep(py::module_& module) {
  py::register_local_exception<Diverged>(module, "Diverged");
  py::register_local_exception<Runaway>(module, "Runaway");
  py::class_<Perceptron>(module, "Perceptron")
      .def(py::init<std::vector<int64_t>>())
      .def_property("parameters", get_parameters, set_parameters)
      .def("forward", forward)
      .def("gradient", gradient);

  py::class_<QFunction>(module, "QFunction");
  py::class_<PythonQFunction, QFunction>(module, "PythonQFunction")
      .def(py::init<py::handle, int64_t>());
  py::class_<UpdateOptions>(module, "UpdateOptions")
      .def(py::init<std::vector<int64_t>, int64_t, bool, bool, bool, double, double>());
  py::class_<QPerceptron, QFunction>(module, "QPerceptron")
      .def(py::init<Perceptron&, Perceptron&, UpdateOptions>(), py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>())
      .def_property_readonly("mean", [](QPerceptron& q) { return &q.adam.mean; })
      .def_property_readonly("mean_square", [](QPerceptron& q) { return &q.adam.mean_square; });

  py::class_<ValueLimit>(module, "ValueLimit")
      .def_readwrite("scale", &ValueLimit::scale)
      .def_readwrite("overruns", &ValueLimit::overruns)
      .def("note", note);
  py::class_<LoopOptions>(module, "LoopOptions")
      .def(py::init<int64_t, std::vector<double>, bool, bool, double, int64_t, int64_t, int64_t,
                    int64_t, Schedule, Schedule, Schedule>());
  py::class_<Loop>(module, "Loop")
      .def(py::init<LoopOptions>())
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
