// The rows of a transition matrix, in each form that they take.
//
// A row holds the probability of each next state, for a step that does not terminate. What it lacks
// of 1 is the probability of terminating, called its exit.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "base/memory.h"

namespace fastrl {

inline constexpr double kRoundoff = 0x1p-53;
inline constexpr double kLeastDouble = 0x1p-1074;
inline constexpr double kRowSumTolerance = 1e-5;

// Rows of this many entries and more are summed in eight or more parts, at every instruction level.
inline constexpr int kLongRow = 16;

// The most roundings that one term of a row's sum goes through.
inline int64_t summation_depth(int64_t length) { return std::min(length, length / 8 + kLongRow); }

// |stored reward - true reward| <= relative * |reward| + absolute, for one that is an expectation.
struct RewardError {
  double relative = 0;
  double absolute = 0;
};

// What an error bound needs to know of the rows.
struct Traits {
  int64_t roundings = 0;  // The most in normalising a probability and then summing its row.
  bool terminates = false;
  RewardError reward_error;
};

// The terms of reward + discount * E[values], where `values` has an item for each column.
struct Operands {
  const double* values;
  double discount;
  const double* rewards;                // One per row, or null.
  bool own_rewards = false;             // Whether rows that compute their rewards add them.
  const double* precomputed = nullptr;  // From Rows::precompute, if the caller has called that.
};

// `count` rows: those that are `listed`, or else a run from `begin`.
struct RowList {
  int64_t begin;
  int64_t count;
  const int64_t* listed = nullptr;

  int64_t operator[](int64_t i) const { return listed ? listed[i] : begin + i; }
};

// How far ahead a pass prefetches: over a run of rows, and over rows that are listed.
inline constexpr int64_t kEntriesAhead = 512;
inline constexpr int64_t kRowsAhead = 12;

// A core's own prefetcher keeps too few loads in flight. This asks for a line in the second-level
// cache, which can wait for more of them at once than the first.
inline void prefetch_stream(const void* address) { __builtin_prefetch(address, 0, 2); }

struct SparseRows;

// Immutable once built, so models and threads share them.
struct Rows : std::enable_shared_from_this<Rows> {
  int64_t count;
  int64_t columns;

  Rows(int64_t count, int64_t columns) : count(count), columns(columns) {}
  virtual ~Rows() = default;

  // out[i] = reward + discount * E[values] for row rows[i], with i < rows.count.
  virtual void score(const Operands& operands, RowList rows, double* out) const = 0;

  // Any sums over `values` that many rows have in common.
  virtual Array<double> precompute(const double* /*values*/, double /*discount*/) const {
    return {};
  }

  // The given rows alone, laid out to be swept many times.
  virtual std::shared_ptr<const Rows> select(RowList rows) const = 0;

  virtual std::shared_ptr<const SparseRows> sparse() const = 0;
  virtual Traits traits() const = 0;
  virtual double mean_length() const = 0;
  virtual int64_t bytes() const = 0;

  // The time that a row takes, in units of one entry of a sparse row.
  virtual double row_cost() const { return mean_length(); }
};

// Compressed rows, 12 bytes an entry, with successors in increasing order.
//
// A row may end in padding: probability 0, on its first successor. All rows are padded to one
// width when that takes less memory than their offsets, which also spares a sweep its branches.
struct SparseRows final : Rows {
  int64_t width = 0;     // Of every row, or 0 if `first` gives each row's own.
  Array<int64_t> first;  // Offsets, count + 1 of them.
  Array<int32_t> next;
  Array<double> probability;
  Array<double> exit;  // Each row's probability of terminating. Empty if all are 0.
  int64_t roundings = 0;

  // Uninitialised rows, with room for lengths[row] entries each. `lengths` has one spare item.
  SparseRows(Array<int64_t> lengths, int64_t columns);

  int64_t begin(int64_t row) const { return width ? row * width : first[row]; }
  int64_t end(int64_t row) const { return begin(row + 1); }
  int64_t length(int64_t row) const { return end(row) - begin(row); }  // With any padding.
  double exit_of(int64_t row) const { return exit.size() ? exit[row] : 0; }

