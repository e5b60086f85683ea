// What Q-learning needs of a network of action values, with its target network and its optimiser.
#pragma once

#include <cstdint>
#include <functional>

namespace fastrl::deep::dqn {

// Entries are raw, as the buffer holds them, and values are in the network's own units. Arrays of
// values and slopes are (rows, actions). A call that throws has moved no weight.
class QNetwork {
 public:
  // Why values are wanted: to act, or within an update, to pick the next action or to value it.
  // Only the last is the target network's job.
  enum class Pass { kActing, kRanking, kTarget };

  // loss(values, slopes) returns the loss, and writes its gradient with respect to the values.
  using Loss = std::function<double(const float* values, float* slopes)>;

  virtual ~QNetwork() = default;

  // The result lasts until the next call.
  virtual const float* values(Pass pass, const void* entries, int64_t rows) = 0;

  // Takes the optimiser's step number `count`, from 1. Returns the loss with any terms of its own.
  virtual double step(const void* entries, int64_t rows, const Loss& loss, double learning_rate,
                      int64_t count) = 0;

  virtual void copy_to_target() = 0;

  // Does what nn::Inputs::mute_constants does, to both networks, which changes none of their
  // values.
  virtual void mute_constants() = 0;

  // Whether an update of `rows` is too long for Ctrl-C to wait out.
  virtual bool is_slow(int64_t /*rows*/) const { return false; }
};

}  // namespace fastrl::deep::dqn
