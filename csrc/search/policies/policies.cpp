#include "search/policies/policies.h"

#include <algorithm>

#define FASTRL_KERNELS "search/policies/policies_simd.h"
#include "base/each_level.h"

namespace fastrl::search {

int64_t Network::size() const {
  int64_t size = 0;
  for (size_t i = 1; i < widths.size(); ++i) size += (widths[i - 1] + bias) * widths[i];
  return size;
}

Pack::Pack(const Network& network) : network(network) {
  FASTRL_DISPATCH(bind_kernel)(*this);
  const auto zeros = [&](int64_t items) {
    Array<double> array(std::max<int64_t>(items * width, 1));
    std::fill(array.begin(), array.end(), 0);
    return array;
  };
  const int64_t real_inputs = network.real_inputs();
  const int64_t widest = *std::max_element(network.widths.begin() + 1, network.widths.end());
  weights = zeros(network.size());
  for (Array<double>* array : {&origin, &sums, &squares}) *array = zeros(real_inputs);
  for (Array<double>* array : {&inputs, &outputs}) *array = zeros(std::max(real_inputs, widest));
}

void Pack::load(int lane, const double* parameters, const double* first) {
  for (int64_t i = 0, size = network.size(); i < size; ++i) {
    weights[i * width + lane] = parameters[i];
  }
  for (int64_t i = 0, at = lane; i < network.real_inputs(); ++i, at += width) {
    origin[at] = first[i];
    sums[at] = squares[at] = 0;
  }
}

void Pack::moments(int lane, int64_t count, double* mean, double* spread) const {
  for (int64_t i = 0, at = lane; i < network.real_inputs(); ++i, at += width) {
    const double drift = sums[at] / count;
    mean[i] = origin[at] + drift;
    spread[i] = std::max(squares[at] - drift * sums[at], 0.0);
  }
}

}  // namespace fastrl::search
