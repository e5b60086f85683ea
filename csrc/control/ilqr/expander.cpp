#include "control/ilqr/expander.h"

#include <chrono>
#include <cmath>

#include "base/interrupt.h"
#include "base/threads.h"

namespace fastrl::ilqr {
namespace {

using namespace std::chrono_literals;

// Less work than this is not worth moving to another core's cache.
constexpr auto kTaskTime = 60us;

// Copies a dense block of supplied derivatives into place, and returns what follows it.
const double* place(const double* from, int rows, int cols, double* to, int64_t stride) {
  for (int i = 0; i < rows; ++i, from += cols) std::copy_n(from, cols, to + i * stride);
  return from;
}

// The same for l_x, l_u, l_xx, l_uu and l_xu.
const double* place_cost(const double* from, int n, int m, double* rows, int64_t stride) {
  from = place(from, n + m, 1, rows, stride);
  from = place(from, n, n, rows + 1, stride);
  from = place(from, m, m, rows + n * stride + 1 + n, stride);
  from = place(from, n, m, rows + 1 + n, stride);
  for (int i = 0; i < n + m; ++i) {
    for (int j = 0; j < i; ++j) {
      double &below = rows[i * stride + 1 + j], &above = rows[j * stride + 1 + i];
      below = above = i >= n && j < n ? above : 0.5 * (below + above);
    }
  }
  return from;
}

bool within_factor(double a, double b, double factor) { return a <= factor * b && b <= factor * a; }

}  // namespace

Expander::Expander(const Problem& p)
    : problem_(p),
      dynamics_(p.dynamics, p.size(), p.states, false, 0, p.horizon - 1),
      cost_(p.cost, p.size(), 1, true, 0, p.horizon - 1),
      final_cost_(p.final_cost, p.states, 1, true, p.horizon, p.horizon),
      axes_(p.states, Axis{-INFINITY, INFINITY}),
      tuned_for_steps_(p.size(), -1) {
  for (int i = 0; i < p.inputs; ++i) axes_.push_back({p.u_min[i], p.u_max[i]});
}

double Expander::resolution(int i) const {
  double step = axes_[i].usual_step();
  if (!problem_.dynamics_derivatives.callback) step = std::min(step, dynamics_.step(i));
  if (!problem_.cost_derivatives.callback) step = std::min(step, cost_.step(i));
  return step;
}

// Steps are kept until the path or its cost has changed in scale.
void Expander::tune(const Path& path) {
  const Problem& p = problem_;
  const bool similar_cost = within_factor(path.magnitude, tuned_for_cost_, 16);
  if (!similar_cost) tuned_for_cost_ = path.magnitude;
  for (int i = 0; i < p.size(); ++i) {
    double low = INFINITY, high = -INFINITY;
    for (int64_t t = 0; t < p.horizon + (i < p.states); ++t) {
      low = std::min(low, path.points[t][i]);
      high = std::max(high, path.points[t][i]);
    }
    Axis& axis = axes_[i];
    axis.spread = high - low;
    axis.largest = std::max(-low, high);
    if (!similar_cost || !within_factor(axis.usual_step(), tuned_for_steps_[i], 4)) {
      tuned_for_steps_[i] = axis.usual_step();
      if (!p.dynamics_derivatives.callback) dynamics_.tune(path, i, axis);
      if (!p.cost_derivatives.callback) cost_.tune(path, i, axis);
      if (!p.final_cost_derivatives.callback && i < p.states) final_cost_.tune(path, i, axis);
      check_interrupt();
    }
    dynamics_.set_extent(i, axis.largest);
    cost_.set_extent(i, axis.largest);
    if (i < p.states) final_cost_.set_extent(i, axis.largest);
  }
}

bool Expander::recheck(const Path& path, bool all) {
  const Problem& p = problem_;
  bool shrank = false;
  for (int i = 0; i < p.size(); ++i) {
    const double longest = all ? 0 : 16 * axes_[i].usual_step();
    if (!p.dynamics_derivatives.callback && dynamics_.step(i) > longest) {
      shrank |= dynamics_.tune_everywhere(path, i, axes_[i]);
    }
    if (!p.cost_derivatives.callback && cost_.step(i) > longest) {
      shrank |= cost_.tune_everywhere(path, i, axes_[i]);
    }
  }
  return shrank;
}

void Expander::expand_dynamics(const Path& path, int64_t first, int count, Care care,
                               double* points, Expansion& expansion) {
  const Problem& p = problem_;
  if (!p.dynamics_derivatives.callback) {
    return dynamics_.jacobians(path, first, count, care, points, expansion);
  }

  std::vector<double> supplied(int64_t{count} * p.states * p.size());
  p.dynamics_derivatives(first, count, points, supplied.data());
  const double* next = supplied.data();
  for (int64_t t = first; t < first + count; ++t) {
    double* const f_x = expansion.dynamics[t] + expansion.stride + 1;
    next = place(next, p.states, p.states, f_x, expansion.stride);
    next = place(next, p.states, p.inputs, f_x + p.states, expansion.stride);
  }
}

void Expander::expand_costs(const Path& path, int64_t first, int count, double* points,
                            Expansion& expansion) const {
  const Problem& p = problem_;
  const bool last = first == p.horizon;
  const Function& derivatives = last ? p.final_cost_derivatives : p.cost_derivatives;
  if (!derivatives.callback) {
    return (last ? final_cost_ : cost_)
        .hessians(first, count, points, &path.costs[first], expansion);
  }

  std::vector<double> supplied(int64_t{count} * p.size() * (p.size() + 1));
  derivatives(first, count, points, supplied.data());
  const double* next = supplied.data();
  for (int64_t t = first; t < first + count; ++t) {
    next = place_cost(next, p.states, last ? 0 : p.inputs, expansion.costs[t], expansion.stride);
  }
}

// Most costs are quadratic. Moves the slopes from one path to the next as if this one were, and
// returns whether that also foretells the new costs.
bool Expander::carry_costs(const Path& before, const Path& path, int64_t first, int count,
                           Expansion& expansion) const {
  if (problem_.cost_derivatives.callback) return false;
  const int size = problem_.size();
  std::vector<double> moves(path.points[first], path.points[first + count]);
  for (size_t at = 0; at < moves.size(); ++at) moves[at] -= before.points[first][at];
  const double* move = moves.data();
  for (int64_t t = first; t < first + count; ++t, move += size) {
    double surprise = path.costs[t] - before.costs[t], scale = 0;
    double* row = expansion.costs[t];
    for (int i = 0; i < size; ++i, row += expansion.stride) {
      double pull = 0;
      for (int j = 0; j < size; ++j) pull += row[1 + j] * move[j];
      surprise -= move[i] * (row[0] + pull / 2);
      scale += std::abs(move[i] * pull);
      row[0] += pull;
    }
    if (!(std::abs(surprise) <= 1e-4 * scale + 1e-12 * std::abs(path.costs[t]))) return false;
  }
  return true;
}

void Expander::expand(const Path& path, Shortcuts shortcuts, Expansion& expansion) {
  tune(path);
  const int64_t horizon = problem_.horizon;
  const int64_t most = std::clamp(512 / problem_.size(), 1, Differences::kMostSteps);
  const int64_t steps = count_blocks(horizon, count_blocks(horizon, most));  // Equal blocks.
  const auto expand_block = [&](int64_t block) {
    const int64_t first = block * steps, count = std::min(steps, horizon - first);
    std::vector<double> points(path.points[first], path.points[first + count]);
    expand_dynamics(path, first, count, shortcuts.care, points.data(), expansion);
    if (shortcuts.before && carry_costs(*shortcuts.before, path, first, count, expansion)) return;
    expand_costs(path, first, count, points.data(), expansion);
  };

  // Only a trial shows how slow the functions are. Blocks are the same whoever does them.
  int64_t tried = 0;
  if (grain_ == 0) {
    const auto started = std::chrono::steady_clock::now();
    expand_block(tried++);
    grain_ = 1 + kTaskTime / (std::chrono::steady_clock::now() - started + 1ns);
  }
  const int64_t blocks = count_blocks(horizon, steps) - tried;
  parallel_for(blocks, blocks < 2 * grain_ ? blocks : grain_, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) expand_block(tried + block);
  });
  std::vector<double> last(path.points[horizon], path.points[horizon + 1]);
  expand_costs(path, horizon, 1, last.data(), expansion);
}

}  // namespace fastrl::ilqr
