// The one thread pool. It starts on first use, and again in a forked child.
#pragma once

#include <algorithm>
#include <cstdint>

namespace fastrl {

inline constexpr int kMaxThreads = 256;

// Counts the calling thread. Starts as the number of processors this process may run on.
int num_threads();
void set_num_threads(int count);

// How many would take part in a parallel_for now, which within another is one.
int available_threads();

// parallel_for with the body's type erased.
void run_blocks(int64_t blocks, void (*run)(const void* context, int64_t block),
                const void* context);

inline int64_t count_blocks(int64_t count, int64_t grain) { return (count + grain - 1) / grain; }

// Calls body(begin, end) on [0, count) in blocks of `grain`, which should take 5 us to 10 ms each.
//
// Blocks do not depend on the thread count, so a reduction that keeps one partial result per block,
// at index begin / grain, is reproducible. If blocks throw, the lowest one's exception is rethrown.
// One block, a nested call, or a call while another thread has the pool runs inline.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  if (count <= grain) {
    if (count > 0) body(int64_t{0}, count);
    return;
  }
  const auto run_block = [&](int64_t block) {
    body(block * grain, std::min(count, (block + 1) * grain));
  };
  const auto run = [](const void* context, int64_t block) {
    (*static_cast<decltype(&run_block)>(context))(block);
  };
  run_blocks(count_blocks(count, grain), run, &run_block);
}

}  // namespace fastrl
