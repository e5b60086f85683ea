// The backward pass: the best feedback for an expansion, within the input bounds.
//
// It is the Riccati recursion in place on padded rows, with vectors along them. Matrices are laid
// out as in Expansion. `Fixed` is the number of columns if they fit in one cache line, and `Inputs`
// the number of inputs if it is 1 or 2. Otherwise they are 0.

using namespace ilqr;

template <int Fixed, int Inputs>
class BackwardPass {
 public:
  BackwardPass(const Problem& problem, int64_t stride)
      : problem_(problem),
        n_(problem.states),
        stride_(stride),
        storage_(5, stride * stride),
        value_(storage_[0]),
        vf_(storage_[1]),
        q_(storage_[2]),
        swept_(storage_[3]),
        zeros_(storage_[4]),
        inputs_(problem.inputs) {}

  Convexity run(const Path& path, const Expansion& expansion, const double* damping,
                Policy& policy) {
    const int64_t horizon = problem_.horizon, stride = this->stride();
    const int64_t steps_per_check = 1 + (1 << 20) / (stride * stride * stride);
    std::copy_n(expansion.costs[horizon], n_ * stride, value_);
    damp(value_, n_, damping);
    policy.slope = policy.curvature = 0;
    for (int64_t t = horizon - 1, until_check = steps_per_check; t >= 0; --t) {
      // Q = L + F'VF.
      const double* f = expansion.dynamics[t];
      add_product(vf_, {zeros_, 0}, value_, stride, 1, {f, stride}, n_, 1 + n_, columns());
      add_product(q_, {expansion.costs[t], stride}, f + stride + 1, 1, stride, {vf_, stride},
                  n_ + m(), n_, columns());
      damp(q_, n_ + m(), damping);

      if (const int failed = minimise(path.points[t] + n_); failed >= 0) {
        return point_downhill(t, failed, policy);
      }
      record(policy.rows[t], policy);

      // V = Q_xx + Q_xu K. Left alone, its asymmetry would grow as the open loop does.
      add_product(value_, {q_, stride}, q_ + 1 + n_, stride, 1, {policy.rows[t], policy.stride}, n_,
                  m(), 1 + n_);
      for (int i = 1; i < n_; ++i) {
        for (int j = 0; j < i; ++j) {
          double &below = value_[i * stride + 1 + j], &above = value_[j * stride + 1 + i];
          below = above = 0.5 * (below + above);
        }
      }
      if (--until_check == 0) until_check = steps_per_check, check_interrupt();
    }
    return std::isfinite(policy.expected_drop()) ? Convexity::kConvex : Convexity::kSingular;
  }

 private:
  static constexpr int kWidth = kLanes<double>;

  struct Rows {
    const double* first;
    int64_t stride;
  };

  struct Input {
    double step;    // The change to the input so far.
    double target;  // The change that is best with the present inputs held.
    double lowest;  // This and `highest` bound the change.
    double highest;
    bool held;  // At a bound.
  };

  int m() const { return Inputs ? Inputs : problem_.inputs; }
  int64_t stride() const { return Fixed ? Fixed : stride_; }
  int columns() const { return Fixed ? Fixed : 1 + n_ + m(); }
  double* swept(int i) const { return swept_ + i * stride(); }
  const double* q_input(int i) const { return q_ + (n_ + i) * stride(); }

  // out = start + left * right, where `left` is walked by the two steps given. Tiles hang over the
  // last row and column, into padding or the next step's block.
  [[gnu::always_inline]] void add_product(double* out, Rows start, const double* left,
                                          int64_t row_step, int64_t depth_step, Rows right,
                                          int rows, int depth, int cols) const {
    constexpr int kVectors = 8 / kWidth, kRows = Fixed ? std::min(4, kWidth) : kWidth;
    for (int col = 0; col < (Fixed ? Fixed : cols); col += 8) {
      for (int first = 0; first < rows; first += kRows) {
        Vec<double> sums[kRows][kVectors];
        for (int i = 0; i < kRows; ++i) {
          for (int v = 0; v < kVectors; ++v) {
            sums[i][v] = load(start.first + (first + i) * start.stride + col + v * kWidth);
          }
        }
        for (int k = 0; k < depth; ++k) {
          for (int i = 0; i < kRows; ++i) {
            const auto factor = splat(left[(first + i) * row_step + k * depth_step]);
            for (int v = 0; v < kVectors; ++v) {
              const auto other = load(right.first + k * right.stride + col + v * kWidth);
              sums[i][v] = mul_add(factor, other, sums[i][v]);
            }
          }
        }
        for (int i = 0; i < kRows; ++i) {
          for (int v = 0; v < kVectors; ++v) {
            store(out + (first + i) * stride() + col + v * kWidth, sums[i][v]);
          }
        }
      }
    }
  }

