// fastrl._core.mirror: networks, optimisers and losses on PyTorch's own memory. The Python caller
// has checked the parameters' shapes, and keeps them alive. Batches are checked here.

#include "nn/mirror.h"

#include <pybind11/stl.h>

#include "bindings/envs.h"
#include "deep/on_policy/surrogate.h"
#include "nn/optimiser.h"

namespace fastrl::mirror {
namespace {

using nn::Mirror;
using Floats = CleanArray<float>;
using Batches = std::vector<Floats>;
using Networks = std::vector<Mirror*>;

void require_shape(const char* what, const Floats& array, int64_t rows, int64_t columns) {
  if (array.ndim() == 0 || array.shape(0) != rows || array.size() != rows * columns) {
    fail<ValueError>(what, ": must have ", rows, " rows of ", columns, " numbers");
  }
}

nn::Tensor tensor_of(Floats& values, Floats& gradient) {
  return {values.mutable_data(), gradient.mutable_data(), values.size()};
}

auto make_mirror(std::vector<int64_t> sizes, nn::Activation activation, const nn::Inputs& inputs,
                 std::vector<std::array<Floats, 2>> arrays) {
  std::vector<nn::Tensor> tensors;
  for (auto& [values, gradient] : arrays) tensors.push_back(tensor_of(values, gradient));
  return std::make_unique<Mirror>(nn::Architecture{sizes, activation}, inputs, tensors);
}

auto make_optimiser(std::vector<std::array<Floats, 5>> arrays, double epsilon, double mean_decay,
                    double square_decay, bool corrects_bias) {
  std::vector<nn::Optimiser::State> states;
  for (auto& [values, gradient, mean, mean_square, steps] : arrays) {
    states.push_back({tensor_of(values, gradient), mean.mutable_data(), mean_square.mutable_data(),
                      steps.mutable_data()});
  }
  return nn::Optimiser(states, {epsilon, mean_decay, square_decay, corrects_bias});
}

// Calls work(i, data, rows) for each network and its batch, with the GIL released.
template <class Work>
void each_batch(const Networks& networks, const Batches& batches, const Work& work) {
  double multiply_adds = 0;
  for (size_t i = 0; i < networks.size(); ++i) {
    multiply_adds += double(batches.at(i).shape(0)) * networks[i]->size();
  }
  const py::gil_scoped_release release;
  nn::each_network(networks.size(), multiply_adds,
                   [&](int64_t i) { work(i, batches[i].data(), batches[i].shape(0)); });
}

// Holds the GIL, so that several threads may act with one network.
Floats evaluate(Mirror& network, Floats entries) {
  const int64_t rows = entries.shape(0);
  require_shape("observations", entries, rows, network.entries());
  Floats outputs({rows, network.outputs()});
  network.forward(entries.data(), rows, outputs.mutable_data());
  return outputs;
}

Batches forward(Networks networks, Batches entries) {
  Batches outputs;
  for (size_t i = 0; i < networks.size(); ++i) {
    const int64_t rows = entries.at(i).shape(0);
    require_shape("observations", entries[i], rows, networks[i]->entries());
    outputs.push_back(Floats({rows, networks[i]->outputs()}));
  }
  each_batch(networks, entries, [&](int64_t i, const float* data, int64_t rows) {
    networks[i]->forward(data, rows, outputs[i].mutable_data());
  });
  return outputs;
}

void require_slopes(const Networks& networks, const Batches& slopes) {
  for (size_t i = 0; i < networks.size(); ++i) {
    const int64_t rows = std::min<int64_t>(slopes.at(i).shape(0), networks[i]->rows());
    if (!rows) fail<ValueError>("batch_size: a batch must not be empty");
    require_shape("slopes", slopes[i], rows, networks[i]->outputs());
  }
}

double backward(Networks networks, Batches slopes) {
  require_slopes(networks, slopes);
  std::vector<double> squares(networks.size());
  each_batch(networks, slopes, [&](int64_t i, const float* data, int64_t rows) {
    squares[i] = networks[i]->backward(data, rows);
  });
  return std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
}

Batches backward_to_input(Networks networks, Batches slopes, int64_t count) {
  require_slopes(networks, slopes);
  Batches results;
  for (const Floats& batch : slopes) results.push_back(Floats({int64_t(batch.shape(0)), count}));
  each_batch(networks, slopes, [&](int64_t i, const float* data, int64_t rows) {
    networks[i]->backward_to_input(data, rows, count, results[i].mutable_data());
  });
  return results;
}

void move_towards(Networks targets, Networks networks, float share) {
  constexpr double kRowsOfLikeCost = 8;
  const int64_t count = targets.size();
  nn::each_network(count, kRowsOfLikeCost * count * targets.at(0)->size(),
                   [&](int64_t i) { targets[i]->move_towards(*networks.at(i), share); });
}

// Calls visit(row, distribution, action) for each row of an actor's outputs.
template <class Visit>
void each_distribution(const deep::ActionSpace& space, const Floats& outputs,
                       const Floats& log_deviations, const Floats& actions, Visit visit) {
  const int64_t rows = outputs.shape(0), width = space.outputs();
  require_shape("the actor's outputs", outputs, rows, width);
  require_shape("log_std", log_deviations, space.amounts.size(), 1);
  require_shape("actions", actions, rows, space.size());
  deep::Distribution distribution(space, log_deviations.data());
  std::vector<uint8_t> possible(space.logits());
  for (int64_t r = 0; r < rows; ++r) {
    const float *row = outputs.data() + r * width, *action = actions.data() + r * space.size();
    for (size_t i = 0; i < space.counts.size(); ++i) {
      if (action[i] >= 0 && action[i] < space.counts[i]) continue;
      fail<ValueError>("actions: ", action[i], " is out of range for ", space.counts[i], " values");
    }
    for (size_t j = 0; j < possible.size(); ++j) possible[j] = row[j] != -INFINITY;
    distribution.set(row, possible.data());
    visit(r, distribution, action);
  }
}

Floats log_probabilities(const deep::ActionSpace& space, Floats outputs, Floats log_deviations,
                         Floats actions) {
  Floats results(outputs.shape(0));
  each_distribution(space, outputs, log_deviations, actions,
                    [to = results.mutable_data()](int64_t r, auto& policy, const float* action) {
                      to[r] = policy.log_probability(action);
                    });
  return results;
}

// Returns the slopes at the outputs and at the log deviations, and Surrogate's four means.
py::tuple surrogate(const deep::ActionSpace& space, Floats outputs, Floats log_deviations,
                    Floats actions, Floats old_log_probabilities, Floats advantages, float clip,
                    float bonus) {
  const int64_t rows = outputs.shape(0), width = space.outputs();
  require_shape("log_probs", old_log_probabilities, rows, 1);
  require_shape("advantages", advantages, rows, 1);
  Floats slopes({rows, width}), deviation_slopes(log_deviations.size());
  float *to = slopes.mutable_data(), *sums = deviation_slopes.mutable_data();
  std::fill_n(sums, deviation_slopes.size(), 0.0f);
  deep::Surrogate total{clip, bonus, 1.0f / rows};
  each_distribution(space, outputs, log_deviations, actions,
                    [&](int64_t r, auto& policy, const float* action) {
                      total.add(policy, action, old_log_probabilities.data()[r],
                                advantages.data()[r], to + r * width, sums);
                    });
  return py::make_tuple(slopes, deviation_slopes,
                        py::make_tuple(total.loss, total.entropy, total.kl, total.clipped));
}

// Whether some dicts and lists hold just these objects, end to end. An Ellipsis matches any.
bool hold(py::list containers, py::list values) {
  py::ssize_t next = 0;
  const auto matches = [&](PyObject* value) {
    if (next == PyList_GET_SIZE(values.ptr())) return false;
    PyObject* expected = PyList_GET_ITEM(values.ptr(), next++);
    return expected == value || expected == Py_Ellipsis;
  };
  for (const py::handle container : containers) {
    if (PyDict_Check(container.ptr())) {
      PyObject* value;
      for (py::ssize_t at = 0; PyDict_Next(container.ptr(), &at, nullptr, &value);) {
        if (!matches(value)) return false;
      }
    } else {
      for (const py::handle value : container.cast<py::list>()) {
        if (!matches(value.ptr())) return false;
      }
    }
  }
  return next == PyList_GET_SIZE(values.ptr());
}

void bind_mirror(py::module_& module) {
  py::enum_<nn::Activation>(module, "Activation")
      .value("relu", nn::Activation::kRelu)
      .value("tanh", nn::Activation::kTanh)
      .value("elu", nn::Activation::kElu)
      .value("leaky_relu", nn::Activation::kLeakyRelu);
  py::class_<Mirror>(module, "Mirror")
      .def(py::init(&make_mirror), py::keep_alive<1, 5>())
      .def("evaluate", evaluate);
  py::class_<nn::Optimiser>(module, "Optimiser")
      .def(py::init(&make_optimiser), py::keep_alive<1, 2>())
      .def("step", &nn::Optimiser::step);

  module.def("forward", forward);
  module.def("backward", backward);
  module.def("backward_to_input", backward_to_input);
  module.def("move_towards", move_towards);
  module.def("log_probabilities", log_probabilities);
  module.def("surrogate", surrogate);
  module.def("hold", hold);
}

const Submodule mirror("mirror", bind_mirror);

}  // namespace
}  // namespace fastrl::mirror
