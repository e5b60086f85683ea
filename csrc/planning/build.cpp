#include "planning/build.h"

#include <atomic>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/errors.h"
#include "base/random.h"
#include "base/threads.h"

namespace fastrl {
namespace {

// Where a row's entries lie in the source.
struct Span {
  int64_t begin;
  int64_t length;
};

Span span_of(const Source& source, int64_t row) {
  if (!source.first) return {row * source.columns, source.columns};
  const int64_t begin = source.first[row], end = source.first[row + 1];
  if (begin < 0 || end < begin || end > source.entries) {
    fail<ValueError>("transitions: the sparse matrix has a damaged offset at row ", row);
  }
  return {begin, end - begin};
}

int64_t successor_at(const Source& source, Span span, int64_t k) {
  return source.next ? source.next[k] : source.wide_next ? source.wide_next[k] : k - span.begin;
}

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

// Points `pairs.row_of` at one copy of each row, if a sample shows that most rows are repeats, as
// they are when an action fixes a post-decision state.
void share_equal_rows(Pairs& pairs, const Source& source) {
  const bool worthwhile = source.entries >= kShortestWorthSharing * source.rows &&
                          pairs.count() <= source.rows && pairs.count() >= 256;
  if (!worthwhile || !mostly_repeats(pairs, source)) return;
  Array<int32_t> row_of(pairs.count());
  for (int64_t pair = 0; pair < row_of.size(); ++pair) row_of[pair] = pairs.row(pair);
  merge_equal(source, row_of.data(), row_of.size());
  pairs.row_of = std::move(row_of);
}

// Sums are taken in chunks of this many terms, which keeps a long row's rounding error short.
constexpr int64_t kChunk = 32;

// A row that sums to within this of 1 is as near as dividing would bring it.
constexpr double kExactSum = 2 * kRoundoff;

void raise_to(std::atomic<int64_t>& most, int64_t value) {
  for (int64_t seen = most; seen < value && !most.compare_exchange_weak(seen, value);) continue;
}

class Builder {
 public:
  Builder(const Pairs& pairs, const Source& source, RowList used)
      : pairs_(pairs), source_(source), used_(used) {}

  std::shared_ptr<const Rows> dense() const {
    auto rows =
        std::make_shared<DenseRows>(used_.count, source_.columns, source_.owner, source_.borrowed);
    parallel_for(used_.count, grain(), [&](int64_t begin, int64_t end) {
      Entries entries;
      for (int64_t row = begin; row < end; ++row) {
        const Span span = span_of(source_, used_[row]);
        if (!rows->adopt(row, source_.probability + span.begin)) read(row, span, entries);
      }
    });
    return rows;
  }

  std::shared_ptr<const Rows> sparse() {
    rows_ = std::make_shared<SparseRows>(lengths(), source_.columns);
    if (source_.terminated || source_.exit) rows_->exit = Array<double>(used_.count);
    parallel_for(used_.count, grain(), [&](int64_t begin, int64_t end) { fill(begin, end); });
    if (std::none_of(rows_->exit.begin(), rows_->exit.end(), [](double p) { return p > 0; })) {
      rows_->exit = {};
    }
    const int64_t normalising = std::min<int64_t>(longest_, kChunk + longest_ / kChunk) + 2;
    rows_->roundings = summation_depth(longest_) + repeats_ + normalising;
    if (source_.derived()) rows_->roundings = source_.roundings + repeats_;
    return filled_ < 0.7 * rows_->next.size() ? rows_->pack({0, used_.count}, true) : rows_;
  }

  // Whether a sample of the dense rows has enough zeros to pay for indices.
  bool mostly_zeros() const {
    const int64_t samples = std::min<int64_t>(used_.count, 61);
    int64_t nonzero = 0;
    for (int64_t i = 0; i < samples; ++i) nonzero += count_nonzero(i * used_.count / samples);
    return nonzero <= 0.4 * samples * source_.columns || source_.columns < kLongRow;
  }

 private:
  using Entries = std::vector<std::pair<int32_t, double>>;

  struct Masses {
    double sum;
    double exit;
  };

  int64_t grain() const { return grain_for(double(source_.entries) / source_.rows); }

