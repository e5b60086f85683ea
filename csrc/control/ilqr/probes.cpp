#include "control/ilqr/probes.h"

namespace fastrl::ilqr {

Probes::Probes(const Function& function, int count, const Axis* axes)
    : function(function),
      axes(axes),
      count(count),
      size(count * function.outputs),
      by_axis_(4 * int64_t{function.axes} * count),
      by_value_((9 + 2 * int64_t{function.axes}) * size) {}

void Probes::centre_on(const Path& path, int64_t t) {
  first = t;
  for (int i = 0; i < function.axes; ++i) {
    for (int k = 0; k < count; ++k) centres(i)[k] = moved(i)[k] = path.points[t + k][i];
  }
  if (function.is_cost) {
    std::copy_n(&path.costs[t], count, values());
  } else if (path.rolled_out) {
    for (int j = 0; j < function.outputs; ++j) {
      for (int k = 0; k < count; ++k) values()[j * count + k] = path.points[t + k + 1][j];
    }
  } else {
    std::fill_n(values(), size, 0.0);
    evaluate(0, count, values());
  }
}

void Probes::set_steps(int i, int begin, int end, double step, int side, int reach) {
  std::fill(steps(i) + begin, steps(i) + end, side < 0 ? -step : step);
  std::fill(one_sided(i) + begin, one_sided(i) + end, side ? 1.0 : 0.0);
  const double low = axes[i].lower + reach * step, high = axes[i].upper - reach * step;
  if (std::isinf(low) && std::isinf(high)) return;
  for (int k = begin; k < end; ++k) {
    const double at = centres(i)[k];
    if (at < low || at > high) steps(i)[k] = at < low ? step : -step, one_sided(i)[k] = 1;
  }
}

void Probes::take(int i, int begin, int end, std::initializer_list<int> probes) {
  for (const int n : probes) move(i, begin, end, n), evaluate(begin, end, changes(i, n));
  move_back(i, begin, end);
}

void Probes::move(int i, int begin, int end, int n) {
  for (int k = begin; k < end; ++k) {
    moved(i)[k] = centres(i)[k] + steps(i)[k] * multiple(n, one_sided(i)[k]);
  }
}

void Probes::move_back(int i, int begin, int end) {
  std::copy(centres(i) + begin, centres(i) + end, moved(i) + begin);
}

void Probes::evaluate(int begin, int end, double* changes) {
  double* const results = by_value(1);
  const int outputs = function.outputs;
  if (!function.attempt(first + begin, end - begin, moved(0) + begin, count, results)) {
    if (end - begin > 1) {
      for (int k = begin; k < end; ++k) evaluate(k, k + 1, changes);
      return;
    }
    std::fill_n(results, outputs, NAN);
  }
  for (int j = 0; j < outputs; ++j) {
    for (int k = begin; k < end; ++k) {
      changes[j * count + k] = results[(k - begin) * outputs + j] - values()[j * count + k];
    }
  }
}

void Probes::write_slopes(int i, const double* slopes, Expansion& expansion) const {
  const int64_t stride = (function.is_cost ? expansion.costs : expansion.dynamics).size();
  for (int j = 0; j < function.outputs; ++j) {
    double* to = function.is_cost ? &expansion.slope(first, i) : &expansion.jacobian(first, j, i);
    for (int k = 0; k < count; ++k) to[k * stride] = *slopes++;
  }
}

}  // namespace fastrl::ilqr
