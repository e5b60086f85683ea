// fastrl._core.borrowed: networks, optimisers and losses on PyTorch's own memory. The Python caller
// has checked the parameters' shapes, and keeps them alive. Batches are checked here.

#include "nn/borrowed.h"

#include <numeric>

#include "bindings/borrowed.h"
#include "nn/optimiser.h"

namespace fastrl::borrowed {
namespace {

using nn::Borrowed;
using Batches = std::vector<Floats>;
using Networks = std::vector<Borrowed*>;

// `targets` may be empty.
auto make_borrowed(const nn::Inputs& inputs, Batches values, Batches gradients, Batches targets,
                   int hidden, nn::Activation activation, int64_t actions) {
  std::vector<nn::Tensor> tensors;
  for (size_t i = 0; i < values.size(); ++i) {
    tensors.push_back({values[i].mutable_data(), gradients[i].mutable_data(),
                       targets.empty() ? nullptr : targets[i].mutable_data(), values[i].size()});
  }
  return std::make_unique<Borrowed>(inputs, tensors, hidden, activation, actions);
}

auto make_optimiser(std::vector<std::array<Floats, 5>> arrays, double epsilon, double mean_decay,
                    double square_decay, bool corrects_bias) {
  std::vector<nn::Optimiser::State> states;
  for (auto& [values, gradient, mean, mean_square, steps] : arrays) {
    states.push_back({values.mutable_data(), gradient.mutable_data(), mean.mutable_data(),
                      mean_square.mutable_data(), steps.mutable_data(), values.size()});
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
Floats evaluate(Borrowed& network, Floats entries) {
  const int64_t rows = entries.shape(0);
  require_shape("observations", entries, rows, network.entries());
  Floats outputs({rows, network.outputs()});
  constexpr int64_t kMostRows = 2048;  // The network keeps the activations of its largest pass.
  for (int64_t first = 0; first < rows; first += kMostRows) {
    network.forward(entries.data(first), std::min(kMostRows, rows - first), /*by_target=*/false,
                    outputs.mutable_data(first));
  }
  return outputs;
}

Batches forward(Networks networks, Batches entries, bool by_target) {
  Batches outputs;
  for (size_t i = 0; i < networks.size(); ++i) {
    const int64_t rows = entries.at(i).shape(0);
    require_shape("observations", entries[i], rows, networks[i]->entries());
    outputs.push_back(Floats({rows, networks[i]->outputs()}));
  }
  each_batch(networks, entries, [&](int64_t i, const float* data, int64_t rows) {
    networks[i]->forward(data, rows, by_target, outputs[i].mutable_data());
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

Batches backward_to_actions(Networks networks, Batches slopes) {
  require_slopes(networks, slopes);
  Batches results;
  for (size_t i = 0; i < networks.size(); ++i) {
    results.push_back(Floats({int64_t(slopes[i].shape(0)), networks[i]->actions()}));
  }
  each_batch(networks, slopes, [&](int64_t i, const float* data, int64_t rows) {
    networks[i]->backward_to_actions(data, rows, results[i].mutable_data());
  });
  return results;
}

void move_targets(Networks networks, float share) {
  parallel_for(networks.size(), 1, [&](int64_t i, int64_t) { networks[i]->move_target(share); });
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
      if (!PyDict_GET_SIZE(container.ptr())) continue;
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

void bind_borrowed(py::module_& module) {
  py::enum_<nn::Activation>(module, "Activation")
      .value("relu", nn::Activation::kRelu)
      .value("tanh", nn::Activation::kPreciseTanh)
      .value("elu", nn::Activation::kElu)
      .value("leaky_relu", nn::Activation::kLeakyRelu);
  py::class_<Borrowed>(module, "Borrowed")
      .def(py::init(&make_borrowed), py::keep_alive<1, 3>(), py::keep_alive<1, 4>(),
           py::keep_alive<1, 5>())
      .def("evaluate", evaluate);
  py::class_<nn::Optimiser>(module, "Optimiser")
      .def(py::init(&make_optimiser), py::keep_alive<1, 2>())
      .def("step", &nn::Optimiser::step);

  module.def("forward", forward);
  module.def("backward", backward);
  module.def("backward_to_actions", backward_to_actions);
  module.def("move_targets", move_targets);
  module.def("hold", hold);
  bind_losses(module);
}

const Submodule borrowed("borrowed", bind_borrowed);

}  // namespace
}  // namespace fastrl::borrowed
