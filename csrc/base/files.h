// Whole files as bytes. Paths are in UTF-8.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace fastrl {

// A file cannot be read or written, or is damaged.
struct FileError : std::runtime_error {
  using runtime_error::runtime_error;
};

std::string read_file(const char* path);

// Writes or replaces the file whole, or leaves it as it was.
void write_file(const char* path, std::string_view bytes);

}  // namespace fastrl
