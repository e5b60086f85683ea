// The one way that kernels call a user's compiled functions. fastrl/_numba/callbacks.py is the
// other side of it.
#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <utility>

namespace fastrl {

// An exception cannot cross from Numba into C++, so it travels as Numba's own two words for it.
struct Failure {
  int64_t status;
  int64_t details;
};

// The first three words of every frame. A subject derives from it and adds its arguments, each a
// pointer, an int64_t or a double. A frame belongs to one thread.
struct Frame {
  const void* context;  // Callback::context.
  Failure failure;      // Written by a callback that returns 0.
};

// The bindings turn this into the exception that the user's function raised.
struct CallbackFailed : std::exception {
  explicit CallbackFailed(Failure failure, std::string note = {})
      : failure(failure), note(std::move(note)) {}

  Failure failure;
  std::string note;  // Where it happened, for the exception's notes.
};

// A function over the rows of a frame from `begin` up to `end`. Any thread may call it.
template <class Arguments>
struct Callback {
  using Function = int32_t (*)(Arguments* frame, int64_t begin, int64_t end);

  // From the addresses that Python holds. A `function` of 0 stands for none.
  static Callback at(uintptr_t function, uintptr_t params) {
    return {reinterpret_cast<Function>(function), reinterpret_cast<const void*>(params)};
  }

  explicit operator bool() const { return function; }

  // Returns whether the call succeeded.
  bool attempt(Arguments& frame, int64_t begin, int64_t end) const {
    // A needless store would stall a callback that copies its frame with wide loads.
    if (frame.context != context) frame.context = context;
    return function(&frame, begin, end);
  }

  void operator()(Arguments& frame, int64_t begin, int64_t end) const {
    if (__builtin_expect(!attempt(frame, begin, end), 0)) throw CallbackFailed(frame.failure);
  }

  Function function = nullptr;
  const void* context = nullptr;  // The user's `params`, or the object of a function in C++.
};

}  // namespace fastrl