  void damp(double* rows, int count, const double* damping) const {
    for (int i = 0; damping && i < count; ++i) rows[i * stride() + 1 + i] += damping[i];
  }

  // Gauss-Jordan on the inputs' rows of Q, pivoting on those not held. A free input's row then
  // gives minus its best change, and a held one's the slope against its bound. Returns the first
  // input whose pivot is not positive, or -1.
  [[gnu::always_inline]] int sweep() {
    if (Inputs == 2 && !inputs_[0].held && !inputs_[1].held && sweep_both()) return -1;
    for (int i = 0; i < m(); ++i) {
      for (int j = 0; j < columns(); j += kWidth) store(swept(i) + j, load(q_input(i) + j));
    }
    for (int p = 0; p < m(); ++p) {
      if (inputs_[p].held) continue;
      const int col = 1 + n_ + p;
      double* const pivot = swept(p);
      if (!(pivot[col] > 1e-13 * std::abs(q_input(p)[col]))) return p;
      const double reciprocal = 1 / pivot[col];
      for (int i = 0; i < m(); ++i) {
        if (i == p) continue;
        double* const row = swept(i);
        const auto factor = splat(-row[col] * reciprocal);
        for (int j = 0; j < columns(); j += kWidth) {
          store(row + j, mul_add(factor, load(pivot + j), load(row + j)));
        }
      }
      for (int j = 0; j < columns(); j += kWidth) store(pivot + j, reciprocal * load(pivot + j));
    }
    return -1;
  }

  // Two pivots by Cramer's rule, which waits for one division and not two, if that is accurate.
  [[gnu::always_inline]] bool sweep_both() {
    const double *first = q_input(0), *second = q_input(1);
    const double a = first[1 + n_], b = first[2 + n_], c = second[1 + n_], d = second[2 + n_];
    const double determinant = a * d - b * c, reciprocal = 1 / determinant;
    if (!(a > 0 && determinant > 1e-3 * std::abs(a * d) && std::isnormal(reciprocal))) return false;
    for (int j = 0; j < columns(); j += kWidth) {
      const auto one = load(first + j), other = load(second + j);
      store(swept(0) + j, reciprocal * mul_add(splat(d), one, -b * other));
      store(swept(1) + j, reciprocal * mul_add(splat(a), other, -c * one));
    }
    return true;
  }

  // Minimises Q over the inputs' box by holding and releasing one at a time. Returns as sweep().
  [[gnu::always_inline]] int minimise(const double* u) {
    bool untouched = true;
    for (int i = 0; i < m(); ++i) {
      const double lowest = problem_.u_min[i] - u[i], highest = problem_.u_max[i] - u[i];
      inputs_[i] = {0, 0, lowest, highest, false};
      if (lowest == 0 || highest == 0) {
        inputs_[i].held = is_pressed(inputs_[i], q_input(i)[0]);
        untouched = false;
      }
    }
    for (int changes_left = 8 * m();; --changes_left) {  // The cap is for cycles due to rounding.
      if (const int failed = sweep(); failed >= 0) return failed;
      if (std::exchange(untouched, false) && take_free_minimum()) return -1;
      if (changes_left == 0 || !change_held()) return -1;
    }
  }

  bool take_free_minimum() {
    for (int i = 0; i < m(); ++i) {
      const double step = -swept(i)[0];
      if (step < inputs_[i].lowest || step > inputs_[i].highest) return false;
    }
    for (int i = 0; i < m(); ++i) inputs_[i].step = -swept(i)[0];
    return true;
  }

