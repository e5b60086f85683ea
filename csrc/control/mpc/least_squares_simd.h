// The two passes of the square-root Riccati recursion: factor_stage goes backwards in time, and
// recover_residuals and follow_penalties go forwards. Vectors run along the rows, which are laid
// out as a point is: (x, u, 1), padded by zeros.

#include "control/mpc/closed_loop_simd.h"

// How many rows stage t takes over from the next one.
inline int inherited_rows(const LeastSquares& lsq, int64_t t) {
  return t + 1 < lsq.penalised ? lsq.stages[t + 1].cost_to_go_rows : 0;
}

// The largest entry from row `top` down in the columns from `first` to `last`, each in its unit.
inline Stage::Pivot find_pivot(const Array2d& rows, int top, int first, int last,
                               const double* units, double* largest) {
  for (int c = first - first % kLanes<double>; c < last; c += kLanes<double>) {
    Vec<double> most{};
    for (int r = top; r < rows.rows(); ++r) most = max(abs(load(rows[r] + c)), most);
    store(largest + c, most);
  }
  int column = first, row = top;
  for (int c = first + 1; c < last; ++c) {
    if (largest[c] * units[c] > largest[column] * units[column]) column = c;
  }
  while (row + 1 < rows.rows() && std::abs(rows[row][column]) != largest[column]) ++row;
  return {row, column, 0};
}

// Swaps the pivot's row up to the first one not yet used, and zeroes its column below there.
inline void reflect(Stage& stage, Stage::Pivot pivot) {
  Array2d& rows = stage.rows;
  const int top = stage.pivots.size(), count = rows.rows();
  const int64_t stride = rows.stride();
  if (pivot.row != top) std::swap_ranges(rows[top], rows[top] + stride, rows[pivot.row]);

  double *v = stage.reflectors[top], *entries = rows[0];
  const double inverse = 1 / entries[top * stride + pivot.column];
  double squares = 0;
  for (int r = top; r < count; ++r) {
    v[r] = entries[r * stride + pivot.column] * inverse;
    squares += v[r] * v[r];
  }
  const double norm = std::sqrt(squares);
  v[top] += norm;
  const double factor = pivot.factor = 1 / (norm * v[top]);

  visit_sum(v, rows, top, count, [=](int64_t c, const auto& sums) {
    for (int r = top; r < count; ++r) {
      const Vec<double> share = splat(-factor * v[r]);
      for (size_t k = 0; k < std::size(sums); ++k) {
        double* to = entries + r * stride + c + k * kLanes<double>;
        store(to, mul_add(share, sums[k], load(to)));
      }
    }
  });
  for (int r = top + 1; r < count; ++r) entries[r * stride + pivot.column] = 0;
  stage.pivots.push_back(pivot);
}

// Stacks the later stage's cost-to-go, the penalties and z_t, as functions of the point at t.
inline void stack_rows(LeastSquares& lsq, int64_t t) {
  const int n = lsq.problem.states, m = lsq.problem.inputs, constant = n + m;
  Stage& stage = lsq.stages[t];
  const int inherited = inherited_rows(lsq, t);
  const Array2d& effects = lsq.loop.step(t).effects;
  Array2d& rows = stage.rows;
  rows.reset(inherited + stage.penalties.size() + m, padded(constant + 1));
  int r = 0;
  for (; r < inherited; ++r) {
    const double* later = lsq.stages[t + 1].rows[m + r];
    sum_rows(later, effects, n, rows[r]);
    rows[r][constant] += later[constant];
  }
  for (const Penalty& penalty : stage.penalties) {
    add_multiple(penalty.weight, effects[penalty.entry], rows.stride(), rows[r]);
    rows[r++][constant] -= penalty.weight * penalty.target;
  }
  for (int i = 0; i < m; ++i, ++r) {
    const double* root = &lsq.problem.roots[(t * m + i) * m];
    for (int j = i; j < m; ++j) {
      add_multiple(-root[j], lsq.loop.feedback[t * m + j], rows.stride(), rows[r]);
      rows[r][constant] -= root[j] * lsq.loop.pushes[t * m + j];
    }
    std::copy_n(root, m, rows[r] + n);
  }
}

