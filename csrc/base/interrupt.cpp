#include "base/interrupt.h"

#include <utility>

namespace fastrl {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{50}, kLongestDelay{500};

thread_local InterruptScope* innermost = nullptr;

}  // namespace

InterruptScope::InterruptScope(void (*poll)()) : poll_(poll), outer_(innermost) {
  innermost = this;
}

InterruptScope::~InterruptScope() { innermost = outer_; }

InterruptDelay::InterruptDelay() {
  if (!innermost) return;
  const auto deadline = std::chrono::steady_clock::now() + kLongestDelay;
  next_poll_ = std::exchange(innermost->next_poll_, deadline);
}

InterruptDelay::~InterruptDelay() {
  if (innermost) innermost->next_poll_ = next_poll_;
}

void check_interrupt() {
  InterruptScope* scope = innermost;
  if (!scope) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < scope->next_poll_) return;

  // The first check only starts the clock, so a short call never polls.
  const bool started = scope->next_poll_.time_since_epoch().count() != 0;
  scope->next_poll_ = now + kPollPeriod;
  if (started) scope->poll_();
}

}  // namespace fastrl
