// Linear plants with quadratic costs, as the control kernels take them.
#pragma once

#include <algorithm>
#include <cstdint>

namespace fastrl {

// Dense row-major matrices, `stride` doubles apart. With a stride of 0, one serves for all.
struct Stack {
  const double* operator[](int64_t index) const { return data + index * stride; }

  const double* data = nullptr;
  int64_t stride = 0;
};

// Plants x <- Ax + Bu with stage costs x'Qx + u'Ru + 2x'Nu. N may be left null.
struct LqProblems {
  int size() const { return std::max(states, inputs); }

  int64_t count;
  int states;
  int inputs;
  Stack A, B, Q, R, N;
};

// Weights count as symmetric within this share of sqrt(|q_ii q_jj|), or of the two entries if they
// are larger. That lets through those that were computed in float32, in any units.
inline constexpr double kAsymmetry = 1e-6;

// Each throws a ValueError that names the fault.
void check_sizes(const LqProblems& problems);
void check_entries(const LqProblems& problems, int64_t index);
void check_weights(const char* name, const Stack& stack, int64_t index, int size);

}  // namespace fastrl
