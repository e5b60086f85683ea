// Linear plants with quadratic costs, as the control kernels take them.
#pragma once

#include <algorithm>
#include <cstdint>

namespace fastrl::riccati {

// Dense row-major matrices, `stride` doubles apart. With a stride of 0, one serves for all.
struct Stack {
  const double* operator[](int64_t index) const { return data + index * stride; }

  const double* data = nullptr;
  int64_t stride = 0;
};

// `count` plants x <- Ax + Bu with stage costs x'Qx + u'Ru + 2x'Nu, in any consistent units.
struct Problems {
  int size() const { return std::max(states, inputs); }

  int64_t count;
  int states;           // n
  int inputs;           // m
  Stack A, B, Q, R, N;  // Of (n, n), (n, m), (n, n), (m, m) and (n, m). A null N stands for 0.
};

// Weights count as symmetric within this share of sqrt(|q_ii q_jj|), or of the two entries if they
// are larger. That lets through those that were computed in float32, in any units.
inline constexpr double kAsymmetry = 1e-6;

// Each throws a ValueError that names the fault: sizes that are negative or beyond the machine's
// memory, or in matrix `index` an entry that is not finite or a weight that is not symmetric.
void check_sizes(const Problems& problems);
void check_entries(const Problems& problems, int64_t index);
void check_weights(const char* name, const Stack& stack, int64_t index, int size);

}  // namespace fastrl::riccati
