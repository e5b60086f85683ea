// A trajectory problem, and the two forms that iLQR keeps of it: a path, and its local model.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <exception>
#include <vector>

#include "base/memory.h"

namespace fastrl::ilqr {

// Thrown when a callback fails, with the two words that it left for its host.
struct CallbackFailed : std::exception {
  explicit CallbackFailed(const int64_t* left) : words{left[0], left[1]} {}

  int64_t words[2];
};

// A function of the step and of a point: the state followed by the input. One call does `count`
// steps from t on, with their points, and their results, one after another. Any thread may call it.
struct Function {
  // Coordinate i of point k is points[k * across + i * along]. Returns 0 on failure.
  using Callback = int32_t (*)(void* failure, const void* params, int64_t t, int64_t count,
                               const double* points, int64_t across, int64_t along, double* out);

  explicit operator bool() const { return callback; }

  void operator()(int64_t t, int64_t count, const double* points, double* out) const {
    int64_t words[2];
    if (!callback(words, params, t, count, points, axes, 1, out)) throw CallbackFailed(words);
  }

  // For probes, which go by axis and may leave the domain. Returns whether the call succeeded.
  bool attempt(int64_t t, int64_t count, const double* points, int64_t stride, double* out) const {
    int64_t words[2];
    return callback(words, params, t, count, points, 1, stride, out);
  }

  Callback callback;
  const void* params;
  const char* name;
  int axes;
  int outputs;
  bool is_cost;
};

// Minimise the sum of cost(x_t, u_t) and final_cost(x_T) along x_{t+1} = dynamics(x_t, u_t).
struct Problem {
  int size() const { return states + inputs; }
  const Function& cost_at(int64_t t) const { return t < horizon ? cost : final_cost; }

  int states;
  int inputs;
  int64_t horizon;
  const double* u_min;
  const double* u_max;
  Function dynamics;
  Function cost;
  Function final_cost;
  // Each is optional, and writes its parts one after the other.
  Function dynamics_derivatives;    // f_x, f_u
  Function cost_derivatives;        // l_x, l_u, l_xx, l_uu, l_xu
  Function final_cost_derivatives;  // l_x, l_xx
};

// By bits, which vectorises: only an exponent of all ones carries into the sign.
inline bool all_finite(const double* values, int64_t count) {
  uint64_t carries = 0;
  for (int64_t i = 0; i < count; ++i) {
    uint64_t bits;
    std::memcpy(&bits, values + i, sizeof bits);
    carries |= (bits & uint64_t{0x7ff} << 52) + (uint64_t{1} << 52);
  }
  return !(carries >> 63);
}

// Blocks of zeros, all of one size.
class Blocks {
 public:
  Blocks(int64_t count, int64_t size) : items_(count * size), size_(size) { clear(); }
  Blocks(const Blocks& other) : items_(other.items_.size()), size_(other.size_) {
    std::copy(other.items_.begin(), other.items_.end(), items_.begin());
  }
  Blocks(Blocks&&) = default;
  Blocks& operator=(Blocks&&) = default;

  int64_t size() const { return size_; }  // Of a block.
  void clear() { std::fill(items_.begin(), items_.end(), 0.0); }
  double* operator[](int64_t i) { return items_.data() + i * size_; }
  const double* operator[](int64_t i) const { return items_.data() + i * size_; }

 private:
  Array<double> items_;
  int64_t size_;
};

struct Path {
  explicit Path(const Problem& p) : points(p.horizon + 1, p.size()), costs(p.horizon + 1) {}

  Blocks points;  // The last one's input stays 0.
  std::vector<double> costs;
  double total = 0;
  double magnitude = 0;     // The sum of |costs|, which rounding is relative to.
  double variation = 0;     // At most that: what the steps pay above the cheapest of them.
  bool rolled_out = false;  // Each state is what the dynamics make of the point before.
};

// Rows have a column for each of (1, x, u), so that a gradient rides along with its Hessian, and
// are padded with zeros to whole cache lines.
inline int64_t row_stride(int columns) { return (int64_t{columns} + 7) / 8 * 8; }

// Linear dynamics and a quadratic cost for each step, in deviations from a path.
struct Expansion {
  explicit Expansion(const Problem& p)
      : stride(row_stride(1 + p.size())),
        dynamics(p.horizon + 1, (1 + p.states) * stride),
        costs(p.horizon + 1, p.size() * stride) {
    for (int64_t t = 0; t < p.horizon; ++t) dynamics[t][0] = 1;
  }

  // The derivatives of the next state's coordinate j, and of the cost, along axis i.
  double& jacobian(int64_t t, int j, int i) { return dynamics[t][(1 + j) * stride + 1 + i]; }
  double& slope(int64_t t, int i) { return costs[t][i * stride]; }
  double& hessian(int64_t t, int i, int k) { return costs[t][i * stride + 1 + k]; }
  double& curvature(int64_t t, int i) { return hessian(t, i, i); }

  int64_t stride;
  Blocks dynamics;  // Maps (1, x, u) to the next (1, x). The last block is padding.
  Blocks costs;     // A row for each of (x, u): its slope, then its second derivatives.
};

}  // namespace fastrl::ilqr