  static bool is_pressed(const Input& input, double slope) {
    return (input.step == input.lowest && slope >= 0) ||
           (input.step == input.highest && slope <= 0);
  }

  // Moves towards the minimum over the free inputs. Holds the first to meet a bound or, if none
  // does, releases one that is pulled away from its own. Returns whether either happened.
  bool change_held() {
    Input *blocked = nullptr, *pulled = nullptr;
    double length = 1;
    for (int i = 0; i < m(); ++i) {
      Input& input = inputs_[i];
      double slope = swept(i)[0];
      for (int j = 0; j < m(); ++j) {
        if (inputs_[j].held) slope += swept(i)[1 + n_ + j] * inputs_[j].step;
      }
      input.target = input.held ? input.step : -slope;
      if (input.held && !is_pressed(input, slope)) pulled = &input;
      if (input.target < input.lowest || input.target > input.highest) {
        const double room = (bounded_target(input) - input.step) / (input.target - input.step);
        if (room <= length) length = room, blocked = &input;
      }
    }
    for (Input& input : inputs_) {
      input.step = blocked ? input.step + length * (input.target - input.step) : input.target;
    }
    if (blocked) {
      blocked->step = bounded_target(*blocked);
      blocked->held = true;
    } else if (pulled) {
      pulled->held = false;
    }
    return blocked || pulled;
  }

  static double bounded_target(const Input& input) {
    return min(max(input.target, input.lowest), input.highest);
  }

  void record(double* rows, Policy& policy) const {
    Vec<double> lanes;
    for (int lane = 0; lane < kWidth; ++lane) lanes[lane] = lane;
    for (int i = 0; i < m(); ++i, rows += policy.stride) {
      const Input& input = inputs_[i];
      for (int j = 0; j < (Fixed ? Fixed : 1 + n_); j += kWidth) {
        const auto gains = input.held ? Vec<double>{} : -load(swept(i) + j);
        store(rows + j, lanes == double(-j) ? splat(input.step) : gains);
      }
      double pull = 0;
      for (int j = 0; j < m(); ++j) pull += q_input(i)[1 + n_ + j] * inputs_[j].step;
      policy.slope += input.step * q_input(i)[0];
      policy.curvature += input.step * pull;
    }
  }

  // If the failed pivot is negative, leaves the policy that moves its input by 1 at step t.
  Convexity point_downhill(int64_t t, int failed, Policy& policy) const {
    const int col = 1 + n_ + failed;
    if (!(swept(failed)[col] < 0)) return Convexity::kSingular;
    std::fill(policy.rows[0], policy.rows[t + 1], 0.0);
    for (double* row = policy.rows[t + 1]; row < policy.rows[problem_.horizon];
         row += policy.stride) {
      row[0] = 0;
    }
    for (int i = 0; i < failed; ++i) {
      if (!inputs_[i].held) policy.rows[t][i * policy.stride] = -swept(i)[col];
    }
    policy.rows[t][failed * policy.stride] = 1;
    policy.slope = 0;
    policy.curvature = swept(failed)[col];
    return Convexity::kSaddle;
  }

  const Problem& problem_;
  const int n_;
  const int64_t stride_;
  Array2d storage_;
  double* const value_;  // V: the cost to go from the next step.
  double* const vf_;     // V times the dynamics F.
  double* const q_;      // Q: the cost of this step and the rest, in (x, u).
  double* const swept_;  // The inputs' rows of Q, after sweep().
  const double* const zeros_;
  std::vector<Input> inputs_;
};

// Writes `policy`. `damping` (n + m), unless it is null, is added to the diagonal of every step's
// Hessian in (x, u). The inputs on `path` say how much room is left to their bounds.
inline Convexity backward_pass(const Problem& problem, const Path& path, const Expansion& expansion,
                               const double* damping, Policy& policy) {
  const auto run = [&](auto pass) { return pass.run(path, expansion, damping, policy); };
  if (expansion.stride > 8) return run(BackwardPass<0, 0>(problem, expansion.stride));
  if (problem.inputs == 1) return run(BackwardPass<8, 1>(problem, 8));
  if (problem.inputs == 2) return run(BackwardPass<8, 2>(problem, 8));
  return run(BackwardPass<8, 0>(problem, 8));
}