// Eliminates the input of stage t, which leaves the cost-to-go as a function of its state.
void factor_stage(LeastSquares& lsq, int64_t t) {
  const int n = lsq.problem.states, m = lsq.problem.inputs;
  const double* units = lsq.problem.units.data();
  double* scratch = lsq.scratch[0];
  Stage& stage = lsq.stages[t];
  stack_rows(lsq, t);
  const Array2d& rows = stage.rows;
  // n rows can hold any cost-to-go, but reducing it to those costs more than carrying a few extra.
  const bool reduce = rows.rows() - m > most_cost_to_go_rows(n);
  stage.reflectors.reset(reduce ? m + n : m, padded(rows.rows()));
  stage.pivots.clear();
  for (int k = 0; k < m; ++k) {
    reflect(stage, find_pivot(rows, k, n, n + m, units, scratch));
  }
  for (int k = m; reduce && k < m + n; ++k) {
    const Stage::Pivot pivot = find_pivot(rows, k, 0, n, units, scratch);
    if (!std::isnormal(rows[pivot.row][pivot.column])) break;
    reflect(stage, pivot);
  }
  stage.cost_to_go_rows = (reduce ? int(stage.pivots.size()) : rows.rows()) - m;
}

// An unstable plant whose inputs are held at their bounds amplifies rounding. The same inputs, as
// given by z and the LQR's feedback, would damp it, but can have fewer digits. So each input moves
// towards that value, by at most 1e-11 of its own size.
inline void damp_rounding(LeastSquares& lsq, int64_t t, double* point) {
  const int n = lsq.problem.states, m = lsq.problem.inputs;
  double* departure = lsq.scratch[0];
  for (int j = m - 1; j >= 0; --j) {
    const double* root = &lsq.problem.roots[(t * m + j) * m];
    departure[j] = lsq.departures[t * m + j];
    for (int i = j + 1; i < m; ++i) departure[j] -= root[i] * departure[i];
    departure[j] /= root[j];
  }
  for (int j = 0; j < m; ++j) {
    const double* row = lsq.loop.feedback[t * m + j];
    const double push = lsq.loop.pushes[t * m + j];
    const double gap = dot(row, point, lsq.loop.path.stride()) + push + departure[j] - point[n + j];
    double most_change = 1e-11 * std::abs(point[n + j]), noise = 1e-13 * std::abs(push);
    if (std::abs(gap) < 0.01 * most_change) continue;
    for (int k = 0; k <= n + m; ++k) noise += 1e-13 * std::abs(row[k] * point[k]);
    for (const Penalty& penalty : lsq.stages[t].penalties) {
      if (penalty.entry != n + j || penalty.target != 0) continue;
      // An input that is held at 0 has no size of its own.
      most_change = std::min(10 * noise, 1e-11 * lsq.problem.units[n + j]);
    }
    point[n + j] += std::clamp(gap - std::clamp(gap, -noise, noise), -most_change, most_change);
  }
}

// Fills in the inputs and the later states, from the first state.
void follow_penalties(LeastSquares& lsq, int64_t steps) {
  ClosedLoop& loop = lsq.loop;
  for (int64_t t = 0; t < lsq.penalised; ++t) {
    const Stage& stage = lsq.stages[t];
    double* point = loop.path[t];
    for (int k = lsq.problem.inputs - 1; k >= 0; --k) {
      const int column = stage.pivots[k].column;
      point[column] = -dot(stage.rows[k], point, loop.path.stride()) / stage.rows[k][column];
    }
    damp_rounding(lsq, t, point);
    advance(loop, t);
  }
  follow_feedback(loop, lsq.penalised, steps);
}

// The residual of every row that was stacked, by undoing the reflections. Evaluating the rows on
// the path would multiply its rounding by their weights.
void recover_residuals(LeastSquares& lsq) {
  const int m = lsq.problem.inputs, constant = lsq.problem.size();
  double *carried = lsq.scratch[0], *residuals = lsq.scratch[1];
  const Stage& first = lsq.stages[0];
  for (int r = 0; r < inherited_rows(lsq, -1); ++r) {
    carried[r] = dot(first.rows[m + r], lsq.loop.path[0], first.rows.stride());
  }
  for (int64_t t = 0; t < lsq.penalised; ++t) {
    Stage& stage = lsq.stages[t];
    const int64_t stride = stage.reflectors.stride();
    std::fill_n(residuals, stride, 0);
    std::copy_n(carried, stage.cost_to_go_rows, residuals + m);
    for (int r = m + stage.cost_to_go_rows; r < stage.rows.rows(); ++r) {
      residuals[r] = stage.rows[r][constant];
    }
    for (int k = stage.pivots.size() - 1; k >= 0; --k) {
      const double* v = stage.reflectors[k];
      add_multiple(-stage.pivots[k].factor * dot(v, residuals, stride), v, stride, residuals);
      std::swap(residuals[k], residuals[stage.pivots[k].row]);
    }
    int r = inherited_rows(lsq, t);
    for (Penalty& penalty : stage.penalties) penalty.residual = residuals[r++];
    std::copy_n(residuals + r, m, &lsq.departures[t * m]);
    std::swap(carried, residuals);
  }
}