  int64_t count_nonzero(int64_t row) const {
    const double* probability = source_.probability + span_of(source_, used_[row]).begin;
    return source_.columns - std::count(probability, probability + source_.columns, 0.0);
  }

  Array<int64_t> lengths() const {
    Array<int64_t> lengths(used_.count + 1);
    parallel_for(used_.count, source_.first ? 1 << 14 : grain(), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        lengths[row] = source_.first ? span_of(source_, used_[row]).length : count_nonzero(row);
      }
    });
    return lengths;
  }

  void fill(int64_t begin, int64_t end) {
    Entries entries;
    int64_t longest = 0, filled = 0;
    for (int64_t row = begin; row < end; ++row) {
      const Span span = span_of(source_, used_[row]);
      const bool copied = source_.next        ? copy_plain(row, span, source_.next)
                          : source_.wide_next ? copy_plain(row, span, source_.wide_next)
                                              : false;
      const int64_t length = copied ? span.length : copy_merged(row, span, entries);
      rows_->pad(row, rows_->begin(row) + length);
      if (source_.exit) rows_->exit[row] = source_.exit[used_[row]];
      longest = std::max(longest, source_.first ? span.length : length);
      filled += length;
    }
    raise_to(longest_, longest);
    filled_ += filled;
  }

  // Copies a row that is valid, sorted and never terminates, as most do. Else returns false.
  template <class Index>
  bool copy_plain(int64_t row, Span span, const Index* successors) {
    if (span.length > rows_->end(row) - rows_->begin(row)) return false;
    if (source_.terminated) {
      const bool* ends = source_.terminated + span.begin;
      if (std::count(ends, ends + span.length, true)) return false;
      rows_->exit[row] = 0;
    }
    const double* given = source_.probability + span.begin;
    double* probability = rows_->probability.data() + rows_->begin(row);
    int32_t* next = rows_->next.data() + rows_->begin(row);
    prefetch_stream(given + kEntriesAhead);
    prefetch_stream(given + kEntriesAhead + 8);
    prefetch_stream(successors + span.begin + kEntriesAhead);
    double sum = 0;
    int64_t previous = -1;
    for (int64_t chunk = 0; chunk < span.length; chunk += kChunk) {
      double part = 0;
      for (int64_t k = chunk; k < std::min(span.length, chunk + kChunk); ++k) {
        const double p = given[k];
        const int64_t successor = successors[span.begin + k];
        if (!(p > 0) || successor <= previous) return false;
        part += probability[k] = p;
        next[k] = previous = successor;
      }
      sum += part;
    }
    if (previous >= source_.columns) return false;
    if (source_.derived() || std::abs(sum - 1) <= kExactSum) return true;
    for (int64_t k = 0; k < span.length; ++k) probability[k] /= sum;
    return std::abs(sum - 1) <= kRowSumTolerance;
  }

  // Copies any valid row, sorted and with repeats added up. Returns its length.
  int64_t copy_merged(int64_t row, Span span, Entries& entries) {
    const auto [sum, exit] = read(row, span, entries);
    if (int64_t(entries.size()) > rows_->end(row) - rows_->begin(row)) {
      fail<ValueError>("transitions: changed while it was being read");
    }
    // A long row is often sorted but for a few entries, which is quicksort's worst case.
    if (source_.first && entries.size() > 1024) {
      std::stable_sort(entries.begin(), entries.end());
    } else if (source_.first) {
      std::sort(entries.begin(), entries.end());
    }
    int64_t k = rows_->begin(row), repeats = 0;
    for (size_t i = 0; i < entries.size(); ++k) {
      const size_t run = i;
      double p = 0;
      for (; i < entries.size() && entries[i].first == entries[run].first; ++i) {
        p += entries[i].second;
      }
      rows_->next[k] = entries[run].first;
      rows_->probability[k] = p / sum;
      repeats = std::max<int64_t>(repeats, i - run - 1);
    }
    raise_to(repeats_, repeats);
    if (source_.terminated) rows_->exit[row] = exit / sum;
    return k - rows_->begin(row);
  }

