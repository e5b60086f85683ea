// The Bellman backup: out[s] = max over a of reward(s, a) + discount * E[values(next state)].
//
// Every array is contiguous. `values`, `out` and `choices` have one item for each state, unless a
// comment says one for each pair. Pairs and choices are numbered as model.h says.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/threads.h"
#include "planning/followed_policy.h"
#include "planning/model.h"

namespace fastrl {

template <class Body>
void for_each_state(int64_t states, const Body& body) {
  parallel_for(states, 1 << 15, [&](int64_t begin, int64_t end) {
    for (int64_t state = begin; state < end; ++state) body(state);
  });
}

// Writes the action that each state's choice stands for.
inline void write_actions(const Pairs& pairs, const int32_t* choices, int64_t* actions) {
  if (!pairs.action.size()) return void(std::copy_n(choices, pairs.states, actions));
  for (int64_t s = 0; s < pairs.states; ++s) actions[s] = pairs.action_of(s, choices[s]);
}

// An absolute amount or a fraction of some size, whichever is larger.
struct Tolerance {
  double absolute = 0;
  double relative = 0;

  double at(double size) const { return std::max(absolute, relative * size); }
};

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

// The extent of a[i] - b[i] for i < count, or of a[i] if b is null.
Extent extent_of(const double* a, const double* b, int64_t count);

struct SweepSummary {
  Extent values;  // Of the new values.
  Extent change;  // Of the new values minus the old ones.
};

// Lets successive backups skip the actions that cannot be the best (Hastings' test). An action that
// trailed by some gap stays behind until the values have moved, relative to each other, by as much.
struct ActionElimination {
  // Whether the model has enough actions, with long enough rows, to pay for the bookkeeping.
  static bool suits(const Model& model);

  // Call before each backup, with its input and a bound on the rounding of the one before.
  void track(const Model& model, const double* values, double discount, double rounding);

  Array<double> safe_until;  // For each pair, the drift up to which it trails. Empty at first.
  Array<double> last_input;
  const FollowedPolicy* followed = nullptr;  // If any. Its rows are together, so quicker to read.
  double drift = 0;  // The sum of discount * span(change in the input), and of rounding.
};

// Backs every state up from `values` into `out`, and writes the best choice of each. Null `values`
// stand for zeros; `choices` and `elimination` are null if they are not wanted. Ties go to the
// first action. Throws a ValueError if the result overflows.
SweepSummary backup(const Model& model, const double* values, double discount, double* out,
                    int32_t* choices, ActionElimination* elimination = nullptr);

// As `backup` on a stored model, with temperature * log(sum of exp(Q / temperature)) in place of
// the largest Q-value. Also writes the softmax of the Q-values to `probabilities`, one for each
// pair.
SweepSummary soft_backup(const Model& model, const double* values, double discount,
                         double temperature, double* out, int32_t* choices, double* probabilities);

// Backs the states up in place, one after another, each from the newest values.
SweepSummary gauss_seidel(const Model& model, double* values, double discount, int32_t* choices,
                          bool last_first = false);

// For each pair, out[pair] = reward + discount * E[values], without the reward unless `rewarded`.
void score_pairs(const Model& model, const double* values, double discount, bool rewarded,
                 double* out);

// For each pair of a stored model, out[pair] = reward + E[values] - values[state], to within
// error[pair]. It is summed from differences of values, so its error is small wherever those are.
// The stored rewards count as exact.
void advantages(const Model& model, const double* values, double* out, double* error);

// Throws a ValueError that starts with `name` unless all are finite.
void require_finite(const char* name, const double* values, int64_t count);

}  // namespace fastrl
