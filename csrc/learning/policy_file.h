// The flat file that holds a policy. docs/c-library.md gives its layout.
#pragma once

#include <string>
#include <string_view>

#include "learning/policy.h"

namespace fastrl {

std::string write_policy(const PolicyParts& parts);

// Throws a FileError that starts with `source` if the bytes are damaged, or are of a later format.
// Whether the parts fit together is for Policy to check.
PolicyParts read_policy(std::string_view bytes, const char* source);

// 64-bit FNV-1a, which any change to a single byte alters. A file ends in that of all its others.
uint64_t checksum(std::string_view bytes);

}  // namespace fastrl
