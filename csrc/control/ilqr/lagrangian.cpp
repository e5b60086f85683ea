#include "control/ilqr/lagrangian.h"

#include <cmath>
#include <utility>

#include "base/errors.h"

namespace fastrl::ilqr {
namespace {

// The level starts high, so that the path passes obstacles at a distance before it closes in.
constexpr double kFirstLevel = 0.1;
// A warm start begins at this one, and below it the stiffness rises as the level's cube root falls.
constexpr double kLateLevel = 1e-4;
constexpr double kLastRescaledLevel = 1e-3;  // By then the path changes little.
constexpr double kLeastLevel = 1e-40;

// The level falls by a factor between these. In between its logarithm grows by a fixed factor, as
// Newton's steps get better near the end.
constexpr double kLeastFall = 0.25, kMostFall = 1e-3;
constexpr double kFallPower = 1.3;

// A violation that keeps this share of itself boosts its stiffness, while the level waits.
constexpr double kPoorProgress = 0.4;
constexpr double kBoost = 10, kMostBoost = 1e10;

}  // namespace

Lagrangian::Lagrangian(const Problem& problem, double tolerance)
    : forces(problem.horizon + 1, problem.most_constraints()),
      p_(problem),
      tolerance_(tolerance),
      springs_(p_.constraints.outputs + p_.final_constraints.outputs) {}

void Lagrangian::start(const Path& path, Expander& expander, const std::vector<double>& guess) {
  const std::vector<bool> fixed = find_fixed(path, expander);
  for (int64_t t = 0; t <= p_.horizon; ++t) {
    const int first = t < p_.horizon ? 0 : p_.constraints.outputs;
    for (int j = 0; j < p_.constraints_at(t).outputs; ++j) {
      if (t == 0 && fixed[j]) continue;
      terms_.push_back({t, j, first + j, guess.empty() ? 0 : guess[t * forces.stride() + j]});
    }
  }
  level_ = guess.empty() ? kFirstLevel : kLateLevel;
  needs_rescaling_ = true;
}

// Which constraints of the first step stay the same as each input moves, by distances of all sizes.
std::vector<bool> Lagrangian::find_fixed(const Path& path, Expander& expander) const {
  const int count = p_.constraints.outputs;
  std::vector<double> point(path.points[0], path.points[1]), values(count);
  std::vector<bool> fixed(count, true);
  for (int k = 0, i = p_.states; k < p_.inputs && count; ++k, ++i) {
    for (const double share : {-1e3, 1e3, -1.0, 1.0, -1e-3, 1e-3}) {
      point[i] = std::clamp(path.points[0][i] + share * expander.span(i), p_.u_min[k], p_.u_max[k]);
      if (!p_.constraints.attempt(0, 1, point.data(), 1, values.data())) continue;
      for (int j = 0; j < count; ++j) fixed[j] = fixed[j] && values[j] == path.constraints[0][j];
    }
  }
  return fixed;
}

// The cost, or what the slopes and curvatures say of it if that is less, as a constant in it is.
double Lagrangian::measure_cost(const Path& path, Expansion& expansion) const {
  double sum = 0;
  for (int i = 0; i < p_.size(); ++i) sum += std::fmax(0.0, expansion.implied_cost(i));
  return std::min(path.magnitude, sum);
}

// The tenth of the steps at which a constraint is nearest to being broken, or the latest of equals.
std::vector<const Lagrangian::Term*> Lagrangian::nearest_terms(int spring, const Path& path) const {
  std::vector<const Term*> found;
  for (const Term& term : terms_) {
    if (term.spring == spring) found.push_back(&term);
  }
  const auto end = found.begin() + (found.size() + 9) / 10;
  std::nth_element(found.begin(), end, found.end(), [&](const Term* a, const Term* b) {
    return std::pair{value(*a, path), a->t} > std::pair{value(*b, path), b->t};
  });
  return {found.begin(), end};
}

// A constraint's compliance is how far a unit of force, spread over those steps, moves its mean.
// The cost's scale includes a share of what mending the violations would add. A constraint's is how
// far 1% of that cost moves it, plus its distance from 0.
void Lagrangian::rescale(const Path& path, Expansion& expansion,
                         const std::function<double()>& drop) {
  double cost_scale = cost_size_ = measure_cost(path, expansion);
  const Array2d costs = expansion.costs;
  std::vector<double> compliances(springs_.size()), largest(springs_.size(), -INFINITY);
  for (size_t k = 0; k < springs_.size(); ++k) {
    for (int64_t t = 0; t <= p_.horizon; ++t) {
      for (int i = 0; i < p_.size(); ++i) expansion.slope(t, i) = 0;
    }
    const std::vector<const Term*> nearest = nearest_terms(k, path);
    if (nearest.empty()) continue;
    double size = 0;
    for (const Term* term : nearest) {
      for (int i = 0; i < p_.size(); ++i) {
        const double slope = expansion.gradient(term->t, term->j, i) / nearest.size();
        expansion.slope(term->t, i) = slope;
        size += std::abs(slope * path.points[term->t][i]);
      }
      largest[k] = std::max(largest[k], value(*term, path));
    }
    springs_[k].size = size;
    compliances[k] = 2 * drop();
    const double mending = largest[k] * (largest[k] / compliances[k]);
    if (largest[k] > 0 && std::isfinite(mending)) cost_scale += 0.1 * mending;
  }
  expansion.costs = Array2d(costs);

  // Where a violation is all but out of the inputs' reach, the price of mending it swings wildly.
  // Nor may a fall of the scale undo a boost.
  if (std::exchange(measured_, true) && path.violation > 0) {
    cost_scale =
        std::clamp(cost_scale, waiting_ ? cost_scale_ : cost_scale_ / 10, cost_scale_ * 10);
  }
  if (cost_scale > 0) cost_scale_ = std::max(cost_scale, 1e-200);
  for (size_t k = 0; k < springs_.size(); ++k) {
    const double scale = 0.1 * std::sqrt(cost_scale_ * compliances[k]) + std::abs(largest[k]);
    if (std::isnormal(scale)) springs_[k].scale = scale;
  }
  set_stiffnesses();
  // A multiplier from a time when the scales were far larger would throw the path off.
  for (Term& term : terms_) {
    const Spring& spring = springs_[term.spring];
    term.multiplier = std::min(term.multiplier, spring.stiffness * spring.scale);
  }
  needs_rescaling_ = false;
}

// At first, a violation as large as a constraint's scale costs a few times that of the cost.
void Lagrangian::set_stiffnesses() {
  const double stiffness = 10 * cost_scale_ * std::cbrt(std::max(1.0, kLateLevel / level_));
  for (Spring& spring : springs_)
    spring.stiffness = spring.boost * stiffness / (spring.scale * spring.scale);
}

// The positive root of force (force - pull) = stiffness * barrier.
double Lagrangian::force(const Term& term, const Path& path) const {
  const double stiffness = springs_[term.spring].stiffness, product = stiffness * barrier();
  const double pull = term.multiplier + stiffness * value(term, path);
  const double larger = (std::abs(pull) + std::sqrt(pull * pull + 4 * product)) / 2;
  return pull > 0 ? larger : product / larger;
}

void Lagrangian::add_to(Path& path) const {
  double sum = 0, size = 0, strain = 0, violation = 0;
  for (const Term& term : terms_) {
    const Spring& spring = springs_[term.spring];
    const double pressure = force(term, path);
    const double slack = barrier() / pressure, misfit = value(term, path) + slack;
    const double pulled = misfit * (term.multiplier + spring.stiffness * misfit / 2);
    const double pushed = barrier() * std::log(slack / spring.scale);
    sum += pulled - pushed, size += std::abs(pulled) + std::abs(pushed);
    strain += pressure * spring.size;
    violation = std::max(violation, value(term, path));
  }
  path.total = std::isfinite(sum) ? path.cost + sum : INFINITY;
  path.penalties = size, path.strain = strain, path.violation = violation;
}

// Just after the barrier has fallen, its own curvature would make Newton's step overshoot. As in a
// primal-dual method, the curvature comes instead from the force that the last model predicted.
void Lagrangian::add_to(const Path& path, Expansion& expansion) {
  for (Term& term : terms_) {
    const double now = force(term, path), last = std::exchange(forces[term.t][term.j], now);
    const double change = value(term, path) - std::exchange(term.last_value, value(term, path));
    const double predicted = std::max(last + term.curvature * change, last / 100);
    const double dual = term.curvature > 0 ? std::clamp(predicted, 1e-4 * now, 1e4 * now) : now;
    term.curvature = 1 / (1 / springs_[term.spring].stiffness + barrier() / now / dual);

    const double* gradient = &expansion.gradient(term.t, term.j, 0);
    for (int i = 0; i < p_.size(); ++i) {
      if (gradient[i] == 0) continue;
      expansion.slope(term.t, i) += now * gradient[i];
      for (int k = 0; k < p_.size(); ++k) {
        expansion.hessian(term.t, i, k) += term.curvature * (gradient[i] * gradient[k]);
      }
    }
  }
}

double Lagrangian::slope(int64_t t, int i, Expansion& expansion) const {
  double sum = 0;
  for (int j = 0; j < forces.stride(); ++j) sum += forces[t][j] * expansion.gradient(t, j, i);
  return sum;
}

bool Lagrangian::keeps(const Path& path) const {
  return std::all_of(terms_.begin(), terms_.end(), [&](const Term& term) {
    return value(term, path) <= tolerance(springs_[term.spring]);
  });
}

bool Lagrangian::is_met(const Path& path, double negligible) const {
  double gap = 0;
  for (const Term& term : terms_) gap += force(term, path) * std::abs(value(term, path));
  return gap <= std::max(negligible, least_gap()) && keeps(path);
}

// A few barriers, as in an interior-point method, and a small share of what the total would rise by
// with the next multipliers, as in Rockafellar's inexact method of multipliers.
double Lagrangian::roughness(const Path& path, bool trusted) const {
  if (terms_.empty()) return 0;
  double ascent = 0;
  for (const Term& term : terms_) {
    const double rise = std::max(force(term, path) - term.multiplier, 0.0);
    ascent += rise * rise / springs_[term.spring].stiffness;
  }
  return 20 * barrier() * trusted + 0.01 * ascent;
}

bool Lagrangian::stalls(const Term& term, const Path& path) const {
  const Spring& spring = springs_[term.spring];
  return value(term, path) > std::max(kPoorProgress * spring.violation, tolerance(spring));
}

bool Lagrangian::stalls(const Path& path) const {
  return std::any_of(terms_.begin(), terms_.end(),
                     [&](const Term& term) { return stalls(term, path); });
}

bool Lagrangian::tighten(const Path& path, double negligible) {
  std::vector<Spring> next = springs_;
  for (Spring& spring : next) spring.violation = 0;
  for (const Term& term : terms_) {
    Spring& spring = next[term.spring];
    spring.violation = std::max(spring.violation, value(term, path));
    if (stalls(term, path)) spring.boost = kBoost * springs_[term.spring].boost;
    if (spring.boost > kMostBoost || level_ < kLeastLevel) return false;
  }
  for (Spring& spring : next) spring.violation = spring.violation > 0 ? spring.violation : INFINITY;

  waiting_ = stalls(path);
  for (Term& term : terms_) term.multiplier = force(term, path);
  springs_ = next;
  needed_ = std::max(negligible, least_gap()) / cost_scale_ / 4;
  const double due = kFirstLevel * std::pow(level_ / kFirstLevel, kFallPower);
  if (!waiting_)
    level_ = std::clamp(std::max(due, needed_), kMostFall * level_, kLeastFall * level_);
  needs_rescaling_ = waiting_ || level_ > kLastRescaledLevel || negligible < 1e-12 * cost_scale_;
  set_stiffnesses();
  return true;
}

void Lagrangian::loosen() {
  level_ = std::max(level_, kLateLevel);
  for (Spring& spring : springs_) spring.violation = INFINITY;
  for (Term& term : terms_) term.curvature = 0;
  set_stiffnesses();
}

std::string Lagrangian::explain(const Path& path) const {
  if (keeps(path)) return "the constraints hold, but their multipliers do not settle: raise tol";
  const Term& worst =
      *std::max_element(terms_.begin(), terms_.end(), [&](const Term& a, const Term& b) {
        return value(a, path) / springs_[a.spring].scale <
               value(b, path) / springs_[b.spring].scale;
      });
  return concat(p_.constraints_at(worst.t).name, ": entry ", worst.j, " is still ",
                value(worst, path), " at step ", worst.t,
                ", and no plan near this one keeps them all. Try another guess, a longer horizon "
                "or looser limits");
}

std::vector<double> Lagrangian::multipliers(const Path& path) const {
  std::vector<double> all(forces.rows() * forces.stride());
  for (const Term& term : terms_) all[term.t * forces.stride() + term.j] = force(term, path);
  return all;
}

}  // namespace fastrl::ilqr
