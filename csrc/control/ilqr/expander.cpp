#include "control/ilqr/expander.h"

#include <chrono>
#include <cmath>

#include "base/threads.h"

namespace fastrl::ilqr {
namespace {

constexpr double kLongestStep = 0x1p44;

// Lower-order differences need shorter steps than five-point ones do.
constexpr double kForwardShare = 1.0 / 256;
constexpr double kCentralShare = 1.0 / 8;

// Copies a dense (rows, cols) block into rows `stride` apart, and returns the address after it.
const double* place(const double* from, int rows, int cols, double* to, int64_t stride) {
  for (int i = 0; i < rows; ++i, from += cols) std::copy_n(from, cols, to + i * stride);
  return from;
}

// Copies l_x, l_u, l_xx, l_uu and l_xu into a block of Expansion::costs, and makes it symmetric.
void place_cost(const double* from, int n, int m, double* rows, int64_t stride) {
  from = place(from, n + m, 1, rows, stride);
  from = place(from, n, n, rows + 1, stride);
  from = place(from, m, m, rows + n * stride + 1 + n, stride);
  place(from, n, m, rows + 1 + n, stride);
  for (int i = 0; i < n + m; ++i) {
    for (int j = 0; j < i; ++j) {
      double &below = rows[i * stride + 1 + j], &above = rows[j * stride + 1 + i];
      below = above = i >= n && j < n ? above : 0.5 * (below + above);
    }
  }
}

}  // namespace

void supply(const Problem& p, const Path& path, int64_t first, int64_t count,
            Expansion& expansion) {
  if (!p.dynamics_derivatives && !p.cost_derivatives && !p.final_cost_derivatives) return;
  const int n = p.states;
  std::vector<double> supplied(p.cost_derivatives.outputs);
  for (int64_t t = first; t < first + count; ++t) {
    const bool last = t == p.horizon;
    if (p.dynamics_derivatives && !last) {
      p.dynamics_derivatives(t, 1, path.points[t], supplied.data());
      const double* f_u =
          place(supplied.data(), n, n, &expansion.jacobian(t, 0, 0), expansion.stride);
      place(f_u, n, p.inputs, &expansion.jacobian(t, 0, n), expansion.stride);
    }
    if (const Function& derivatives = last ? p.final_cost_derivatives : p.cost_derivatives) {
      derivatives(t, 1, path.points[t], supplied.data());
      place_cost(supplied.data(), n, last ? 0 : p.inputs, expansion.costs[t], expansion.stride);
    }
  }
}

Expander::Expander(const Problem& problem, Expansion& expansion)
    : p_(problem),
      expansion_(expansion),
      axes_(p_.size()),
      final_cost_(p_.final_cost, 1, axes_.data()),
      final_constraints_(p_.final_constraints, 1, axes_.data()),
      sample_(p_, 1, axes_.data()) {
  for (int64_t t = 0; t < p_.horizon; t += kMostPoints) {
    blocks_.emplace_back(p_, std::min<int64_t>(kMostPoints, p_.horizon - t), axes_.data());
  }
}

// Calls body(block, its first step) on threads. The blocks are the same whoever does them.
template <class Body>
void Expander::for_blocks(const Body& body) {
  parallel_for(blocks_.size(), grain_, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) body(blocks_[b], b * kMostPoints);
  });
}

// Adapts the steps along every axis. They grow no longer than those of `limits`, unless it is null.
void Expander::measure(Probes& probes, const Path& path, int64_t t, Probes* limits,
                       bool exhaustive) {
  if (!probes.size) return;
  probes.centre_on(path, t);
  probes.scatter.assign(probes.size, 0), probes.kinks.clear();
  const double* units = units_[probes.function.role].data();
  for (int i = 0; i < probes.function.axes; ++i) {
    const double longest = limits ? std::abs(*limits->steps(i)) : kLongestStep;
    measure_slopes(probes, i, longest, exhaustive, units, expansion_);
  }
}

