#include "replay/priorities.h"

#include <algorithm>
#include <limits>

#include "base/interrupt.h"

#define FASTRL_KERNELS "replay/priorities_simd.h"
#include "base/each_level.h"

namespace fastrl {
namespace {

constexpr int kFanOut = 8;

// Draws that go down the tree together.
constexpr int kDrawBlock = 256;

double sum_of(const double* node) {
  const auto pair = [&](int i) { return baseline::load(node + 2 * i); };
  return baseline::fold<baseline::Fold::kSum>((pair(0) + pair(2)) + (pair(1) + pair(3)));
}

}  // namespace

void raise_to(double* values, int64_t count, double exponent) {
  if (exponent != 1) FASTRL_DISPATCH(raise_each)(values, count, exponent);
}

PriorityTree::PriorityTree(int64_t capacity) : capacity_(capacity) {
  int64_t nodes = capacity;
  do {
    nodes = (nodes + kFanOut - 1) / kFanOut;
    levels_.emplace_back(nodes * kFanOut);
  } while (nodes > 1);
}

void PriorityTree::append(int64_t slot, double priority) {
  // A node is cleared when the first lap reaches it, which commits memory as the buffer fills.
  if (slot == filled_) {
    int64_t index = filled_++;
    for (auto level = levels_.begin(); level != levels_.end() && index % kFanOut == 0; ++level) {
      std::fill_n(level->data() + index, kFanOut, 0.0);
      index /= kFanOut;
    }
  }
  leaves()[slot] = priority;
  if (stale_++ == 0) first_stale_ = slot;
}

void PriorityTree::update_sums() {
  if (stale_ == 0) return;
  const int64_t end = first_stale_ + std::min(stale_, capacity_);
  resum(first_stale_, std::min(end, capacity_) - 1);
  if (end > capacity_) resum(0, end - capacity_ - 1);
  stale_ = 0;
}

void PriorityTree::resum(int64_t first, int64_t last) {
  for (size_t level = 1; level < levels_.size(); ++level) {
    first /= kFanOut;
    last /= kFanOut;
    for (int64_t i = first; i <= last; ++i) {
      levels_[level][i] = sum_of(&levels_[level - 1][i * kFanOut]);
    }
  }
}

double PriorityTree::total() const { return filled_ ? sum_of(levels_.back().data()) : 0; }

void PriorityTree::assign(int64_t* slots, const double* priorities, int64_t count) {
  double* children = leaves();
  for (int64_t i = 0; i < count; ++i) children[slots[i]] = priorities[i];

  int64_t last = filled_ - 1;
  for (size_t level = 1; level < levels_.size(); ++level) {
    double* sums = levels_[level].data();
    last /= kFanOut;
    if (last < count) {  // Near the root, the whole level is the smaller job.
      for (int64_t node = 0; node <= last; ++node) sums[node] = sum_of(children + node * kFanOut);
    } else {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t node = slots[i] = uint64_t(slots[i]) / kFanOut;
        sums[node] = sum_of(children + node * kFanOut);
      }
    }
    children = sums;
  }
}

void PriorityTree::descend(double* targets, int64_t* slots, int count) const {
  const auto descend_level = FASTRL_DISPATCH(descend_tree_level);
  std::fill_n(slots, count, 0);
  for (int level = levels_.size() - 1; level >= 0; --level) {
    const int64_t last = (filled_ - 1) >> 3 * level;
    const double* below = level ? levels_[level - 1].data() : nullptr;
    descend_level(levels_[level].data(), last, below, targets, slots, count);
  }
}

void PriorityTree::draw(Random& random, int64_t* slots, int64_t count) const {
  const double sum = total();
  double targets[kDrawBlock];
  for (int64_t done = 0; done < count; done += kDrawBlock, slots += kDrawBlock) {
    if (done) check_interrupt();
    const int block = std::min<int64_t>(kDrawBlock, count - done);
    for (int i = 0; i < block; ++i) targets[i] = random.uniform() * sum;
    descend(targets, slots, block);

    // Rounding can carry a target just past its leaf, into one that must never be drawn.
    for (int i = 0; i < block; ++i) {
      while (!(leaves()[slots[i]] > 0)) {
        targets[i] = random.uniform() * sum;
        descend(targets + i, slots + i, 1);
      }
    }
  }
}

}  // namespace fastrl