  // Checks a row, and lists its entries that go on with a positive probability.
  Masses read(int64_t row, Span span, Entries& entries) const {
    entries.clear();
    Masses whole{}, part{};
    const auto add_part = [&] { whole.sum += part.sum, whole.exit += part.exit, part = {}; };
    for (int64_t k = span.begin, terms = 0; k < span.begin + span.length; ++k) {
      const double p = source_.probability[k];
      if (p == 0 && !source_.first) continue;
      const int64_t successor = successor_at(source_, span, k);
      if (successor < 0 || successor >= source_.columns) {
        fail<IndexError>("transitions: ", name(row), " leads to state ", successor,
                         ", which is out of range for ", source_.columns, " states");
      }
      if (!(p >= 0 && std::isfinite(p))) {
        fail<ValueError>("transitions: ", name(row), " leads to state ", successor,
                         " with probability ", p, ", which must be from 0 to 1");
      }
      part.sum += p;
      if (source_.terminated && source_.terminated[k]) {
        part.exit += p;
      } else if (p > 0) {
        entries.emplace_back(successor, p);
      }
      if (++terms % kChunk == 0) add_part();
    }
    add_part();
    if (source_.derived()) return {1, whole.exit};
    if (std::abs(whole.sum - 1) <= kRowSumTolerance) return whole;
    fail<ValueError>("transitions: ", name(row), " sums to ", whole.sum, ", not 1",
                     whole.sum == 0 ? " (to forbid an action, give it a reward of -inf)" : "");
  }

  // The name of the first pair that has the row, for an error message.
  std::string name(int64_t row) const {
    int64_t pair = 0;
    while (pairs_.row(pair) != row) ++pair;
    return pairs_.name(pair);
  }

  const Pairs& pairs_;
  const Source& source_;
  const RowList used_;
  std::shared_ptr<SparseRows> rows_;
  std::atomic<int64_t> longest_{0}, repeats_{0}, filled_{0};
};

void check_rows_exist(const Pairs& pairs, int64_t rows, int64_t columns) {
  pairs.check();
  const int64_t named = pairs.share_rows() ? pairs.row_of.size() : rows;
  if (named != pairs.count() || columns != pairs.states) {
    fail<ValueError>("transitions: its shape does not match the states and actions");
  }
  if (std::max(rows, named) > INT32_MAX) {
    fail<ValueError>("transitions: a stored model has fewer than 2**31 rows and pairs");
  }
  for (int64_t pair = 0; pair < pairs.row_of.size(); ++pair) {
    if (pairs.row_of[pair] >= 0 && pairs.row_of[pair] < rows) continue;
    fail<IndexError>("row_of: ", pairs.name(pair), " names row ", pairs.row_of[pair],
                     ", which is out of range for ", rows, " rows");
  }
}

// Numbers the rows in order of first use, and returns where each is in the source.
std::vector<int64_t> renumber_rows(Pairs& pairs, int64_t source_rows) {
  std::vector<int64_t> used;
  std::vector<int32_t> number(source_rows, -1);
  for (int32_t& row : pairs.row_of) {
    if (number[row] < 0) {
      number[row] = used.size();
      used.push_back(row);
    }
    row = number[row];
  }
  if (int64_t(used.size()) == pairs.count()) pairs.row_of = {};
  return used;
}

}  // namespace

Model build_model(Pairs pairs, const Source& source) {
  check_rows_exist(pairs, source.rows, source.columns);
  if (!source.derived()) share_equal_rows(pairs, source);

  std::vector<int64_t> listed;
  RowList used{0, source.rows};
  if (pairs.share_rows()) {
    listed = renumber_rows(pairs, source.rows);
    used = {0, int64_t(listed.size()), listed.data()};
  }
  Builder builder(pairs, source, used);
  const bool dense = !source.first && !builder.mostly_zeros();
  const std::shared_ptr<const Rows> rows = dense ? builder.dense() : builder.sparse();
  return {std::make_shared<Pairs>(std::move(pairs)), rows, nullptr, {}};
}

Model rearrange(const Model& model, Pairs pairs) {
  check_rows_exist(pairs, model.rows->count, model.rows->columns);
  return {std::make_shared<Pairs>(std::move(pairs)), model.rows, nullptr, {}};
}

}  // namespace fastrl
