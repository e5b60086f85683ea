// fastrl._core.nn. The Python caller has checked every shape, and holds a lock during each call.

#include <pybind11/stl.h>

#include "bindings/envs.h"
#include "nn/adam.h"
#include "nn/inputs.h"

namespace fastrl::nn {
namespace {

using Floats = CleanArray<float>;

Architecture make_architecture(std::vector<int64_t> sizes, int activation, int64_t free,
                               bool layer_norm, Convolutions convolutions) {
  return {std::move(sizes), Activation(activation), free, layer_norm, std::move(convolutions)};
}

Convolutions make_convolutions(int64_t height, int64_t width, int64_t channels, bool channels_first,
                               std::vector<std::array<int64_t, 4>> layers) {
  Convolutions convolutions{{height, width, channels}, channels_first};
  for (const auto [filters, size, stride, padding] : layers) {
    convolutions.layers.push_back({filters, size, stride, padding});
  }
  return convolutions;
}

Floats get_parameters(const Perceptron& network) {
  Floats parameters(network.count_parameters());
  network.get_parameters(parameters.mutable_data());
  return parameters;
}

void set_parameters(Perceptron& network, Floats parameters) {
  if (parameters.size() != network.count_parameters()) {
    fail<ValueError>("the network has ", network.count_parameters(), " parameters, not ",
                     parameters.size());
  }
  network.set_parameters(parameters.data());
}

// Maps (rows, entries) to (rows, outputs), in pieces whose activations stay in the cache. If no
// Inputs are `given`, the entries are the network's input as they are.
template <class T>
Floats forward(const Perceptron& network, CleanArray<T> x, py::handle given) {
  // pybind11 takes microseconds to match None to a pointer.
  const Inputs* inputs = given.is_none() ? nullptr : given.cast<const Inputs*>();
  constexpr int64_t kPiece = 256;
  const auto& sizes = network.architecture.sizes;
  const int64_t rows = x.shape(0), entries = x.shape(1), outputs = sizes.back();
  Floats y({rows, outputs});
  const T* from = x.data();
  float* to = y.mutable_data();

  std::optional<LongCall> call;
  if (rows * network.multiply_adds() > 1 << 20) call.emplace();
  Activations values(network.architecture, std::min(rows, kPiece), inputs && inputs->sparse());
  for (int64_t first = 0; first < rows; first += kPiece) {
    const int64_t count = std::min(kPiece, rows - first);
    for (int64_t r = 0; r < count; ++r, from += entries) {
      inputs ? inputs->write(from, values, r) : values.set_input(r, from);
    }
    network.forward(values, 0, count);
    to = std::copy_n(values.output(0), count * outputs, to);
    check_interrupt();
  }
  call.reset();
  return y;
}

// Writes the gradient with respect to the parameters, to the inputs, or both.
void backward(const Perceptron& network, Floats x, Floats output_slopes, Perceptron* gradient,
              std::optional<Floats> input_slopes) {
  const int64_t rows = x.shape(0), entries = x.shape(1);
  const LongCall call;
  Activations values(network.architecture, rows), slopes(network.architecture, rows);
  std::copy_n(output_slopes.data(), output_slopes.size(), slopes.output(0));
  for (int64_t r = 0; r < rows; ++r) values.set_input(r, x.data() + r * entries);
  network.forward(values, 0, rows);
  network.backward(values, slopes, 0, rows);
  if (gradient) gradient->set_gradient(values, slopes, rows);
  if (input_slopes) network.backward_to_input(slopes, 0, rows, 0, input_slopes->mutable_data());
}

void bind_nn(py::module_& module) {
  py::class_<Moments> moments(module, "Moments");
  moments.def_readwrite("count", &Moments::count);
  def_view<double>(moments, "mean", &Moments::mean);
  def_view<double>(moments, "spread", &Moments::spread);

  py::class_<Inputs> inputs(module, "Inputs");
  inputs.def(py::init<std::vector<int64_t>>())
      .def(py::init<std::vector<int64_t>, Convolutions>())
      .def_readonly("counts", &Inputs::counts)
      .def_readwrite("limit", &Inputs::limit)
      .def_readonly("moments", &Inputs::moments)
      .def_property_readonly("width", &Inputs::width)
      .def("standardise", &Inputs::standardise);
  def_view<double>(inputs, "centre", &Inputs::centre);
  def_view<double>(inputs, "scale", &Inputs::scale);

  py::class_<Convolutions>(module, "Convolutions")
      .def(py::init())
      .def(py::init(&make_convolutions));
  py::class_<Architecture>(module, "Architecture").def(py::init(&make_architecture));
  py::class_<Perceptron>(module, "Perceptron")
      .def(py::init<Architecture>())
      .def_property("parameters", get_parameters, set_parameters)
      .def("forward", forward<float>)
      .def("forward", forward<double>)
      .def("forward", forward<uint8_t>)
      .def("backward", backward)
      .def("move_towards", &Perceptron::move_towards);

  py::class_<Adam>(module, "Adam")
      .def_readonly("mean", &Adam::mean)
      .def_readonly("mean_square", &Adam::mean_square);
}

const Submodule nn("nn", bind_nn);

}  // namespace
}  // namespace fastrl::nn
