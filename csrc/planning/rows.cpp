#include "planning/rows.h"

#include <array>
#include <cmath>

#include "base/errors.h"
#include "base/random.h"
#include "base/threads.h"

namespace fastrl {
namespace {

// A matrix of up to this size mostly stays in the last-level cache, where prefetching only costs.
constexpr int64_t kCachedBytes = 20 << 20;

// What a pass over a dense row computes: kAdopt its sum, least entry and fingerprint, kCheck its
// product with the values and its fingerprint, and kMultiply the product alone.
enum class DensePass { kAdopt, kCheck, kMultiply };

struct DenseSums {
  double product;
  double fingerprint;
  double least;
};

}  // namespace
}  // namespace fastrl

#define FASTRL_KERNELS "planning/rows_simd.h"
#include "base/each_level.h"

namespace fastrl {

SparseRows::SparseRows(Array<int64_t> lengths, int64_t columns)
    : Rows(lengths.size() - 1, columns) {
  int64_t entries = 0, longest = 1;
  for (int64_t row = 0; row < count; ++row) {
    entries += lengths[row];
    longest = std::max(longest, lengths[row]);
  }
  if (12.0 * longest * count <= 12.0 * entries + 8.0 * count) {
    width = longest;
    entries = width * count;
  } else {
    first = std::move(lengths);
    first[count] = entries;
    for (int64_t row = count; row--;) first[row] = first[row + 1] - first[row];
  }
  next = Array<int32_t>(entries);
  probability = Array<double>(entries);
}

std::shared_ptr<SparseRows> SparseRows::pack(RowList rows, bool trims) const {
  const int64_t grain = grain_for(mean_length());
  Array<int64_t> lengths(rows.count + 1);
  parallel_for(rows.count, grain, [&](int64_t from, int64_t to) {
    for (int64_t i = from; i < to; ++i)
      lengths[i] = trims ? filled_end(rows[i]) - begin(rows[i]) : length(rows[i]);
  });
  auto packed = std::make_shared<SparseRows>(std::move(lengths), columns);
  packed->roundings = roundings;
  if (exit.size()) packed->exit = Array<double>(rows.count);
  parallel_for(rows.count, grain, [&](int64_t from, int64_t to) {
    for (int64_t i = from; i < to; ++i) {
      prefetch(rows[std::min(i + kRowsAhead, to - 1)]);
      packed->copy_row(i, *this, rows[i]);
    }
  });
  return packed;
}

void SparseRows::score(const Operands& operands, RowList rows, double* out) const {
  FASTRL_DISPATCH(score_sparse)(*this, operands, rows, out);
}

DenseRows::DenseRows(int64_t count, int64_t columns, std::shared_ptr<const void> owner,
                     bool borrowed)
    : Rows(count, columns), owner(std::move(owner)), borrowed(borrowed) {
  Random random{{0x9e3779b97f4a7c15, 0xbf58476d1ce4e5b9, 0x94d049bb133111eb, 1}};
  for (double& weight : probe) weight = 1 + random.uniform();
}

bool DenseRows::adopt(int64_t row, const double* probability) {
  const auto [sum, fingerprint, least] = FASTRL_DISPATCH(dense_sums<DensePass::kAdopt, 1, true>)(
      {probability}, nullptr, probe.data(), columns)[0];
  rows[row] = {probability, 1 / sum, fingerprint};
  return least >= 0 && std::abs(sum - 1) <= kRowSumTolerance;
}

void DenseRows::score(const Operands& operands, RowList chosen, double* out) const {
  if (!FASTRL_DISPATCH(score_dense)(*this, operands, chosen, out)) {
    fail<ValueError>(
        "transitions: the array was changed after the MDP was built on it. A large dense array is "
        "not copied: build a new MDP, or pass a copy");
  }
}

void DenseRows::require_unchanged(int64_t row) const {
  double unused;
  if (borrowed) score({probe.data(), 0, nullptr}, {row, 1}, &unused);
}

void DenseRows::copy_to(double* out) const {
  parallel_for(count, grain_for(columns), [&](int64_t from, int64_t to) {
    for (int64_t row = from; row < to; ++row) {
      std::copy_n(rows[row].probability, columns, out + row * columns);
      require_unchanged(row);
    }
  });
}

std::shared_ptr<const Rows> DenseRows::select(RowList chosen) const {
  auto selected = std::make_shared<DenseRows>(chosen.count, columns, owner, borrowed);
  for (int64_t i = 0; i < chosen.count; ++i) selected->rows[i] = rows[chosen[i]];
  return selected;
}

std::shared_ptr<const SparseRows> DenseRows::sparse() const {
  Array<int64_t> lengths(count + 1);
  std::fill(lengths.begin(), lengths.end(), columns);
  const auto copy = std::make_shared<SparseRows>(std::move(lengths), columns);
  copy->roundings = traits().roundings;
  parallel_for(count, grain_for(columns), [&](int64_t from, int64_t to) {
    for (int64_t row = from; row < to; ++row) {
      int64_t k = copy->begin(row);
      for (int32_t column = 0; column < columns; ++column) {
        copy->next[k] = column;
        copy->probability[k] = rows[row].probability[column] * rows[row].scale;
        k += copy->probability[k] > 0;
      }
      copy->pad(row, k);
      require_unchanged(row);
    }
  });
  return copy;
}

}  // namespace fastrl
