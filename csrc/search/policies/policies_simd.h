// From observations, through a Population, to actions.

#include "nn/population_simd.h"

using namespace search;

using Doubles = Vec<double>;
using Words = Vec<int64_t>;
using EachLane = std::make_index_sequence<kWidth>;

inline int count_lanes() { return kWidth; }

// Gathers a column of a (count, stride) array into a vector. Lanes past the last row repeat it.
template <class T>
struct LaneRows {
  LaneRows(const T* first, int count, int64_t stride) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kWidth; ++lane) rows[lane] = first + min(lane, count - 1) * stride;
  }

  template <class To, size_t... Lanes>
  Vec<To> column(int64_t item, std::index_sequence<Lanes...>) const {
    return Vec<To>{To(rows[Lanes][item])...};
  }

  const T* rows[kWidth];
};

inline void read_observations(Pack& pack, Whitening whitening, const Rows& rows) {
  const int64_t size = pack.network.architecture.sizes[0];
  const LaneRows observations(static_cast<const double*>(rows.observation), rows.count, size);
  const double* origin = pack.origin.data();
  double *sums = pack.sums.data(), *squares = pack.squares.data();
  double* inputs = pack.population.values.data();
  for (int64_t i = 0, at = 0; i < size; ++i, at += kWidth) {
    const Doubles x = observations.column<double>(i, EachLane());
    const Doubles offset = x - load(origin + at);
    store(sums + at, load(sums + at) + offset);
    store(squares + at, mul_add(offset, offset, load(squares + at)));
    store(inputs + at, (x - whitening.mean[i]) * whitening.scale[i]);
  }
}

// The first of the best allowed actions, or -1 if a score is not finite.
inline void choose(const double* scores, int64_t actions, const Rows& rows) {
  Doubles best = splat(-HUGE_VAL), zero{};  // `zero` becomes NaN if any score is not finite.
  Words chosen{};
  for (int64_t a = 0; a < actions; ++a) {
    const Doubles score = load(scores + a * kWidth);
    Words better = score > best;
    if (rows.mask) {
      better &= LaneRows(rows.mask, rows.count, actions).column<int64_t>(a, EachLane()) != 0;
    }
    zero += score - score;
    best = better ? score : best;
    chosen = better ? splat(a) : chosen;
  }
  chosen |= zero != 0;
  auto* slots = static_cast<int64_t*>(rows.action);
  if (rows.count == kWidth) return store(slots, chosen);
  for (int lane = 0; lane < rows.count; ++lane) slots[lane] = chosen[lane];
}

inline void scale_and_clip(const double* outputs, const Network& network, const Rows& rows) {
  const int64_t size = network.axes.size();
  for (int64_t i = 0; i < size; ++i) {
    const auto [centre, unit, low, high] = network.axes[i];
    const Doubles scaled = centre + unit * load(outputs + i * kWidth);
    const Doubles action = min(splat(high), max(splat(low), scaled));
    for (int lane = 0; lane < rows.count; ++lane) {
      static_cast<double*>(rows.action)[lane * size + i] = action[lane];
    }
  }
}

inline void decide(Pack& pack, Whitening whitening, const Rows& rows) {
  const Network& network = pack.network;
  if (network.offsets.empty()) read_observations(pack, whitening, rows);
  const auto* categories = static_cast<const int64_t*>(rows.observation);
  const double* outputs = forward(pack.population, network.offsets, categories, rows.count);
  if (network.axes.empty()) return choose(outputs, network.architecture.sizes.back(), rows);
  scale_and_clip(outputs, network, rows);
}
