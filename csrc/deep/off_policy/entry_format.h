// How the buffer holds an observation's entries.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <vector>

namespace fastrl::deep::off_policy {

// Whether float32 has the range for each of `numbers`, (count,).
template <class T>
bool fits_float32(const T* numbers, int64_t count) {
  return std::all_of(numbers, numbers + count, [](double x) { return std::abs(x) <= FLT_MAX; });
}

struct EntryFormat {
  std::vector<double> offsets;  // One per entry, added to it.
  int64_t entry_bytes;          // Entries are uint8, float32 or float64.

  int64_t count() const { return offsets.size(); }
  int64_t bytes() const { return count() * entry_bytes; }

  // Calls `visit` with `entries` as a pointer to their type.
  template <class Visit>
  auto typed(const void* entries, Visit visit) const {
    if (entry_bytes == 1) return visit(static_cast<const uint8_t*>(entries));
    if (entry_bytes == 4) return visit(static_cast<const float*>(entries));
    return visit(static_cast<const double*>(entries));
  }

  bool is_finite(const void* observation) const {
    return typed(observation, [&](auto* entries) { return fits_float32(entries, count()); });
  }
};

}  // namespace fastrl::deep::off_policy
