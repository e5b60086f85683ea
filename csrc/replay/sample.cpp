// Reading a buffer: choose the slots, follow their links, and gather the rows.

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/interrupt.h"
#include "base/threads.h"
#include "replay/buffer.h"

namespace fastrl {
namespace {

// The slot of a sequence's padding.
constexpr int64_t kPadding = -1;

struct RowGather {
  const ReplayBuffer& buffer;
  fastrl_batch batch;
  const int64_t* slots;
  const uint8_t* blank_row;
  int64_t n_step;
  const RowRing& rows = buffer.rows();
  int64_t num_envs = buffer.options().num_envs;
  double discount = buffer.options().discount.value_or(0);
};

}  // namespace
}  // namespace fastrl

#define FASTRL_KERNELS "replay/gather_simd.h"
#include "base/each_level.h"

namespace fastrl {
namespace {

// Copying this much takes long enough to be worth another thread.
constexpr int64_t kBlockBytes = 128 << 10;

// How many draws ahead a row's flags are fetched, and how many are made between interrupt checks.
constexpr int64_t kAhead = 16, kDrawsPerCheck = 1 << 16;

int64_t or_one(int64_t option) { return option ? option : 1; }

// Writes the `length` slots of the sequence that starts at `slot`.
void follow_links(const RowRing& rows, int64_t envs, int64_t slot, int64_t length, int64_t* slots) {
  int64_t step = 0;
  for (; step < length; slot = rows.slot_after(slot, envs)) {
    slots[step++] = slot;
    if (!rows.has(slot, kLinked)) break;
  }
  std::fill(slots + step, slots + length, kPadding);
}

}  // namespace

double ReplayBuffer::batch_bytes(const fastrl_batch& batch) const {
  return (transition_bytes_ + 3 * sizeof(int64_t) + kCacheLine * (n_step_of(batch) - 1.0)) *
         batch.size * or_one(batch.batches) * or_one(batch.length);
}

int64_t ReplayBuffer::n_step_of(const fastrl_batch& batch) const {
  return std::min(batch.n_step ? batch.n_step : options_.n_step, options_.capacity);
}

Random ReplayBuffer::spawn_random() {
  return {{random_.next() | 1, random_.next(), random_.next(), random_.next()}};
}

void ReplayBuffer::sample(const fastrl_batch& batch) {
  update_sums();
  check(batch);
  Random random = random_;
  sample_checked(batch, random);
  random_ = random;
}

void ReplayBuffer::check(const fastrl_batch& batch) const {
  if ((batch.size | batch.batches | batch.length | batch.n_step) < 0) {
    fail<ValueError>("size, batches, length and n_step: must be at least 0");
  }
  require_memory(
      double(sizeof(int64_t)) * batch.size * or_one(batch.batches) * or_one(batch.length),
      "a batch of this size");
  if (!options_.discount && (batch.discount || n_step_of(batch) > 1)) {
    fail<ValueError>(batch.discount ? "discount" : "n_step",
                     ": needs a buffer made with discount=");
  }
  if (batch.weights && (!priorities_ || batch.chosen)) {
    fail<ValueError>("weights: come only with a draw by priority");
  }
  if (!(batch.beta >= 0 && batch.beta <= 1)) {
    fail<ValueError>("beta: must be from 0 to 1, not ", batch.beta);
  }
  if (n_step_of(batch) > 1 || batch.length > 1) check_links();
  if (batch.chosen) return;
  if (size_ == 0) fail<ValueError>("the buffer is empty: add a transition first");
  if (priorities_ && !(priorities_->total() > 0)) {
    fail<ValueError>("every priority is 0, so nothing can be drawn: use an epsilon above 0");
  }
}

// With every slot chosen first, many rows can be on their way from memory at once.
void ReplayBuffer::sample_checked(const fastrl_batch& batch, Random& random) const {
  const int64_t count = batch.size * or_one(batch.batches);
  Array<int64_t> starts(count);
  if (batch.chosen) {
    for (int64_t i = 0; i < count; ++i) starts[i] = slot_holding(batch.chosen[i]);
  } else if (priorities_) {
    draw_by_priority(batch, random, starts.data());
  } else {
    for (int64_t done = 0; done < count; done += kDrawsPerCheck) {
      if (done) check_interrupt();
      draw_uniformly(random, &starts[done], std::min(kDrawsPerCheck, count - done));
    }
  }

  if (batch.length <= 1) {
    gather(batch, starts.data(), count);
  } else {
    const int64_t length = batch.length;
    Array<int64_t> slots(count * length);
    parallel_for(count, 1 + kBlockBytes / kCacheLine / length, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        follow_links(rows_, options_.num_envs, starts[i], length, &slots[i * length]);
      }
    });
    gather(batch, slots.data(), slots.size());
  }
  if (batch.ids) {
    std::transform(starts.begin(), starts.end(), batch.ids,
                   [&](int64_t slot) { return rows_.id_in(slot); });
  }
}

int64_t ReplayBuffer::slot_holding(int64_t id) const {
  if (id < 0 || id >= rows_.next_id()) fail<IndexError>("ids: ", id, " was never added");
  if (id < rows_.oldest_id()) fail<IndexError>("ids: ", id, " has been overwritten");
  const int64_t slot = rows_.slot_of(id);
  if (size_ < rows_.filled() && !rows_.has(slot, kReal)) {
    fail<IndexError>("ids: ", id, " is an environment's reset, not a transition");
  }
  return slot;
}

void ReplayBuffer::draw_uniformly(Random& shared_random, int64_t* slots, int64_t count) const {
  Random random = shared_random;  // A local one stays in registers.
  const int64_t filled = rows_.filled();
  for (int64_t i = 0; i < count; ++i) slots[i] = random.below(filled);

  // An environment never resets twice running, so about half of the rows are real at worst.
  for (int64_t i = 0; size_ < filled && i < count; ++i) {
    if (i + kAhead < count) prefetch_start(rows_[slots[i + kAhead]], rows_.stride());
    while (!rows_.has(slots[i], kReal)) slots[i] = random.below(filled);
  }
  shared_random = random;
}

// A weight is (N P(i)) ** -beta over the largest in its batch, in which N and the total cancel.
void ReplayBuffer::draw_by_priority(const fastrl_batch& batch, Random& random,
                                    int64_t* slots) const {
  Array<double> ratios(batch.weights ? batch.size : 0);
  for (int64_t b = 0; b < or_one(batch.batches); ++b, slots += batch.size) {
    if (b) check_interrupt();
    priorities_->draw(random, slots, batch.size);
    if (!batch.weights) continue;
    double least = INFINITY;
    for (int64_t i = 0; i < batch.size; ++i) {
      least = std::min(least, ratios[i] = priorities_->leaves()[slots[i]]);
    }
    for (double& ratio : ratios) ratio = least / ratio;
    raise_to(ratios.data(), batch.size, batch.beta);
    std::copy(ratios.begin(), ratios.end(), batch.weights + b * batch.size);
  }
}

void ReplayBuffer::gather(const fastrl_batch& batch, const int64_t* slots, int64_t count) const {
  const RowGather job{*this, batch, slots, blank_row_.data(), n_step_of(batch)};
  const auto gather_range = FASTRL_DISPATCH(gather_rows);
  const double bytes = transition_bytes_ + kCacheLine * (job.n_step - 1.0);
  parallel_for(count, 1 + kBlockBytes / std::max<double>(bytes, kCacheLine),
               [&](int64_t begin, int64_t end) { gather_range(job, begin, end); });
}

}  // namespace fastrl
