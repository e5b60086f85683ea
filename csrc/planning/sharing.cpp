#include "planning/sharing.h"

#include <cmath>
#include <cstring>
#include <vector>

#include "base/random.h"
#include "base/threads.h"

namespace fastrl {
namespace {

// Looking a shorter row up costs about as much as summing it.
constexpr double kShortestWorthSharing = 6;

// Reads a few entries only, so equal hashes need checking.
uint64_t hash_row(const Source& source, int64_t row) {
  const Span span = span_of(source, row);
  const int64_t step = source.first ? 1 + span.length / 4 : 1 + span.length / 64;
  uint64_t hash = span.length;
  for (int64_t k = span.begin + span.length - 1; k >= span.begin; k -= step) {
    uint64_t bits;
    std::memcpy(&bits, source.probability + k, sizeof bits);
    hash = (hash ^ (hash >> 29) ^ bits) * 0x9e3779b97f4a7c15 + successor_at(source, span, k);
  }
  return hash * 0xbf58476d1ce4e5b9;
}

template <class T>
bool equal_spans(const T* items, Span a, Span b) {
  return !items || !std::memcmp(items + a.begin, items + b.begin, a.length * sizeof(T));
}

bool equal_rows(const Source& source, int64_t one, int64_t other) {
  const Span a = span_of(source, one), b = span_of(source, other);
  return a.length == b.length && equal_spans(source.probability, a, b) &&
         equal_spans(source.next, a, b) && equal_spans(source.wide_next, a, b) &&
         equal_spans(source.terminated, a, b);
}

// Replaces each of `rows` by the first of them that is equal to it.
void merge_equal(const Source& source, int32_t* rows, int64_t count) {
  const int64_t grain = grain_for(double(source.entries) / source.rows);
  Array<uint64_t> hashes(count);
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) hashes[i] = hash_row(source, rows[i]);
  });

  const int bits = 2 + std::ilogb(double(count));
  std::vector<int32_t> table(size_t{1} << bits, -1);
  Array<int32_t> candidates(count);
  for (int64_t i = 0; i < count; ++i) {
    size_t slot = hashes[i] >> (64 - bits);
    while (table[slot] >= 0 && hashes[table[slot]] != hashes[i]) slot = (slot + 1) % table.size();
    if (table[slot] < 0) table[slot] = i;
    candidates[i] = rows[table[slot]];
  }

  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (candidates[i] != rows[i] && equal_rows(source, rows[i], candidates[i])) {
        rows[i] = candidates[i];
      }
    }
  });
}

// By the birthday rule: m rows out of n, with k copies of each, hold m^2 (k - 1) / 2n repeats.
// Each is counted twice at most, so that one very common row does not decide the result.
bool mostly_repeats(const Pairs& pairs, const Source& source) {
  const int64_t count = pairs.count();
  Random random{{0x9e3779b97f4a7c15, 0xbf58476d1ce4e5b9, 0x94d049bb133111eb, 1}};
  std::vector<int32_t> sample(6 * std::sqrt(count));
  for (int32_t& row : sample) row = pairs.row(random.below(count));
  std::sort(sample.begin(), sample.end());
  sample.erase(std::unique(sample.begin(), sample.end()), sample.end());

  const int64_t size = sample.size();
  merge_equal(source, sample.data(), size);
  std::sort(sample.begin(), sample.end());
  int64_t repeats = 0, recounted = 0;
  for (int64_t i = 1; i < size; ++i) {
    repeats += sample[i] == sample[i - 1];
    recounted += i > 2 && sample[i] == sample[i - 3];
  }
  return repeats > size / 2 || repeats - recounted > 0.75 * size * size / count;
}

}  // namespace

void share_equal_rows(Pairs& pairs, const Source& source) {
  const bool worthwhile = source.entries >= kShortestWorthSharing * source.rows &&
                          pairs.count() <= source.rows && pairs.count() >= 256;
  if (!worthwhile || !mostly_repeats(pairs, source)) return;
  Array<int32_t> row_of(pairs.count());
  for (int64_t pair = 0; pair < row_of.size(); ++pair) row_of[pair] = pairs.row(pair);
  merge_equal(source, row_of.data(), row_of.size());
  pairs.row_of = std::move(row_of);
}

}  // namespace fastrl