  // The end of the row without its padding.
  int64_t filled_end(int64_t row) const {
    int64_t k = end(row);
    while (k > begin(row) && probability[k - 1] == 0) --k;
    return k;
  }

  // Calls visit(successor, probability) for each entry but the padding.
  template <class Visit>
  void for_each_entry(int64_t row, const Visit& visit) const {
    for (int64_t k = begin(row), last = end(row); k < last; ++k) {
      if (probability[k] > 0) visit(next[k], probability[k]);
    }
  }

  // Pads a row whose entries before `from` are written.
  void pad(int64_t row, int64_t from) {
    const int32_t successor = from > begin(row) ? next[begin(row)] : 0;
    for (int64_t k = from; k < end(row); ++k) next[k] = successor, probability[k] = 0;
  }

  // Asks for the start of a row. The processor sees for itself that a long one goes on.
  void prefetch(int64_t row) const {
    const int64_t k = begin(row), last = k + std::clamp<int64_t>(length(row) - 1, 0, 8);
    prefetch_stream(probability.data() + k), prefetch_stream(probability.data() + last);
    prefetch_stream(next.data() + k), prefetch_stream(next.data() + last + (last < end(row) - 1));
  }

  // Writes over `row` with as much of another matrix's as fits, which must be all but its padding.
  void copy_row(int64_t row, const SparseRows& source, int64_t source_row) {
    const int64_t from = source.begin(source_row), to = begin(row);
    const int64_t entries = std::min(source.length(source_row), length(row));
    for (int64_t k = 0; k < entries; ++k) {
      next[to + k] = source.next[from + k];
      probability[to + k] = source.probability[from + k];
    }
    pad(row, to + entries);
    if (exit.size()) exit[row] = source.exit[source_row];
  }

  // A copy of the given rows. If it `trims`, they have no more padding than they need.
  std::shared_ptr<SparseRows> pack(RowList rows, bool trims) const;

  void score(const Operands& operands, RowList rows, double* out) const override;
  std::shared_ptr<const Rows> select(RowList rows) const override { return pack(rows, false); }
  std::shared_ptr<const SparseRows> sparse() const override { return {shared_from_this(), this}; }
  Traits traits() const override { return {roundings, exit.size() > 0, {}}; }
  double mean_length() const override { return double(next.size()) / count; }
  int64_t bytes() const override { return 12 * next.size() + 8 * (first.size() + exit.size()); }
};

// Dense rows, read from the caller's memory, because a copy would cost as much as a solve.
//
// If the caller can still write there, each row has a fingerprint: its product with a fixed
// irregular vector. A sweep recomputes that while it waits for memory, and so notices any edit.
struct DenseRows final : Rows {
  struct Row {
    const double* probability;
    double scale;  // One over the sum.
    double fingerprint;
  };

  std::shared_ptr<const void> owner;
  bool borrowed;
  Array<double> probe{columns};  // The irregular vector.
  Array<Row> rows{count};

  DenseRows(int64_t count, int64_t columns, std::shared_ptr<const void> owner, bool borrowed);

  // Points a row at its probabilities. Returns false if they are not a distribution.
  bool adopt(int64_t row, const double* probability);

  // Writes the rows to `out` (count, columns) as they were given, not divided by their sums.
  void copy_to(double* out) const;

  // Throws if a borrowed row has been edited. Call it after reading one.
  void require_unchanged(int64_t row) const;

  void score(const Operands& operands, RowList rows, double* out) const override;
  std::shared_ptr<const Rows> select(RowList rows) const override;
  std::shared_ptr<const SparseRows> sparse() const override;
  Traits traits() const override { return {2 * summation_depth(columns) + 3, false, {}}; }
  double mean_length() const override { return columns; }
  double row_cost() const override { return columns / 4.0; }
  int64_t bytes() const override { return count * (columns * sizeof(double) + sizeof(Row)); }
};

// How many items, each of `entries` multiplications, make a block for parallel_for.
inline int64_t grain_for(double entries) { return 1 + int64_t(16384 / (entries + 2)); }

}  // namespace fastrl
