// What stands between a C caller and the kernels: checks of pointers and sizes, and statuses.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "base/errors.h"
#include "fastrl.h"

namespace fastrl::capi {

// A solver cannot reach its tolerance.
struct ConvergenceError : std::runtime_error {
  using runtime_error::runtime_error;
};

// Keeps the message for fastrl_last_error, and returns the status that stands for it.
fastrl_status report(const std::exception& error);

// No exception may cross into C. Only ours are caught, as Python ends a thread by unwinding it.
template <class Call>
fastrl_status guarded(Call call) {
  try {
    call();
    return FASTRL_OK;
  } catch (const std::exception& error) {
    return report(error);
  }
}

template <class T>
T* not_null(const char* name, T* pointer) {
  if (!pointer) fail<ValueError>(name, ": must not be NULL");
  return pointer;
}

// An array with no items may be null, as an empty vector's is.
inline void require_array(const char* name, const void* items, int64_t size) {
  if (size < 0) fail<ValueError>(name, ": cannot have a size of ", size);
  if (size) not_null(name, items);
}

// What is `needed` is a double, so that a product of sizes cannot wrap around to the size given.
inline void require_array(const char* name, const void* items, int64_t size, double needed) {
  if (size != needed) fail<ValueError>(name, ": must have a size of ", needed, ", not ", size);
  require_array(name, items, size);
}

// Gives the caller the handle that `make` returns, or else null.
template <class Handle, class Make>
fastrl_status hand_over(const char* name, Handle** handle, Make make) {
  return guarded([&] {
    *not_null(name, handle) = nullptr;
    *handle = make();
  });
}

// An array of doubles, which may be null.
struct Doubles {
  const char* name;
  const double* items;
  int64_t size;
};

// Throws if a kernel would write over what it has still to read.
void require_apart(Doubles output, std::initializer_list<Doubles> others);

}  // namespace fastrl::capi
