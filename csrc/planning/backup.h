// The Bellman backup: out[s] = max over a of reward(s, a) + discount * E[values(next state)].
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/threads.h"
#include "planning/model.h"

namespace fastrl {

template <class Body>
void for_each_state(int64_t states, const Body& body) {
  parallel_for(states, 1 << 15, [&](int64_t begin, int64_t end) {
    for (int64_t state = begin; state < end; ++state) body(state);
  });
}

// The range and the sum of some numbers. The sum is not finite if one of them is not.
struct Extent {
  double low = INFINITY;
  double high = -INFINITY;
  double sum = 0;

  double span() const { return high - low; }
  double middle() const { return low / 2 + high / 2; }
  double magnitude() const { return std::max(high, -low); }

  void merge(const Extent& other) {
    *this = {std::min(low, other.low), std::max(high, other.high), sum + other.sum};
  }
};

// Of a - b, or of `a` if b is null.
Extent extent_of(const double* a, const double* b, int64_t count);

struct Swept {
  Extent values;  // Of the result.
  Extent change;  // Of the result less the input.
};

// Lets successive backups skip the actions that cannot be the best (Hastings' test). An action that
// trailed by some gap stays behind until the values have moved, relative to each other, by as much.
struct Elimination {
  Array<double> safe_until;  // For each pair, the drift up to which it trails. Empty at first.
  double drift = 0;          // The sum of discount * span(change in the input), and of rounding.
};

// `values` may be null, for zeros, and `choices` and `elimination` if they are not wanted. Ties go
// to the first action. Throws a ValueError if the result overflows.
Swept backup(const Model& model, const double* values, double discount, double* out,
             int32_t* choices, Elimination* elimination = nullptr);

// Backs the states up one after another, each from the newest values.
Swept gauss_seidel(const Model& model, double* values, double discount, int32_t* choices);

// out[pair] = reward + discount * E[values], without the reward unless `rewarded`.
void score_pairs(const Model& model, const double* values, double discount, bool rewarded,
                 double* out);

// At discount 1: out[pair] = reward + E[values] - values[state], within error[pair]. It is summed
// from differences of values, so that its error is small wherever those are. The stored rewards
// count as exact.
void advantages(const Model& model, const double* values, double* out, double* error);

// Throws a ValueError that starts with `name` unless all are finite.
void require_finite(const char* name, const double* values, int64_t count);

}  // namespace fastrl
