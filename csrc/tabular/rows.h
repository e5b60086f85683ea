// The maximum of a row of action values. Each step waits for it, so what counts is latency: vectors
// of two lanes reach it sooner than wider ones, which must be folded across their halves.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace fastrl::tabular {

using Two = double __attribute__((vector_size(16)));

inline Two load_two(const double* from) {
  Two two;
  std::memcpy(&two, from, sizeof two);
  return two;
}

inline Two larger(Two a, Two b) { return a > b ? a : b; }

// A bit for each lane of `values` that is not below `best`. A NaN sets its bit too.
inline uint64_t not_below(Two values, Two best) {
#if defined(__SSE2__)
  return _mm_movemask_pd(_mm_cmpnlt_pd(values, best));
#else
  return !(values[0] < best[0]) | !(values[1] < best[1]) << 1;
#endif
}

// The maximum, in both lanes. The last pair of an odd row overlaps the one before.
inline Two best_twice(const double* row, int64_t size) {
  if (size == 1) return Two{row[0], row[0]};
  Two best = load_two(row), other = load_two(row + size - 2);
  int64_t i = 2;
  for (; i < size - 4; i += 4) {
    best = larger(best, load_two(row + i));
    other = larger(other, load_two(row + i + 2));
  }
  if (i < size - 2) best = larger(best, load_two(row + i));
  best = larger(best, other);
  return larger(best, Two{best[1], best[0]});
}

inline double best_value(const double* row, int64_t size) { return best_twice(row, size)[0]; }

inline constexpr int64_t kMostBits = 64;

// A bit for each entry that is not below `best`, in a row of 2 to kMostBits.
inline uint64_t bits_of_best(const double* row, int64_t size, Two best) {
  uint64_t bits = not_below(load_two(row + size - 2), best) << (size - 2);
  for (int64_t i = 0; i < size - 2; i += 2) bits |= not_below(load_two(row + i), best) << i;
  return bits;
}

}  // namespace fastrl::tabular
