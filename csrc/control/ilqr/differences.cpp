#include "control/ilqr/differences.h"

#include <utility>

#define FASTRL_KERNELS "control/ilqr/differences_simd.h"
#include "base/each_level.h"

namespace fastrl::ilqr {

Probes::Probes(const Function& function, int count, const Axis* axes)
    : function(function),
      axes(axes),
      count(count),
      size(count * function.outputs),
      by_axis_(size ? 4 * int64_t{function.axes} * count : 0),
      by_value_((9 + 2 * int64_t{function.axes}) * size) {}

void Probes::centre_on(const Path& path, int64_t t) {
  first = t;
  for (int i = 0; i < function.axes; ++i) {
    for (int k = 0; k < count; ++k) centres(i)[k] = moved(i)[k] = path.points[t + k][i];
  }
  const bool dynamics = function.role == Function::kDynamics;
  if (function.role == Function::kCost) {
    std::copy_n(&path.costs[t], count, values());
  } else if (path.rolled_out || !dynamics) {
    const Array2d& rows = dynamics ? path.points : path.constraints;
    for (int j = 0; j < function.outputs; ++j) {
      for (int k = 0; k < count; ++k) values()[j * count + k] = rows[t + k + dynamics][j];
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
  for (const int j : function.angles) {
    for (int at = j * count + begin; at < j * count + end; ++at)
      changes[at] = shortest_turn(changes[at]);
  }
}

void Probes::write_slopes(int i, const double* slopes, Expansion& expansion) const {
  const bool cost = function.role == Function::kCost,
             dynamics = function.role == Function::kDynamics;
  const int64_t stride = (cost       ? expansion.costs
                          : dynamics ? expansion.dynamics
                                     : expansion.constraints)
                             .stride();
  for (int j = 0; j < function.outputs; ++j) {
    double* to = cost       ? &expansion.slope(first, i)
                 : dynamics ? &expansion.jacobian(first, j, i)
                            : &expansion.gradient(first, j, i);
    for (int k = 0; k < count; ++k) to[k * stride] = *slopes++;
  }
}

void estimate_slopes(Probes& p, int i, double step, bool two, Expansion& expansion) {
  FASTRL_DISPATCH(take_slopes)(p, i, step, two, expansion);
}

void add_hessian(Probes& p, const Array2d* weights, Expansion& expansion) {
  FASTRL_DISPATCH(take_hessian)(p, weights, expansion);
}

}  // namespace fastrl::ilqr
