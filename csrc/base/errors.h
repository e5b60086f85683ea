// Kernels report failure by exception. The bindings turn each kind into its Python namesake, and
// the C table into a status code.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace fastrl {

struct ValueError : std::invalid_argument {
  using invalid_argument::invalid_argument;
};

struct IndexError : std::out_of_range {
  using out_of_range::out_of_range;
};

struct LinAlgError : std::runtime_error {
  using runtime_error::runtime_error;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.precision(9);
  (text << ... << parts);
  return text.str();
}

// Takes its parts by value and stays out of line, so a check costs a hot loop one branch.
template <class Error, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Parts... parts) {
  throw Error(concat(parts...));
}

}  // namespace fastrl
