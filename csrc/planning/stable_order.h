// Brings the lines of a table that share a key together.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/interrupt.h"
#include "base/memory.h"

namespace fastrl {

// Writes to `order` the stable argsort of `count` keys that are not negative. NumPy's is several
// times slower on a large table, and does not stop on Ctrl-C.
//
// A radix sort, from the lowest digit up. A key's next digits are kept in the high bits of its
// position, so a pass streams one word an item and the keys are seldom looked up.
inline void stable_order(const int64_t* keys, int64_t count, int64_t* order) {
  std::iota(order, order + count, 0);
  if (std::is_sorted(keys, keys + count)) return;

  const auto width = [](uint64_t x) { return 64 - __builtin_clzll(x | 1); };
  const int key_bits = width(*std::max_element(keys, keys + count)), position_bits = width(count);
  const int digit_bits = std::min(12, position_bits);
  const uint64_t position = (uint64_t{1} << position_bits) - 1, digit = (1 << digit_bits) - 1;
  const auto for_each_line = [count](const auto& body) {
    for (int64_t i = 0; i < count; ++i) {
      if (i % (1 << 16) == 0) check_interrupt();
      body(i);
    }
  };

  Array<uint64_t> spare(count);
  uint64_t *from = reinterpret_cast<uint64_t*>(order), *to = spare.data();
  for (int sorted = 0, shift = 64; sorted < key_bits; sorted += digit_bits, shift += digit_bits) {
    if (shift + digit_bits > 64) {
      shift = position_bits;
      for_each_line([&](int64_t i) {
        from[i] &= position;
        from[i] |= uint64_t(keys[from[i]]) >> sorted << shift;
      });
    }
    std::vector<int64_t> next(digit + 1);
    for_each_line([&](int64_t i) { ++next[from[i] >> shift & digit]; });
    std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
    for_each_line([&](int64_t i) { to[next[from[i] >> shift & digit]++] = from[i]; });
    std::swap(from, to);
  }
  for_each_line([&](int64_t i) { order[i] = from[i] & position; });
}

}  // namespace fastrl
