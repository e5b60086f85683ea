// Elimination in the order of the states, for chains whose moves are short.

#include <vector>

#include "base/interrupt.h"
#include "planning/linear/factors.h"

namespace fastrl {
namespace {

// A row holds multipliers, then its pivot, then discounted probabilities.
class BandFactors final : public Factors {
 public:
  BandFactors(const Pairs& pairs, const SparseRows& rows) : first_(pairs.states), end_(first_) {
    // Elimination fills a row from its first successor up to the last of any row in between.
    int64_t reach = 0;
    std::vector<double> upper_sums{0};
    for (int64_t i = 0; i < pairs.states; ++i) {
      const int64_t begin = rows.begin(pairs.row(i)), end = rows.filled_end(pairs.row(i));
      first_[i] = begin < end ? std::min<int64_t>(i, rows.next[begin]) : i;
      end_[i] = reach = std::max({reach, i + 1, begin < end ? rows.next[end - 1] + int64_t{1} : 0});
      origin_.push_back(entries - first_[i]);
      entries += end_[i] - first_[i];
      upper_sums.push_back(upper_sums[i] + end_[i] - i + 16);
      work += (upper_sums[i + 1] - upper_sums[first_[i]]) / 3;
    }
  }

  void factor(const Pairs& pairs, const SparseRows& rows, double discount) {
    numbers_.resize(entries);
    std::vector<double> exit(pairs.states);
    for (int64_t i = 0; i < pairs.states; ++i) {
      if (i % 16 == 0) check_interrupt();
      double* __restrict own = numbers_.data() + origin_[i];
      const int64_t source = pairs.row(i);
      rows.for_each_entry(source, [&](int32_t next, double p) { own[next] = discount * p; });
      CompensatedSum leaving{1 - discount + discount * rows.exit_of(source)};
      for (int64_t k = first_[i]; k < i; ++k) {
        if (own[k] == 0) continue;
        const double* __restrict earlier = row(k);
        const double share = own[k] /= earlier[k];
        leaving.add(share * exit[k]);
        for (int64_t j = k + 1, end = end_[k]; j < end; ++j) own[j] += share * earlier[j];
      }
      exit[i] = leaving.total();
      while (end_[i] > i + 1 && own[end_[i] - 1] == 0) --end_[i];
      for (int64_t j = i + 1; j < end_[i]; ++j) leaving.add(own[j]);
      own[i] = leaving.total();
    }
  }

  void solve(double* x) const override {
    const int64_t states = first_.size();
    for (int64_t i = 0; i < states; ++i) x[i] += dot(i, x, first_[i], i);
    for (int64_t i = states; i--;) x[i] = (x[i] + dot(i, x, i + 1, end_[i])) / row(i)[i];
  }

  void solve_transposed(double* x) const override {
    const int64_t states = first_.size();
    for (int64_t i = 0; i < states; ++i) x[i] /= row(i)[i], spread(i, x, i + 1, end_[i]);
    for (int64_t i = states; i--;) spread(i, x, first_[i], i);
  }

 private:
  const double* row(int64_t i) const { return numbers_.data() + origin_[i]; }

  double dot(int64_t i, const double* x, int64_t begin, int64_t end) const {
    double sum = 0;
    for (int64_t j = begin; j < end; ++j) sum += row(i)[j] * x[j];
    return sum;
  }

  void spread(int64_t i, double* x, int64_t begin, int64_t end) const {
    for (int64_t j = begin; j < end; ++j) x[j] += row(i)[j] * x[i];
  }

  std::vector<int64_t> first_, end_, origin_;
  std::vector<double> numbers_;
};

}  // namespace

std::unique_ptr<Factors> factor_band(const Model& chain, double discount, Budget budget) {
  const std::shared_ptr<const SparseRows> rows = chain.rows->sparse();
  auto factors = std::make_unique<BandFactors>(*chain.pairs, *rows);
  if (factors->work > budget.work || factors->entries > budget.entries) return nullptr;
  factors->factor(*chain.pairs, *rows, discount);
  return factors;
}

}  // namespace fastrl
