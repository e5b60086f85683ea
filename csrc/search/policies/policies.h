// Deterministic policies of one architecture, side by side, each in one lane of a vector.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/memory.h"

namespace fastrl::search {

inline constexpr auto kExpSeries = [] {
  std::array<double, 14> terms{1};
  for (size_t k = 1; k < terms.size(); ++k) terms[k] = terms[k - 1] / k;
  return terms;
}();

// Affine layers with tanh between them. A policy's parameters are, layer by layer, the weights
// (outputs, inputs) and then any biases.
struct Network {
  std::vector<int64_t> widths;  // The inputs, each hidden layer, and the outputs.
  bool bias;
  std::vector<int64_t> offsets;  // Where each discrete entry's one-hot inputs start. Else empty.
  // A vector action is centre + unit * outputs, from low to high. All are empty for a discrete one.
  std::vector<double> centre, unit, low, high;

  int64_t size() const;
  int64_t readings() const { return offsets.empty() ? widths.front() : 0; }  // Real-valued inputs.
};

// A network sees (observation - mean) * scale. Each has `readings()` entries.
struct Whitening {
  const double* mean;
  const double* scale;
};

// Rows of a Copies's arrays, from the first lane of a Pack on.
struct Rows {
  const void* observation;
  const uint8_t* mask;  // Null if every action is allowed.
  void* action;
  int count;
};

// Every array holds a vector of `width` lanes per item. No lane's result depends on another's.
struct Pack {
  explicit Pack(const Network& network);

  // Puts a policy into a lane, whose sums start again about `first`, its first observation.
  void load(int lane, const double* parameters, const double* first);

  // Of the `count` observations that a lane has acted on: their mean and summed squared deviations.
  void moments(int lane, int64_t count, double* mean, double* spread) const;

  // Writes an action for each row.
  void decide(Whitening whitening, const Rows& rows) { kernel(*this, whitening, rows); }

  const Network& network;
  int width;
  void (*kernel)(Pack&, Whitening, const Rows&);
  Array<double> weights, origin, sums, squares, inputs, outputs;
};

}  // namespace fastrl::search