// Takes the path's extents, and adapts the steps at its costliest point, where rounding is worst.
void Expander::calibrate(const Path& path) {
  calibrated_at_ = path.rolled_out ? path.variation + path.penalties : 0;
  for (int i = 0; i < p_.size(); ++i) {
    const int input = i - p_.states;
    double low = INFINITY, high = -INFINITY;
    for (int64_t t = 0; t < p_.horizon + (input < 0); ++t) {
      low = std::min(low, path.points[t][i]);
      high = std::max(high, path.points[t][i]);
    }
    axes_[i] = {-INFINITY, INFINITY, high - low, std::max(-low, high)};
    if (input >= 0) axes_[i].lower = p_.u_min[input], axes_[i].upper = p_.u_max[input];
  }

  const auto cheaper = [](double a, double b) { return std::abs(a) < std::abs(b); };
  const auto costs = path.costs.begin();
  const int64_t t = std::max_element(costs, costs + p_.horizon, cheaper) - costs;
  const auto find_steps = [&] {
    units_[Function::kDynamics].resize(p_.states);
    for (int j = 0; j < p_.states; ++j) units_[Function::kDynamics][j] = axes_[j].extent;
    units_[Function::kCost] = {path.variation / p_.horizon};
    measure(sample_.dynamics, path, t, nullptr, false);
    measure(sample_.cost, path, t, nullptr, false);
  };
  const auto started = std::chrono::steady_clock::now();
  find_steps();
  using namespace std::chrono_literals;  // Less than about 60 us is not worth another core's time.
  grain_ = 1 + 6us / (std::chrono::steady_clock::now() - started + 1ns);
  if (guess_extents(path, t)) {
    find_steps();
    shorten_extents(path, t);
    find_steps();
  }

  std::vector<double>& units = units_[Function::kConstraints];
  units.resize(p_.most_constraints());
  for (size_t j = 0; j < units.size(); ++j) {
    units[j] = std::abs(path.constraints[t][j]) + std::abs(path.constraints[p_.horizon][j]);
  }
  measure(sample_.constraints, path, t, nullptr, false);
}

// A guessed extent can be too long without showing it, as a heading has no effect at zero speed.
// Measuring again at a point that is shifted along every axis reveals that.
void Expander::shorten_extents(const Path& path, int64_t t) {
  Path shifted = path;
  shifted.rolled_out = false;
  for (int i = 0; i < p_.size(); ++i) shifted.points[t][i] += *sample_.dynamics.steps(i);
  measure(sample_.dynamics, shifted, t, nullptr, false);
  for (int i = 0; i < p_.size(); ++i) {
    const double extent = 256 * std::abs(*sample_.dynamics.steps(i));
    if (axes_[i].extent > 2 * std::max(axes_[i].largest, extent)) axes_[i].extent = extent;
  }
}

// Where a path all but stands still, its extent says nothing of the units. It is then taken to be
// 1, unless that is far from the scale: the distance over which the cost doubles, or that the other
// coordinates can move this one. Returns whether the steps need fitting again.
bool Expander::guess_extents(const Path& path, int64_t t) {
  Probes& cost = sample_.cost;
  std::vector<double> scales(p_.size(), INFINITY);
  for (int i = 0; i < p_.size(); ++i) {
    if (*cost.steps(i) == 0) continue;
    const double bend =
        *cost.changes(i, 1) - cost.multiple(1, *cost.one_sided(i)) * *cost.changes(i, 0);
    if (bend != 0)
      scales[i] =
          std::abs(*cost.steps(i)) * std::sqrt(path.magnitude / p_.horizon / std::abs(bend));
  }
  const auto stands_still = [&](int i, double scale) {
    return axes_[i].extent <= std::max(0x1p-40 * axes_[i].largest, 1e-6 * scale);
  };
  for (int sweep = 0; sweep < 4; ++sweep) {  // Enough to pass from a torque to a position.
    for (int j = 0; j < p_.states; ++j) {
      double driven = 0;
      for (int i = 0; i < p_.size() && stands_still(j, scales[j]); ++i) {
        const double drive =
            std::isfinite(scales[i]) && stands_still(i, scales[i]) ? scales[i] : axes_[i].extent;
        if (i != j) driven += std::abs(expansion_.jacobian(t, j, i)) * drive;
      }
      if (driven > 0) scales[j] = std::min(scales[j], 16 * driven);
    }
  }

  bool refit = false;
  for (int i = 0; i < p_.size(); ++i) {
    if (!std::isnormal(scales[i]) || !stands_still(i, scales[i])) continue;
    const double extent = std::clamp(1.0, scales[i] / 1024, 4 * scales[i]);
    refit |= extent != 1 || axes_[i].extent > 0;
    axes_[i].extent = extent;
  }
  return refit;
}

// Most plants are linear in some coordinates, such as position. The search keeps a column that is
// the same all along a path for the next, unless that path was the guess, which often stands still.
bool Expander::is_constant(int i) const {
  if (expansions_ < 2 || p_.horizon < 16) return false;
  for (int j = 0; j < p_.states; ++j) {
    const double first = expansion_.jacobian(0, j, i);
    for (int64_t t = 1; t < p_.horizon; ++t) {
      if (!(std::abs(expansion_.jacobian(t, j, i) - first) <= 1e-8 * std::abs(first))) return false;
    }
  }
  return true;
}

