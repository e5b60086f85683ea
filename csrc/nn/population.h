// Many small tanh networks of one architecture, each in one lane of a vector.
//
// They are float64, because their callers' inputs and weights may be in any units.
#pragma once

#include "nn/perceptron.h"

namespace fastrl::nn {

inline int64_t count_parameters(const Architecture& architecture, bool bias) {
  const auto& sizes = architecture.sizes;
  int64_t count = 0;
  for (int l = 0; l < architecture.layers(); ++l) count += (sizes[l] + bias) * sizes[l + 1];
  return count;
}

// Every array is (items, lanes), so that an item is one vector. No lane's result depends on
// another's. population_simd.h has the forward pass.
struct Population {
  Population(const Architecture& architecture, bool bias, int lanes)
      : architecture(architecture), bias(bias), lanes(lanes) {
    const int64_t widest = *std::max_element(architecture.sizes.begin(), architecture.sizes.end());
    weights = zeros<double>(count_parameters(architecture, bias) * lanes);
    values = zeros<double>(widest * lanes), scratch = zeros<double>(widest * lanes);
  }

  // Gives a lane its parameters, in the order of Perceptron::get_parameters.
  void load(int lane, const double* parameters) {
    for (int64_t at = lane; at < int64_t(weights.size()); at += lanes) weights[at] = *parameters++;
  }

  const Architecture& architecture;
  const bool bias;
  const int lanes;
  Array<double> weights, values, scratch;
};

}  // namespace fastrl::nn
