#include "tabular/step_log.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/memory.h"

namespace fastrl::tabular {
namespace {

constexpr int64_t kStepsBetweenChecks = 1 << 16, kPrefetchDistance = 16;

// A step of a known state. The key packs its action, next state and termination, in that order.
struct Record {
  uint64_t key;
  double reward;
};

// Adds up the records of one state by key, in a hash table that grows with the distinct keys.
class Tally {
 public:
  struct Total {
    uint64_t key;
    int64_t count;
    double reward;
  };

  // In order of key, and valid until the next call.
  const std::vector<Total>& of(const Record* records, int64_t count) {
    totals_.clear();
    rehash(6);
    for (int64_t i = 0; i < count; ++i) {
      if (i % kStepsBetweenChecks == kStepsBetweenChecks - 1) check_interrupt();
      int64_t& place = slot(records[i].key);
      if (place < 0) {
        place = totals_.size();
        totals_.push_back({records[i].key, 0, 0});
      }
      ++totals_[place].count;
      totals_[place].reward += records[i].reward;
      if (2 * totals_.size() > places_.size()) rehash(bits_ + 2);
    }
    std::sort(totals_.begin(), totals_.end(), [](auto& a, auto& b) { return a.key < b.key; });
    return totals_;
  }

 private:
  int64_t& slot(uint64_t key) {
    size_t i = key * 0x9e3779b97f4a7c15 >> (64 - bits_);
    while (places_[i] >= 0 && totals_[places_[i]].key != key) i = (i + 1) & (places_.size() - 1);
    return places_[i];
  }

  void rehash(int bits) {
    bits_ = bits;
    places_.assign(size_t{1} << bits, -1);
    for (size_t i = 0; i < totals_.size(); ++i) slot(totals_[i].key) = i;
  }

  std::vector<Total> totals_;
  std::vector<int64_t> places_;
  int bits_ = 0;
};

// A counting sort that carries each step along, so a shuffled log misses the cache once a step.
// Afterwards state s has the records from first[s] to first[s + 1], in the log's order.
Array<Record> group_by_state(const StepLog& log, int64_t states, Array<int64_t>& first) {
  const auto changed = [] { fail<ValueError>("state: changed while it was being read"); };
  const auto state_at = [&](int64_t i) {
    const int64_t state = log.state[i];
    if (state < 0 || state >= states) changed();
    return state;
  };

  std::fill(first.begin(), first.end(), 0);
  for (int64_t i = 0; i < log.steps; ++i) {
    if (i % kStepsBetweenChecks == 0) check_interrupt();
    ++first[state_at(i)];
  }
  std::partial_sum(first.begin(), first.end(), first.begin());

  Array<Record> records(log.steps);
  for (int64_t i = log.steps; i--;) {
    if (i % kStepsBetweenChecks == 0) check_interrupt();
    if (i >= 2 * kPrefetchDistance) {
      __builtin_prefetch(&first[state_at(i - 2 * kPrefetchDistance)]);
      __builtin_prefetch(records.data() + first[state_at(i - kPrefetchDistance)]);
    }
    const int64_t place = --first[state_at(i)];
    if (place < 0) changed();
    const uint64_t key = uint64_t(log.action[i]) << 32 | uint64_t(log.next_state[i]) << 1;
    records[place] = {key | log.terminated[i], log.reward[i]};
  }
  if (!std::is_sorted(first.begin(), first.end())) changed();
  return records;
}

}  // namespace

void count_outcomes(const StepLog& log, int64_t states, int64_t actions, OutcomeColumns& out) {
  Array<int64_t> first(states + 1);
  const Array<Record> records = group_by_state(log, states, first);
  Tally tally;
  for (int64_t state = 0, checked = 0; state < states; ++state) {
    if (first[state] == first[state + 1]) continue;
    if (first[state] > checked + kStepsBetweenChecks) check_interrupt(), checked = first[state];
    for (const auto& total : tally.of(&records[first[state]], first[state + 1] - first[state])) {
      const int64_t i = out.size++;
      out.pair[i] = state * actions + int64_t(total.key >> 32);
      out.next_state[i] = uint32_t(total.key) >> 1;
      out.terminated[i] = total.key & 1;
      out.count[i] = total.count;
      out.reward[i] = total.reward / total.count;
    }
  }
}

}  // namespace fastrl::tabular
