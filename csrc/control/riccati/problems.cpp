// The checks of a problem's sizes and entries.

#include <algorithm>
#include <cmath>
#include <string>

#include "base/errors.h"
#include "base/memory.h"
#include "control/riccati/riccati.h"

namespace fastrl::riccati {
namespace {

constexpr double kRounding = 2e-14;  // What sums of large entries leave in the place of a zero.

std::string in_matrix(const Stack& stack, int64_t index) {
  return stack.stride ? concat(" of matrix ", index) : "";
}

void check_finite(const char* name, const Stack& stack, int64_t index, int64_t rows, int64_t cols) {
  const double* a = stack[index];
  for (int64_t at = 0; a && at < rows * cols; ++at) {
    if (std::isfinite(a[at])) continue;
    fail<ValueError>(name, ": must be finite, not ", a[at], " at index (", at / cols, ", ",
                     at % cols, ")", in_matrix(stack, index));
  }
}

}  // namespace

void check_sizes(const Problems& p) {
  if (p.count < 0 || p.states < 0 || p.inputs < 0) fail<ValueError>("sizes must not be negative");
  constexpr double kWorkingMatrices = 40;  // About the most that refinement holds at once.
  require_memory(kWorkingMatrices * p.size() * p.size() * sizeof(double), "a plant of this size");
}

void check_weights(const char* name, const Stack& stack, int64_t index, int64_t size) {
  check_finite(name, stack, index, size, size);
  const double* a = stack[index];
  double largest = 0;
  for (int64_t at = 0; at < size * size; ++at) largest = std::max(largest, std::abs(a[at]));
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = i + 1; j < size; ++j) {
      const double upper = a[i * size + j], lower = a[j * size + i];
      if (upper == lower) continue;
      const double diagonal =
          std::sqrt(std::abs(a[i * size + i])) * std::sqrt(std::abs(a[j * size + j]));
      const double scale = std::max({diagonal, std::abs(upper), std::abs(lower)});
      if (std::abs(upper - lower) <= kAsymmetry * scale + kRounding * largest) continue;
      fail<ValueError>(name, ": must be symmetric, but has ", upper, " at (", i, ", ", j, ") and ",
                       lower, " at (", j, ", ", i, ")", in_matrix(stack, index));
    }
  }
}

void check_entries(const Problems& p, int64_t index) {
  check_finite("A", p.A, index, p.states, p.states);
  check_finite("B", p.B, index, p.states, p.inputs);
  check_weights("Q", p.Q, index, p.states);
  check_weights("R", p.R, index, p.inputs);
  check_finite("N", p.N, index, p.states, p.inputs);
}

}  // namespace fastrl::riccati
