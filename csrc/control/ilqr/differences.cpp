#include "control/ilqr/differences.h"

#include <cfloat>
#include <cmath>
#include <utility>

namespace fastrl::ilqr {

Differences::Differences(const Problem& problem, const Path& path, const Axis* axes, Patch& patch)
    : patch(patch),
      axes(axes),
      points(path.points[patch.first]),
      centre(patch.size),
      function_(*patch.function),
      is_cost_(patch.function != &problem.dynamics),
      offsets_(function_.axes, -0.0),
      scratch_(buffer(6 * patch.size)) {
  if (is_cost_) {
    std::copy_n(&path.costs[patch.first], patch.size, centre.data());
  } else if (!path.rolled_out) {
    function_(patch.first, patch.count, points, centre.data());
  } else {
    for (int j = 0, n = problem.states; j < n; ++j) {
      for (int k = 0; k < patch.count; ++k) centre[k * n + j] = path.points[patch.first + k + 1][j];
    }
  }
}

int Differences::free_side(int i, double reach) const {
  const Axis& axis = axes[i];
  if (std::isinf(axis.lower) && std::isinf(axis.upper)) return 0;
  const auto side = [&](int k) {
    const double at = points[k * function_.axes + i];
    return at - reach < axis.lower ? 1 : at + reach > axis.upper ? -1 : 0;
  };
  for (int k = 1; k < patch.count; ++k) {
    if (side(k) != side(0)) return kMixed;
  }
  return side(0);
}

void Differences::probe(const double* offsets, double* changes) const {
  function_.probe(patch.first, patch.count, points, offsets, changes);
  for (int at = 0; at < patch.size; ++at) changes[at] -= centre[at];
}

void Differences::probe(int i, double offset, double* changes) {
  offsets_[i] = offset;
  probe(offsets_.data(), changes);
  offsets_[i] = -0.0;
}

void Differences::write_slopes(int i, const double* slopes, Expansion& expansion) const {
  for (int j = 0, outputs = function_.outputs; j < outputs; ++j) {
    for (int64_t t = patch.first, at = j; at < patch.size; ++t, at += outputs) {
      (is_cost_ ? expansion.slope(t, i) : expansion.jacobian(t, j, i)) = slopes[at];
    }
  }
}

bool Differences::estimate(const double* steps, bool both, Expansion& expansion) {
  for (int i = 0; i < function_.axes; ++i) {
    patch.stencils[i] = {steps[i], free_side(i, steps[i])};
    if (patch.stencils[i].side == kMixed) return false;
  }
  for (int i = 0; i < function_.axes; ++i) {
    const Stencil stencil = patch.stencils[i];
    if (stencil.step == 0) continue;
    double *near = patch.along(i), *far = both ? near + patch.size : near;
    probe(i, stencil.near(), near);
    if (both) probe(i, stencil.far(), far);
    const double of_near = (!both ? 1 : stencil.side ? 2 : 0.5) / stencil.near();
    const double of_far = both ? -0.5 / stencil.near() : 0;
    for (int at = 0; at < patch.size; ++at) scratch_[at] = of_near * near[at] + of_far * far[at];
    write_slopes(i, scratch_.get(), expansion);
  }
  return true;
}

void Differences::add_hessian(const Blocks* weights, Expansion& expansion) {
  const int size = patch.size;
  double *const bends = scratch_.get(), *const apart = bends + 2 * size;
  double *with = apart + size, *without = with + size, *const sizes = without + size;
  std::vector<double> moves(function_.axes, -0.0);
  for (int at = 0; at < size; ++at) apart[at] = 0, sizes[at] = std::abs(centre[at]);
  for (int i = 0; i < function_.axes; ++i) {
    const Stencil stencil = patch.stencils[i];
    if (stencil.step == 0) continue;
    const double *near = patch.along(i), *far = near + size, share = stencil.side ? -2 : 1;
    for (int at = 0; at < size; ++at) bends[at] = far[at] + share * near[at];
    // An output that sums large terms rounds as they do. Far from 0 they mostly cancel exactly.
    const double term = 1 + std::min(axes[i].largest / stencil.step, 4096.0);
    for (int at = 0; at < size; ++at) apart[at] += near[at], sizes[at] += term * std::abs(near[at]);
    add_entry(i, i, bends, weights, expansion);
    moves[i] = stencil.near();
  }

  // Functions couple few axes. Moving along all at once, and then leaving out one after another,
  // shows which are coupled to those that remain. Only these are probed in pairs.
  probe(moves.data(), with);
  for (int i = function_.axes - 1; i > 0 && differ(with, apart, sizes); --i) {
    if (std::exchange(moves[i], -0.0) == 0) continue;
    const double* alone = patch.along(i);
    probe(moves.data(), without);
    for (int at = 0; at < size; ++at) with[at] -= alone[at], apart[at] -= alone[at];
    if (differ(with, without, sizes)) {
      for (int k = 0; k < i; ++k) add_cross_term(i, k, weights, expansion);
    }
    std::swap(with, without);
  }
}

// Whether two sets of changes are further apart than rounding can have put them.
bool Differences::differ(const double* a, const double* b, const double* sizes) const {
  for (int at = 0; at < patch.size; ++at) {
    if (!(std::abs(a[at] - b[at]) <= 8 * DBL_EPSILON * sizes[at])) return true;
  }
  return false;
}

// What two moves together add to their separate effects, at the near corner and the far one.
void Differences::add_cross_term(int i, int k, const Blocks* weights, Expansion& expansion) {
  const Stencil a = patch.stencils[i], b = patch.stencils[k];
  if (b.step == 0) return;
  double *near = scratch_.get(), *far = near + patch.size;
  const double *along_i = patch.along(i), *along_k = patch.along(k);
  const auto probe_corner = [&](double a_offset, double b_offset, int begin) {
    offsets_[k] = b_offset;
    probe(i, a_offset, near + begin);
    offsets_[k] = -0.0;
    for (int at = begin; at < begin + patch.size; ++at) near[at] -= along_i[at] + along_k[at];
  };
  probe_corner(a.near(), b.near(), 0);
  if (!drop_rounding(near)) return;
  probe_corner(a.far(), b.far(), patch.size);
  const double share = (a.near() * b.near()) / (a.far() * b.far());
  for (int at = 0; at < patch.size; ++at) near[at] = (near[at] + share * far[at]) / 2;
  add_entry(i, k, near, weights, expansion);
}

// Zeroes what rounding can have made, and the NaN of a corner outside the function's domain.
// Returns whether anything is left.
bool Differences::drop_rounding(double* differences) const {
  for (int at = 0; at < patch.size; ++at) {
    const double difference = differences[at], rounding = 4 * DBL_EPSILON * std::abs(centre[at]);
    differences[at] = std::abs(difference) > rounding ? difference : 0;
  }
  return std::any_of(differences, differences + patch.size, [](double d) { return d != 0; });
}

void Differences::add_entry(int i, int k, double* differences, const Blocks* weights,
                            Expansion& expansion) const {
  if (!drop_rounding(differences)) return;
  const double scale = 1 / (patch.stencils[i].near() * patch.stencils[k].near());
  const int outputs = function_.outputs;
  for (int64_t t = patch.first; t < patch.first + patch.count; ++t, differences += outputs) {
    double sum = weights ? 0 : *differences;
    for (int j = 0; weights && j < outputs; ++j) sum += (*weights)[t + 1][j] * differences[j];
    expansion.hessian(t, k, i) = expansion.hessian(t, i, k) += sum * scale;
  }
}

}  // namespace fastrl::ilqr
