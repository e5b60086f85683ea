#include "replay/shared.h"

#include <new>
#include <unordered_set>

#include "base/interrupt.h"
#include "base/os.h"

using namespace fastrl;

static std::mutex registry_mutex;

// It is there for every buffer, even one that a program's static object makes or destroys.
static auto& registry() {
  static auto* buffers = new std::unordered_set<fastrl_replay*>;
  return *buffers;
}

// A fork waits for the calls in progress, as their threads will not exist in the child.
const int fastrl_replay::fork_handlers_ = os::at_fork(
    [] {
      registry_mutex.lock();
      for (fastrl_replay* shared : registry()) shared->mutex_.lock();
    },
    [] {
      for (fastrl_replay* shared : registry()) shared->mutex_.unlock();
      registry_mutex.unlock();
    },
    [] {
      for (fastrl_replay* shared : registry()) {
        shared->freezes_ = 0;
        new (&shared->thawed_) std::condition_variable;
        shared->mutex_.unlock();
      }
      registry_mutex.unlock();
    });

fastrl_replay::fastrl_replay(const ReplayOptions& options, Random random)
    : buffer_(options, random) {
  const std::lock_guard lock(registry_mutex);
  registry().insert(this);
}

fastrl_replay::~fastrl_replay() {
  const std::lock_guard lock(registry_mutex);
  registry().erase(this);
}

void fastrl_replay::add(const fastrl_steps& steps) {
  locked(Access::kWrite, steps.count * buffer_.step_bytes(),
         [&](ReplayBuffer& buffer) { buffer.add(steps); });
}

void fastrl_replay::sample(const fastrl_batch& batch) {
  locked(Access::kRead, buffer_.batch_bytes(batch),
         [&](ReplayBuffer& buffer) { buffer.sample(batch); });
}

void fastrl_replay::update_priorities(int64_t count, const int64_t* ids, const double* errors) {
  locked(Access::kWrite, double(count) * kCacheLine,
         [&](ReplayBuffer& buffer) { buffer.update_priorities(count, ids, errors); });
}

void fastrl_replay::add_interruptibly(const fastrl_steps& steps) {
  buffer_.check(steps);
  const int64_t piece = 1 + 32 * kLongCallBytes / buffer_.step_bytes();
  for (int64_t begin = 0; begin < steps.count; begin += piece) {
    const int64_t end = std::min(steps.count, begin + piece);
    locked(Access::kWrite, 0, [&](ReplayBuffer& buffer) { buffer.add_checked(steps, begin, end); });
    check_interrupt();
  }
}

// Other threads may sample meanwhile, so this draws from a generator of its own.
void fastrl_replay::sample_interruptibly(const fastrl_batch& batch) {
  freeze();
  try {
    buffer_.check(batch);
    Random own = read(&ReplayBuffer::spawn_random);
    buffer_.sample_checked(batch, own);
  } catch (const std::exception&) {
    thaw();
    throw;
  }
  thaw();
}

void fastrl_replay::freeze() {
  locked(Access::kRead, 0, [&](ReplayBuffer& buffer) {
    buffer.update_sums();
    ++freezes_;
  });
}

void fastrl_replay::thaw() {
  locked(Access::kRead, 0, [&](ReplayBuffer&) { freezes_ = std::max(freezes_ - 1, 0); });
  thawed_.notify_all();
}
