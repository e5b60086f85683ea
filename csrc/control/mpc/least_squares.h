// The best path when some of its entries are pulled towards values by quadratic penalties.
//
// A path costs |z|^2 more than the LQR's, where z_t = U_t (u_t - the LQR's input in x_t). With the
// penalties that is a least-squares problem, which a square-root Riccati recursion solves in time
// linear in the horizon. Its reflections pivot on rows and columns, so each row keeps its own
// digits however far apart the weights are.
#pragma once

#include <algorithm>
#include <vector>

#include "base/memory.h"
#include "control/mpc/problem.h"

namespace fastrl::mpc {

// A row-major matrix whose rows are padded by zeros to whole cache lines. Unlike a Matrix, it keeps
// its storage when it changes shape, and gives it back to the system when it goes.
class Rows {
 public:
  static constexpr int kBlock = kCacheLine / sizeof(double);

  Rows() = default;
  Rows(int64_t rows, int cols) { reset(rows, cols); }

  // Makes it all zeros, in a new shape.
  void reset(int64_t rows, int cols) {
    rows_ = rows;
    stride_ = (cols + kBlock - 1) / kBlock * kBlock;
    if (entries_.size() < rows * stride_) entries_ = Array<double>(rows * stride_);
    std::fill_n(entries_.data(), rows * stride_, 0.0);
  }

  int64_t rows() const { return rows_; }
  int64_t stride() const { return stride_; }
  double* operator[](int64_t row) { return entries_.data() + row * stride_; }
  const double* operator[](int64_t row) const { return entries_.data() + row * stride_; }

 private:
  Array<double> entries_;
  int64_t rows_ = 0;
  int64_t stride_ = 0;
};

// Adds the square of residual = weight * (entry - target) to the cost.
struct Penalty {
  int entry;
  double weight;
  double target;
  double residual = 0;  // Set by solve(). It is accurate even where entry - target rounds to 0.
};

// One step of the recursion. Each row is an affine function of the step's point, to be squared.
struct Stage {
  struct Pivot {
    int row;
    int column;
    double factor;  // The reflection is I - factor v v'.
  };

  std::vector<Penalty> penalties;  // On this step's input and the next step's state.
  Rows rows;  // The first m give the input, the next the cost-to-go, and the rest are constants.
  int cost_to_go_rows = 0;
  std::vector<Pivot> pivots;
  Rows reflectors;  // The v of each pivot.
};

// All coordinates are measured from the centre that was last set.
class LeastSquares {
 public:
  explicit LeastSquares(const Problem& problem);  // The problem must outlive it.

  // `reference` is (T + 1, n + m), and must live until the next one is set.
  void set_reference(const double* reference);
  void set_centre(const std::vector<double>& centre);  // (n + m)

  const std::vector<Penalty>& penalties(int64_t t) const { return stages_[t].penalties; }
  std::vector<Penalty>& change_penalties(int64_t t);

  // Finds the path from the state `start` (n) up to the state at `steps`, where the penalties must
  // have ended. Only the stages up to the last change are factored again.
  void solve(const double* start, int64_t steps);

  const Rows& path() const { return path_; }                    // (T + 1, n + m + 1): (x, u, 1)
  const std::vector<double>& departures() const { return z_; }  // (T, m)
  const Rows& dynamics() const { return dynamics_; }            // (n, n + m + 1): [A B drift]
  const Rows& feedback() const { return feedback_; }            // (Tm, n + m + 1): the LQR's input

 private:
  void drift_from(const double* point, const double* next, double* out) const;

  const Problem& problem_;
  const double* reference_ = nullptr;
  std::vector<double> centre_;
  std::vector<double> feedforward_;  // (T, m): the LQR's u - u_ref where x = x_ref.
  Rows dynamics_;
  Rows transposed_dynamics_;
  Rows feedback_;
  std::vector<Stage> stages_;
  int64_t penalised_ = 0;  // From this stage on there is no penalty, and the LQR is best.
  int64_t stale_ = 0;      // The stages before this one must be factored again.
  Rows path_;
  std::vector<double> z_;
  Rows scratch_;
};

}  // namespace fastrl::mpc
