#include "search/policies/policies.h"

#include <algorithm>
#include <cmath>

#define FASTRL_KERNELS "search/policies/policies_simd.h"
#include "base/each_level.h"

namespace fastrl::search {

Pack::Pack(const Network& network)
    : network(network),
      population(network.architecture, network.bias, FASTRL_DISPATCH(count_lanes)()),
      kernel(FASTRL_DISPATCH(decide)) {
  for (Array<double>* array : {&origin, &sums, &squares}) {
    *array = nn::zeros<double>(network.real_inputs() * population.lanes);
  }
}

void Pack::load(int lane, const double* parameters, const double* first) {
  population.load(lane, parameters);
  for (int64_t i = 0, at = lane; i < network.real_inputs(); ++i, at += population.lanes) {
    origin[at] = first[i];
    sums[at] = squares[at] = 0;
  }
}

void Pack::moments(int lane, int64_t count, double* mean, double* spread) const {
  for (int64_t i = 0, at = lane; i < network.real_inputs(); ++i, at += population.lanes) {
    const double drift = sums[at] / count;
    mean[i] = origin[at] + drift;
    spread[i] = std::max(squares[at] - drift * sums[at], 0.0);
  }
}

}  // namespace fastrl::search
