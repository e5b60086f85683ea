// Lets the host stop a long call, as Python does on Ctrl-C, without the kernels knowing the host.
#pragma once

#include <chrono>

namespace fastrl {

// While one lives, check_interrupt() on its thread calls `poll`, which stops the call by throwing.
class InterruptScope {
 public:
  explicit InterruptScope(void (*poll)());
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  friend void check_interrupt();
  friend class InterruptDelay;

  void (*poll_)();
  InterruptScope* outer_;
  std::chrono::steady_clock::time_point next_poll_{};
};

// Holds interrupts back while it lives, so that some work is done whole or not begun.
struct UninterruptedScope : InterruptScope {
  UninterruptedScope() : InterruptScope([] {}) {}
};

// Holds off interrupts while it lives, but for half a second at most, so that work that is better
// not torn can end first.
class InterruptDelay {
 public:
  InterruptDelay();
  ~InterruptDelay();
  InterruptDelay(const InterruptDelay&) = delete;
  InterruptDelay& operator=(const InterruptDelay&) = delete;

 private:
  std::chrono::steady_clock::time_point next_poll_{};
};

// Reads the clock and polls at most 20 times a second. parallel_for calls it between blocks; a
// serial loop calls it every millisecond or so.
void check_interrupt();

}  // namespace fastrl
