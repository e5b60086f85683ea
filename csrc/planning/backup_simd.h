// The reductions that follow the rows' products: over actions, and over states.

#include "base/exponential_simd.h"

using Doubles = Vec<double>;
inline constexpr int kDoubles = kLanes<double>;

inline Extent block_extent(const double* a, const double* b, int64_t count) {
  Doubles low = splat<double>(INFINITY), high = -low, sum{};
  int64_t i = 0;
  for (; i + kDoubles <= count; i += kDoubles) {
    const Doubles x = b ? load(a + i) - load(b + i) : load(a + i);
    low = min(low, x);
    high = max(high, x);
    sum += x;
  }
  Extent extent{fold<Fold::kMin>(low), fold<Fold::kMax>(high), fold<Fold::kSum>(sum)};
  for (; i < count; ++i) {
    const double x = b ? a[i] - b[i] : a[i];
    extent = {min(extent.low, x), max(extent.high, x), extent.sum + x};
  }
  return extent;
}

// The largest of `count` items, which must fill a vector. The last vector overlaps the one before.
inline double largest_of_many(const double* q, int64_t count) {
  Doubles best = load(q + count - kDoubles), other = best;
  int64_t i = 0;
  for (; i + 2 * kDoubles < count; i += 2 * kDoubles) {
    best = max(best, load(q + i));
    other = max(other, load(q + i + kDoubles));
  }
  if (i + kDoubles < count) best = max(best, load(q + i));
  return fold<Fold::kMax>(max(best, other));
}

inline int32_t position_among_many(const double* q, int64_t count, double wanted) {
  int64_t i = 0;
  while (i + kDoubles < count && !any(load(q + i) == wanted)) i += kDoubles;
  while (i + 1 < count && q[i] != wanted) ++i;
  return i;
}

// Free of branches on the data, which no predictor could guess.
template <bool kChoosing>
inline double largest_of_few(const double* q, int64_t count, int32_t* choice) {
  double best = q[0];
  int32_t position = 0;
  for (int32_t i = 1; i < count; ++i) {
    position += (i - position) & -int32_t(q[i] > best);
    best = max(q[i], best);
  }
  if (kChoosing) *choice = position;
  return best;
}

template <bool kChoosing, int Actions>
void maximise_each(const Pairs& pairs, int64_t begin, int64_t end, const double* q, double* out,
                   int32_t* choices) {
  for (int64_t state = begin; state < end; ++state) {
    const int64_t count = Actions ? Actions : pairs.end(state) - pairs.begin(state);
    if (count < (kChoosing ? 24 : 8)) {
      out[state] = largest_of_few<kChoosing>(q, count, kChoosing ? choices + state : nullptr);
    } else {
      out[state] = largest_of_many(q, count);
      if (kChoosing) choices[state] = position_among_many(q, count, out[state]);
    }
    q += count;
  }
}

// Writes each state's best Q-value, and its choice if kChoosing, for the states from `begin` to
// `end`. `q` starts at the first pair of `begin`, while `out` and `choices` start at state 0.
template <bool kChoosing>
void maximise(const Pairs& pairs, int64_t begin, int64_t end, const double* q, double* out,
              int32_t* choices) {
  const int64_t actions = pairs.first.size() ? 0 : pairs.actions;
  if (actions == 2) return maximise_each<kChoosing, 2>(pairs, begin, end, q, out, choices);
  if (actions == 4) return maximise_each<kChoosing, 4>(pairs, begin, end, q, out, choices);
  maximise_each<kChoosing, 0>(pairs, begin, end, q, out, choices);
}

// exp(x) for x up to 0. What would be subnormal is 0.
inline Doubles exponential(Doubles x) {
  constexpr double kLeast = -708;
  const auto [power, excess] = split_exponential(max(x, splat(kLeast)));
  return x < kLeast ? Doubles{} : power * (1 + excess);
}

// Goes on from `maximise`. Turns the Q-values `q`, one for each pair of the model, into their
// softmax, and each state's best in `out` into its soft maximum.
inline void soften(const Pairs& pairs, int64_t begin, int64_t end, double temperature,
                   const int32_t* choices, double* q, double* out) {
  // The best action's term of 1 is kept out of the sum, where it would round the others away.
  for (int64_t state = begin; state < end; ++state) {
    const double best = out[state];
    for (int64_t pair = pairs.begin(state), last = pairs.end(state); pair < last; ++pair) {
      q[pair] -= best;
    }
    q[pairs.begin(state) + choices[state]] = -INFINITY;
  }
  int64_t i = pairs.begin(begin);
  const int64_t last = pairs.begin(end);
  for (; i + kDoubles <= last; i += kDoubles) store(q + i, exponential(load(q + i) / temperature));
  const Doubles tail = exponential(load_first(q + i, last - i, 0.0) / temperature);
  for (int lane = 0; i + lane < last; ++lane) q[i + lane] = tail[lane];

  for (int64_t state = begin; state < end; ++state) {
    double *terms = q + pairs.begin(state), *terms_end = q + pairs.end(state);
    const double others = std::accumulate(terms, terms_end, 0.0), share = 1 / (1 + others);
    out[state] += temperature * std::log1p(others);
    terms[choices[state]] = 1;
    for (; terms < terms_end; ++terms) *terms *= share;
  }
}
