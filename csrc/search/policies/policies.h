// Deterministic policies of one architecture, side by side, each in one lane of a vector.
#pragma once

#include <array>

#include "nn/population.h"

namespace fastrl::search {

// A network, and how it meets an environment.
struct Network {
  nn::Architecture architecture;
  bool bias;
  // The first one-hot input of each entry of a discrete observation. Empty for a real-valued one.
  std::vector<int64_t> offsets;
  // The centre, unit, low and high of each axis of a vector action, in the action's units. The
  // action is clip(centre + unit * output, low, high). Empty if actions are discrete.
  std::vector<std::array<double, 4>> axes;

  int64_t size() const { return nn::count_parameters(architecture, bias); }
  int64_t real_inputs() const { return offsets.empty() ? architecture.sizes.front() : 0; }
};

// A network sees (observation - mean) * scale. Each has `real_inputs()` entries.
struct Whitening {
  const double* mean;
  const double* scale;
};

// The environment copies that a Pack acts in, one for each of its first `count` lanes.
struct Rows {
  const void* observation;  // (count, entries): int64 if discrete, and otherwise double.
  const uint8_t* mask;      // (count, actions), or null if every action is allowed.
  void* action;  // Written: (count,) int64 if discrete, and otherwise (count, outputs) double.
  int count;
};

// As many policies as a vector has lanes, and the sums of their observations.
struct Pack {
  explicit Pack(const Network& network);

  // Puts a policy, (size,), into a lane. The lane's sums of observations start again, and are
  // measured from `first`, (real_inputs,), so that a large offset costs them no digits.
  void load(int lane, const double* parameters, const double* first);

  // Writes the mean and the summed squared deviations, each (real_inputs,), of the `count`
  // observations that a lane has acted on.
  void moments(int lane, int64_t count, double* mean, double* spread) const;

  // Writes an action for each row. A discrete one is -1 if the policy's outputs are not finite.
  void decide(Whitening whitening, const Rows& rows) { kernel(*this, whitening, rows); }

  const Network& network;
  nn::Population population;
  void (*kernel)(Pack&, Whitening, const Rows&);
  Array<double> origin, sums, squares;  // (real_inputs, lanes)
};

}  // namespace fastrl::search
