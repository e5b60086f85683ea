// A replay buffer that threads share, and that a forked child finds whole: the C table's handle.
#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

#include "replay/buffer.h"

namespace fastrl {

// The host's global lock, such as Python's. `release` returns null if this thread did not hold it.
struct HostLock {
  void* (*release)() = []() -> void* { return nullptr; };
  void (*reacquire)(void* released) = nullptr;
};
inline HostLock host_lock;

}  // namespace fastrl

struct fastrl_replay {
  fastrl_replay(const fastrl::ReplayOptions& options, fastrl::Random random);
  ~fastrl_replay();

  int64_t size() { return read(&fastrl::ReplayBuffer::size); }
  void add(const fastrl_steps& steps);
  void sample(const fastrl_batch& batch);
  void update_priorities(int64_t count, const int64_t* ids, const double* errors);

  // For calls of many megabytes. They reach check_interrupt(), and never with the mutex held.
  void add_interruptibly(const fastrl_steps& steps);
  void sample_interruptibly(const fastrl_batch& batch);

  // Between these, calls that write wait. That lets the host read the rows at its own pace.
  void freeze();
  void thaw();

  // For a caller that has frozen the buffer, or has not shared it yet.
  fastrl::ReplayBuffer& unlocked() { return buffer_; }

  enum class Access { kRead, kWrite };

  // Runs call(buffer), which copies about `bytes`, under the mutex. A short call that need not wait
  // keeps the host's lock. Any other gives it up, so the mutex's holder never waits for the host.
  template <class Call>
  void locked(Access access, double bytes, Call call) {
    const auto may_start = [&] { return access == Access::kRead || freezes_ == 0; };
    if (bytes < kLongCallBytes) {
      const std::unique_lock lock(mutex_, std::try_to_lock);
      if (lock && may_start()) return call(buffer_);
    }

    // Not in a destructor: at exit, Python ends a daemon thread by unwinding from `reacquire`.
    void* released = fastrl::host_lock.release();
    std::exception_ptr error;
    try {
      std::unique_lock lock(mutex_);
      thawed_.wait(lock, may_start);
      call(buffer_);
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    if (released) fastrl::host_lock.reacquire(released);
    if (error) std::rethrow_exception(error);
  }

  // The result of a short call that changes no row.
  template <class Call, class Result = std::invoke_result_t<Call, fastrl::ReplayBuffer&>>
  Result read(Call call) {
    Result result{};
    locked(Access::kRead, 0, [&](auto& buffer) { result = std::invoke(call, buffer); });
    return result;
  }

 private:
  static constexpr double kLongCallBytes = 1 << 20;
  static const int fork_handlers_;

  fastrl::ReplayBuffer buffer_;
  std::mutex mutex_;
  std::condition_variable thawed_;
  int freezes_ = 0;
};
