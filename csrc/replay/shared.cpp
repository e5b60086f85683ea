#include "replay/shared.h"

#include <pthread.h>

#include <new>
#include <unordered_set>

namespace fastrl {

HostLock host_lock;

namespace {

std::mutex registry_mutex;
auto& registry = *new std::unordered_set<fastrl_replay*>;  // Outlives every buffer.

}  // namespace
}  // namespace fastrl

using namespace fastrl;

// A fork waits for the calls in progress, as their threads will not exist in the child.
const int fastrl_replay::fork_handlers_ = pthread_atfork(
    [] {
      registry_mutex.lock();
      for (fastrl_replay* shared : registry) shared->mutex_.lock();
    },
    [] {
      for (fastrl_replay* shared : registry) shared->mutex_.unlock();
      registry_mutex.unlock();
    },
    [] {
      for (fastrl_replay* shared : registry) {
        shared->freezes_ = 0;
        new (&shared->thawed_) std::condition_variable;
        shared->mutex_.unlock();
      }
      registry_mutex.unlock();
    });

fastrl_replay::fastrl_replay(const ReplayOptions& options, Random random)
    : buffer_(options, random) {
  const std::lock_guard lock(registry_mutex);
  registry.insert(this);
}

fastrl_replay::~fastrl_replay() {
  const std::lock_guard lock(registry_mutex);
  registry.erase(this);
}

int64_t fastrl_replay::size() {
  int64_t size = 0;
  locked(Access::kRead, 0, [&](ReplayBuffer& buffer) { size = buffer.size(); });
  return size;
}

void fastrl_replay::add(const fastrl_steps& steps) {
  locked(Access::kWrite, double(steps.count) * buffer_.transition_bytes(),
         [&](ReplayBuffer& buffer) { buffer.add(steps); });
}

void fastrl_replay::sample(const fastrl_batch& batch) {
  locked(Access::kRead, double(batch.size) * buffer_.transition_bytes(),
         [&](ReplayBuffer& buffer) { buffer.sample(batch); });
}

void fastrl_replay::freeze() {
  locked(Access::kRead, 0, [&](ReplayBuffer&) { ++freezes_; });
}

void fastrl_replay::thaw() {
  locked(Access::kRead, 0, [&](ReplayBuffer&) { freezes_ = std::max(freezes_ - 1, 0); });
  thawed_.notify_all();
}
