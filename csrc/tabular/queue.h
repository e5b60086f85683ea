// States by priority, as a binary heap that knows where each one is. Ties go to the lower state, so
// the order depends on the priorities alone, and a checkpoint needs nothing else.
#pragma once

#include <cstdint>
#include <vector>

namespace fastrl::tabular {

class Queue {
 public:
  explicit Queue(int64_t states) : priorities_(states), places_(states) { heap_.reserve(states); }

  bool empty() const { return heap_.empty(); }
  int64_t top() const { return heap_[0]; }
  const std::vector<double>& priorities() const { return priorities_; }

  // A priority of 0 takes the state out.
  void set(int64_t state, double priority) {
    const bool queued = priorities_[state] > 0;
    priorities_[state] = priority;
    if (priority > 0) {
      if (!queued) heap_.push_back(state);
      settle(state, queued ? places_[state] : heap_.size() - 1);
    } else if (queued) {
      const int64_t last = heap_.back();
      heap_.pop_back();
      if (last != state) settle(last, places_[state]);
    }
  }

 private:
  bool before(int64_t a, int64_t b) const {
    return priorities_[a] > priorities_[b] || (priorities_[a] == priorities_[b] && a < b);
  }

  void settle(int64_t state, size_t place) {
    for (; place && before(state, heap_[(place - 1) / 2]); place = (place - 1) / 2) {
      put(heap_[(place - 1) / 2], place);
    }
    for (size_t child; (child = 2 * place + 1) < heap_.size(); place = child) {
      child += child + 1 < heap_.size() && before(heap_[child + 1], heap_[child]);
      if (!before(heap_[child], state)) break;
      put(heap_[child], place);
    }
    put(state, place);
  }

  void put(int64_t state, size_t place) { heap_[places_[state] = place] = state; }

  std::vector<double> priorities_;
  std::vector<size_t> places_;
  std::vector<int64_t> heap_;
};

}  // namespace fastrl::tabular
