#include "base/os.h"

#include <cstdlib>
#include <thread>

#if defined(_WIN32)

#include <io.h>
#include <malloc.h>
#include <windows.h>

namespace fastrl::os {

int available_processors() {
  DWORD_PTR allowed = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  return allowed ? __builtin_popcountll(allowed) : std::thread::hardware_concurrency();
}

double physical_memory_bytes() {
  MEMORYSTATUSEX memory{};
  memory.dwLength = sizeof memory;
  GlobalMemoryStatusEx(&memory);
  return memory.ullTotalPhys;
}

void* allocate(size_t bytes, size_t alignment, bool) { return _aligned_malloc(bytes, alignment); }

void deallocate(void* memory) { _aligned_free(memory); }

int at_fork(void (*)(), void (*)(), void (*)()) { return 0; }

std::FILE* open_file(const std::filesystem::path& path, bool to_write) {
  return _wfopen(path.c_str(), to_write ? L"wb" : L"rb");
}

bool sync_file(std::FILE* file) { return !std::fflush(file) && !_commit(_fileno(file)); }

}  // namespace fastrl::os

#else

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

namespace fastrl::os {

int available_processors() {
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::thread::hardware_concurrency();
}

double physical_memory_bytes() { return double(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE); }

void* allocate(size_t bytes, size_t alignment, bool huge_pages) {
  void* memory = nullptr;
  if (posix_memalign(&memory, huge_pages ? sysconf(_SC_PAGESIZE) : alignment, bytes))
    return nullptr;
#if defined(MADV_HUGEPAGE)
  if (huge_pages) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

void deallocate(void* memory) { std::free(memory); }

int at_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  return pthread_atfork(before, in_parent, in_child);
}

std::FILE* open_file(const std::filesystem::path& path, bool to_write) {
  return std::fopen(path.c_str(), to_write ? "wb" : "rb");
}

bool sync_file(std::FILE* file) { return !std::fflush(file) && !fsync(fileno(file)); }

}  // namespace fastrl::os

#endif
