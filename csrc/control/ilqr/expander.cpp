#include "control/ilqr/expander.h"

#include <chrono>
#include <cmath>

#include "base/threads.h"
#include "control/ilqr/steps.h"

namespace fastrl::ilqr {
namespace {

constexpr int kBlockSteps = 128;

// Lower-order differences need shorter steps than five-point ones do.
constexpr double kForwardShare = 1.0 / 256;
constexpr double kCentralShare = 1.0 / 8;

// Copies a dense block of supplied derivatives into place, and returns what follows it.
const double* place(const double* from, int rows, int cols, double* to, int64_t stride) {
  for (int i = 0; i < rows; ++i, from += cols) std::copy_n(from, cols, to + i * stride);
  return from;
}

// The same for l_x, l_u, l_xx, l_uu and l_xu.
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

// Calls attempt(patch) on some steps, and on ever smaller parts of them wherever it fails.
template <class Attempt>
void cover(const Function& function, int64_t first, int count, const Attempt& attempt) {
  if (attempt(Patch(function, first, count))) return;
  const int part = count_blocks(count, 4);
  for (int k = 0; k < count; k += part) {
    cover(function, first + k, std::min(part, count - k), attempt);
  }
}

}  // namespace

// Calls body(block, first step, count) on threads. The blocks are the same whoever does them.
template <class Body>
void Expander::for_blocks(const Body& body) const {
  parallel_for(count_blocks(p_.horizon, kBlockSteps), grain_, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * kBlockSteps;
      body(block, first, int(std::min<int64_t>(kBlockSteps, p_.horizon - first)));
    }
  });
}

// Takes the path's extents, and fits steps at its dearest point, where rounding is worst. That
// overwrites the point's slopes in `scratch`.
void Expander::survey(const Path& path, Expansion& scratch) {
  for (int i = 0; i < p_.size(); ++i) {
    const int input = i - p_.states;
    double low = INFINITY, high = -INFINITY;
    for (int64_t t = 0; t < p_.horizon + (input < 0); ++t) {
      low = std::min(low, path.points[t][i]);
      high = std::max(high, path.points[t][i]);
    }
    axes_[i] = {-INFINITY, INFINITY, high - low, std::max(-low, high)};
    if (input >= 0) axes_[i].lower = p_.u_min[input], axes_[i].upper = p_.u_max[input];
    if (input < 0) extents_[i] = high - low;
  }
  extents_[p_.states] = path.variation / p_.horizon;

  const auto cheaper = [](double a, double b) { return std::abs(a) < std::abs(b); };
  const auto costs = path.costs.begin();
  const int64_t t = std::max_element(costs, costs + p_.horizon, cheaper) - costs;
  const auto started = std::chrono::steady_clock::now();
  fit_at(path, t, p_.dynamics, dynamics_steps_, scratch);
  Patch cost = fit_at(path, t, p_.cost, cost_steps_, scratch);
  using namespace std::chrono_literals;  // Less than about 60 us is not worth another core's time.
  grain_ = 1 + 6us / (std::chrono::steady_clock::now() - started + 1ns);

  if (guess_extents(path, cost, scratch)) {
    fit_at(path, t, p_.dynamics, dynamics_steps_, scratch);
    fit_at(path, t, p_.cost, cost_steps_, scratch);
  }
}

Patch Expander::fit_at(const Path& path, int64_t t, const Function& function,
                       std::vector<double>& steps, Expansion& expansion) const {
  Patch patch(function, t, 1);
  Differences differences(p_, path, axes_.data(), patch);
  fit_steps(differences, extents(patch), nullptr, expansion);
  for (int i = 0; i < p_.size(); ++i) steps[i] = patch.stencils[i].step;
  return patch;
}

// Where a path all but stands still, its extent says nothing of the units. It is then taken to be
// 1, unless that is far from the scale: the distance over which the cost doubles, or that the other
// coordinates can move this one. Returns whether the steps need fitting again.
bool Expander::guess_extents(const Path& path, Patch& cost, Expansion& expansion) {
  const auto still = [&](int i, double scale) {
    return axes_[i].extent <= std::max(0x1p-40 * axes_[i].largest, 1e-6 * scale);
  };
  std::vector<double> scales(p_.size(), INFINITY);
  for (int i = 0; i < p_.size(); ++i) {
    const Stencil stencil = cost.stencils[i];
    if (stencil.step == 0) continue;
    const double bend = cost.along(i)[1] + (stencil.side ? -2 : 1) * cost.along(i)[0];
    if (bend == 0) continue;
    scales[i] = stencil.step * std::sqrt(path.magnitude / p_.horizon / std::abs(bend));
  }
  for (int sweep = 0; sweep < 4; ++sweep) {  // Enough to pass from a torque to a position.
    for (int j = 0; j < p_.states; ++j) {
      double pushed = 0;
      for (int i = 0; i < p_.size() && still(j, scales[j]); ++i) {
        const double push =
            std::isfinite(scales[i]) && still(i, scales[i]) ? scales[i] : axes_[i].extent;
        if (i != j) pushed += std::abs(expansion.jacobian(cost.first, j, i)) * push;
      }
      if (pushed > 0) scales[j] = std::min(scales[j], 16 * pushed);
    }
  }

  bool refit = false;
  for (int i = 0; i < p_.size(); ++i) {
    if (!std::isnormal(scales[i]) || !still(i, scales[i])) continue;
    const double extent = std::clamp(1.0, scales[i] / 1024, 4 * scales[i]);
    refit |= extent != 1 || axes_[i].extent > 0;
    axes_[i].extent = extent;
  }
  return refit;
}