void Expander::estimate(const Path& path, bool central) {
  // Steps that were calibrated on one path suit any other that costs about as much.
  const double variation = path.variation + path.penalties;
  if (!(calibrated_at_ < 4 * variation && variation < 4 * calibrated_at_)) calibrate(path);
  const double share = central ? kCentralShare : kForwardShare;
  std::vector<double> steps(p_.size());
  for (int i = 0; i < p_.size(); ++i) {
    if (!is_constant(i)) steps[i] = std::abs(*sample_.dynamics.steps(i)) * share;
  }
  ++expansions_, central_ = central, probed_dynamics_ = !p_.dynamics_derivatives;
  expansion_.costs.clear();

  for_blocks([&](Block& block, int64_t t) {
    supply(p_, path, t, block.cost.count, expansion_);
    if (!p_.dynamics_derivatives) {
      block.dynamics.centre_on(path, t);
      for (int i = 0; i < p_.size(); ++i)
        estimate_slopes(block.dynamics, i, steps[i], central, expansion_);
    }
    if (block.constraints.size) {
      block.constraints.centre_on(path, t);
      for (int i = 0; i < p_.size(); ++i) {
        const double step = std::abs(*sample_.constraints.steps(i)) * share;
        estimate_slopes(block.constraints, i, step, central, expansion_);
      }
    }
    if (p_.cost_derivatives) return;
    block.cost.centre_on(path, t);
    for (int i = 0; i < p_.size(); ++i) {
      const double step = std::abs(*sample_.cost.steps(i)) * kCentralShare;
      estimate_slopes(block.cost, i, step, true, expansion_);
    }
    add_hessian(block.cost, nullptr, expansion_);
  });
  measure(final_constraints_, path, p_.horizon, nullptr, true);
  if (p_.final_cost_derivatives) return supply(p_, path, p_.horizon, 1, expansion_);
  measure(final_cost_, path, p_.horizon, nullptr, true);
  add_hessian(final_cost_, nullptr, expansion_);
}

void Expander::measure_all(const Path& path, bool exhaustive) {
  calibrate(path);
  ++expansions_, central_ = probed_dynamics_ = true;
  expansion_.costs.clear();
  for_blocks([&](Block& block, int64_t t) {
    measure(block.dynamics, path, t, &sample_.dynamics, exhaustive);
    measure(block.cost, path, t, &sample_.cost, exhaustive);
    add_hessian(block.cost, nullptr, expansion_);
    measure(block.constraints, path, t, &sample_.constraints, exhaustive);
  });
  measure(final_constraints_, path, p_.horizon, nullptr, true);
  measure(final_cost_, path, p_.horizon, nullptr, true);
  add_hessian(final_cost_, nullptr, expansion_);
}

void Expander::add_curvature(const Array2d& costates) {
  if (!central_ || !probed_dynamics_) return;
  for_blocks([&](Block& block, int64_t) { add_hessian(block.dynamics, &costates, expansion_); });
}

void Expander::add_constraints_curvature(const Array2d& forces) {
  if (!central_) return;
  if (p_.constraints.outputs) {
    for_blocks([&](Block& block, int64_t) { add_hessian(block.constraints, &forces, expansion_); });
  }
  if (p_.final_constraints.outputs) add_hessian(final_constraints_, &forces, expansion_);
}

double Expander::span(int i) {
  const double step =
      std::min(std::abs(*sample_.dynamics.steps(i)), std::abs(*sample_.cost.steps(i)));
  return step > 0 ? std::max(axes_[i].extent, 256 * step) : 1;
}

double Expander::scatter(int64_t t, int j) const {
  if (t == p_.horizon) return final_cost_.scatter[0];
  const Block& block = blocks_[t / kMostPoints];
  const Probes& probes = j < p_.states ? block.dynamics : block.cost;
  return probes.scatter[j % p_.states * probes.count + t % kMostPoints];
}

std::vector<Kink> Expander::kinks() const {
  std::vector<Kink> kinks = final_cost_.kinks;
  kinks.insert(kinks.end(), final_constraints_.kinks.begin(), final_constraints_.kinks.end());
  for (const Block& block : blocks_) {
    for (const Probes* probes : {&block.dynamics, &block.cost, &block.constraints}) {
      kinks.insert(kinks.end(), probes->kinks.begin(), probes->kinks.end());
    }
  }
  return kinks;
}

}  // namespace fastrl::ilqr
