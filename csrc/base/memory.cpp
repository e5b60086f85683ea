#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <new>

#include "base/errors.h"

namespace fastrl {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

const size_t page_bytes = sysconf(_SC_PAGESIZE);
const double machine_bytes = double(sysconf(_SC_PHYS_PAGES)) * page_bytes;

double gigabytes(double bytes) { return std::round(bytes / 1e8) / 10; }

}  // namespace

void require_memory(double bytes, const char* what) {
  if (bytes > machine_bytes) {
    fail<ValueError>(what, " needs ", gigabytes(bytes), " GB, and this machine has ",
                     gigabytes(machine_bytes), " GB of memory");
  }
}

void* allocate(int64_t count, size_t item_bytes) {
  require_memory(double(uint64_t(count)) * item_bytes, "an array of this size");
  const size_t bytes = count * item_bytes;
  const bool large = bytes >= 2 * kHugePage;
  void* items = nullptr;
  if (posix_memalign(&items, large ? page_bytes : kCacheLine, bytes ? bytes : 1)) {
    throw std::bad_alloc();
  }
#if defined(MADV_HUGEPAGE)
  if (large) madvise(items, bytes, MADV_HUGEPAGE);
#endif
  return items;
}

}  // namespace fastrl