const double* Expander::extents(const Patch& patch) const {
  return &extents_[patch.function == &p_.dynamics ? 0 : p_.states];
}

// Most plants are linear in some coordinates, such as position. A column that is the same at all
// steps of a path is kept for the next, unless that path was the guess, which often stands still.
bool Expander::is_constant(int i, Expansion& expansion) const {
  if (expansions_ < 2 || p_.horizon < 16) return false;
  for (int j = 0; j < p_.states; ++j) {
    const double first = expansion.jacobian(0, j, i);
    for (int64_t t = 1; t < p_.horizon; ++t) {
      if (!(std::abs(expansion.jacobian(t, j, i) - first) <= 1e-8 * std::abs(first))) return false;
    }
  }
  return true;
}

Measurements Expander::expand(const Path& path, Method method, Expansion& expansion) {
  survey(path, expansion);
  expansion.costs.clear();
  const bool checked = method == Method::kChecked, central = method == Method::kCentral;
  std::vector<double> dynamics_steps = dynamics_steps_, cost_steps = cost_steps_;
  if (!checked) {
    for (int i = 0; i < p_.size(); ++i) {
      dynamics_steps[i] *= is_constant(i, expansion) ? 0 : central ? kCentralShare : kForwardShare;
      cost_steps[i] *= kCentralShare;
    }
    supply(path, expansion);
  }
  ++expansions_;

  Measurements measurements(count_blocks(p_.horizon, kBlockSteps));
  const auto expand_patch = [&](Patch patch, int64_t block) {
    const bool cost = patch.function != &p_.dynamics, last = patch.first == p_.horizon;
    const double* steps = last ? nullptr : (cost ? cost_steps : dynamics_steps).data();
    Differences differences(p_, path, axes_.data(), patch);
    const bool done = checked || last ? fit_steps(differences, extents(patch), steps, expansion)
                                      : differences.estimate(steps, cost || central, expansion);
    if (done && cost) differences.add_hessian(nullptr, expansion);
    if (done && (checked || (central && !cost))) measurements[block].push_back(std::move(patch));
    return done;
  };
  for_blocks([&](int64_t block, int64_t first, int count) {
    const auto attempt = [&](Patch patch) { return expand_patch(std::move(patch), block); };
    if (checked || !p_.dynamics_derivatives) cover(p_.dynamics, first, count, attempt);
    if (checked || !p_.cost_derivatives) cover(p_.cost, first, count, attempt);
  });
  if (checked || !p_.final_cost_derivatives) expand_patch(Patch(p_.final_cost, p_.horizon, 1), 0);
  return measurements;
}

void Expander::add_curvature(const Path& path, Measurements& measurements, const Blocks& costates,
                             Expansion& expansion) {
  for_blocks([&](int64_t block, int64_t, int) {
    for (Patch& patch : measurements[block]) {
      if (patch.function != &p_.dynamics) continue;
      Differences(p_, path, axes_.data(), patch).add_hessian(&costates, expansion);
    }
  });
}

void Expander::supply(const Path& path, Expansion& expansion) {
  const int n = p_.states, m = p_.inputs;
  const int64_t stride = expansion.stride;
  std::vector<double> last(p_.final_cost_derivatives.outputs);
  if (p_.final_cost_derivatives) {
    p_.final_cost_derivatives(p_.horizon, 1, path.points[p_.horizon], last.data());
    place_cost(last.data(), n, 0, expansion.costs[p_.horizon], stride);
  }
  if (!p_.dynamics_derivatives && !p_.cost_derivatives) return;
  for_blocks([&](int64_t, int64_t first, int count) {
    std::vector<double> supplied(p_.cost_derivatives.outputs);
    for (int64_t t = first; t < first + count; ++t) {
      if (p_.dynamics_derivatives) {
        p_.dynamics_derivatives(t, 1, path.points[t], supplied.data());
        const double* f_u = place(supplied.data(), n, n, &expansion.jacobian(t, 0, 0), stride);
        place(f_u, n, m, &expansion.jacobian(t, 0, n), stride);
      }
      if (p_.cost_derivatives) {
        p_.cost_derivatives(t, 1, path.points[t], supplied.data());
        place_cost(supplied.data(), n, m, expansion.costs[t], stride);
      }
    }
  });
}

}  // namespace fastrl::ilqr
