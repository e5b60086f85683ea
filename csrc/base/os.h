// The calls that differ between POSIX and Windows. No other file makes any.
#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>

namespace fastrl::os {

// Those that this process may run on.
int available_processors();

double physical_memory_bytes();

// Returns null on failure. With `huge_pages` it starts on a page, and asks for such pages if the
// system gives them without privileges.
void* allocate(size_t bytes, size_t alignment, bool huge_pages);
void deallocate(void* memory);

// As pthread_atfork. Windows never forks.
int at_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// As fopen in binary mode, but for any name that the file system allows.
std::FILE* open_file(const std::filesystem::path& path, bool to_write);

// Waits until what has been written is on the disk. On failure, sets errno and returns false.
bool sync_file(std::FILE* file);

}  // namespace fastrl::os
