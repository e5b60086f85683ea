// Storage for kernels' arrays.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <type_traits>
#include <vector>

namespace fastrl {

inline constexpr int kCacheLine = 64;

// Throws a ValueError that starts with `what` if this machine has less memory than `bytes`, which
// is a double so that a product of sizes cannot wrap around.
void require_memory(double bytes, const char* what);

// Aligned to a cache line, and on huge pages when large, which random access needs to stay out of
// the page tables. Throws as require_memory does, or std::bad_alloc.
void* allocate(int64_t count, size_t item_bytes);
void deallocate(void* items);

// Takes the memory for `more` items now, so that appending them cannot fail.
template <class T>
void reserve_more(std::vector<T>& items, int64_t more) {
  const size_t needed = items.size() + more;
  if (needed > items.capacity()) items.reserve(std::max(needed, 2 * items.capacity()));
}

// A fixed number of uninitialised items. Memory is committed as it is written.
template <class T>
class Array {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Array() = default;
  explicit Array(int64_t size) : items_(static_cast<T*>(allocate(size, sizeof(T)))), size_(size) {}

  int64_t size() const { return size_; }
  T* data() { return items_.get(); }
  const T* data() const { return items_.get(); }
  T& operator[](int64_t i) { return data()[i]; }
  const T& operator[](int64_t i) const { return data()[i]; }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }

 private:
  struct Free {
    void operator()(T* items) const { deallocate(items); }
  };

  std::unique_ptr<T, Free> items_;
  int64_t size_ = 0;
};

}  // namespace fastrl
