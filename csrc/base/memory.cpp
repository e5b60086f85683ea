#include "base/memory.h"

#include <cmath>
#include <new>

#include "base/errors.h"
#include "base/os.h"

namespace fastrl {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

double gigabytes(double bytes) { return std::round(bytes / 1e8) / 10; }

}  // namespace

void require_memory(double bytes, const char* what) {
  static const double machine_bytes = os::physical_memory_bytes();
  if (bytes > machine_bytes) {
    fail<ValueError>(what, " needs ", gigabytes(bytes), " GB, and this machine has ",
                     gigabytes(machine_bytes), " GB of memory");
  }
}

void* allocate(int64_t count, size_t item_bytes) {
  require_memory(double(uint64_t(count)) * item_bytes, "an array of this size");
  const size_t bytes = count * item_bytes;
  void* items = os::allocate(bytes ? bytes : 1, kCacheLine, bytes >= 2 * kHugePage);
  if (!items) throw std::bad_alloc();
  return items;
}

void deallocate(void* items) { os::deallocate(items); }

}  // namespace fastrl
