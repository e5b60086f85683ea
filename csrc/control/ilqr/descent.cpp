#include "control/ilqr/descent.h"

#include <cmath>
#include <utility>

#include "base/interrupt.h"

#define FASTRL_KERNELS "control/ilqr/backward_simd.h"
#include "base/each_level.h"

namespace fastrl::ilqr {
namespace {

constexpr double kLeastDamping = 1e-8;
constexpr double kMostDamping = 1e24;
constexpr double kDampingFactor = 8;

constexpr double kShortestStep = 1.0 / 256;
constexpr double kSufficientDecrease = 0.1;  // As a share of the expected drop.
constexpr double kBlowUp = 1e4;  // The growth in a step's cost that marks a guess as unstable.

// The tolerance is a share of at most this many times what the cheapest input costs.
constexpr double kCeilingMultiple = 1e4;

constexpr int64_t kStepsPerCheck = 128;

constexpr int kMostSweeps = 10;

void rotate(double* a, double* b, int count, int stride, double cos, double sin) {
  for (int i = 0; i < count * stride; i += stride) {
    const double first = a[i], second = b[i];
    a[i] = cos * first - sin * second;
    b[i] = sin * first + cos * second;
  }
}

// Jacobi's method, which costs little where few coordinates are coupled. Leaves the eigenvalues on
// the diagonal of `matrix`, and the eigenvectors in the rows of `vectors`.
void diagonalise(Array2d& matrix, Array2d& vectors, int size) {
  vectors.clear();
  for (int i = 0; i < size; ++i) vectors[i][i] = 1;
  bool rotated = true;
  for (int sweep = 0; rotated && sweep < kMostSweeps; ++sweep) {
    rotated = false;
    for (int i = 1; i < size; ++i) {
      for (int j = 0; j < i; ++j) {
        const double cross = matrix[i][j];
        if (!(cross * cross > 1e-16 * std::abs(matrix[i][i] * matrix[j][j]))) continue;
        const double ratio = (matrix[j][j] - matrix[i][i]) / (2 * cross);
        const double tan = std::copysign(1, ratio) / (std::abs(ratio) + std::hypot(ratio, 1.0));
        const double cos = 1 / std::sqrt(1 + tan * tan), sin = tan * cos;
        rotate(matrix[i], matrix[j], size, 1, cos, sin);
        rotate(matrix[0] + i, matrix[0] + j, size, size, cos, sin);
        rotate(vectors[i], vectors[j], size, 1, cos, sin);
        matrix[i][j] = matrix[j][i] = 0;
        rotated = true;
      }
      if (i % 32 == 0) check_interrupt();
    }
  }
}

}  // namespace

Descent::Descent(const Problem& problem, const double* x0, const Plan& guess,
                 const Settings& settings)
    : problem(problem),
      tolerance(settings.tolerance),
      path(problem),
      expansion(problem),
      expander(problem, expansion),
      lagrangian(problem, settings.constraint_tolerance),
      policy(problem),
      costates(problem.horizon + 1, problem.size()),
      x0_(x0),
      trial_(problem),
      diagonal_(problem.size()) {
  const int n = problem.states, m = problem.inputs;
  const bool warm = !guess.gains.empty();
  for (int64_t t = 0; t < problem.horizon; ++t) {
    std::copy_n(warm ? &guess.states[t * n] : x0, n, path.points[t]);
    for (int i = 0; i < m; ++i) {
      path.points[t][n + i] = bounded(i, guess.controls[t * m + i], 0);
      double* gains = policy.rows[t] + i * policy.stride + 1;
      for (int j = 0; warm && j < n; ++j) gains[j] = -guess.gains[(t * m + i) * n + j];
    }
  }
  finite_steps = roll_out(0);
  const double first = std::abs(trial_.costs[0]);
  const double last = std::abs(trial_.costs[problem.horizon - 1]);
  if (finite_steps <= problem.horizon || (first > 0 && last > kBlowUp * first)) stabilise_guess();
  std::swap(path, trial_);
  if (!problem.most_constraints() || !std::isfinite(path.total)) return;
  expand(Differences::kForward);
  lagrangian.start(path, expander, guess.multipliers);
  rescale_constraints();
}

// On an unstable plant a guess blows up, and derivatives along it drown in rounding. Adds the
// feedback that holds the plant near x0, and keeps it in trial_ if that costs less.
void Descent::stabilise_guess() {
  for (int64_t t = 0; t <= problem.horizon; ++t) std::copy_n(x0_, problem.states, path.points[t]);
  if (add_up(path, problem.horizon + 1) <= problem.horizon) return;
  expand(Differences::kForward);
  for (int64_t t = 0; t <= problem.horizon; ++t) {  // Without slopes, no input is held at a bound.
    for (int i = 0; i < problem.size(); ++i) expansion.slope(t, i) = 0;
  }
  if (find_policy()) {
    Path open_loop = std::exchange(trial_, Path(problem));
    roll_out(0);
    if (open_loop.total < trial_.total) trial_ = std::move(open_loop);
  }
  damping = 0;
}

// Follows the policy around the path into trial_, and returns as add_up() does.
int64_t Descent::roll_out(double length) {
  const int n = problem.states;
  std::copy_n(x0_, n, trial_.points[0]);
  int64_t t = 0;
  for (; t < problem.horizon; ++t) {
    double* point = trial_.points[t];
    const double* nominal = path.points[t];
    bool finite = true;  // A state that is not finite spoils the inputs too.
    for (int i = 0; i < problem.inputs; ++i) {
      const double* row = policy.rows[t] + i * policy.stride;
      double change = length * row[0];
      for (int j = 0; j < n; ++j) change += row[1 + j] * (point[j] - nominal[j]);
      for (const int j : problem.dynamics.angles) {
        const double turn = point[j] - nominal[j];
        if (std::abs(turn) > kPi) change += row[1 + j] * (shortest_turn(turn) - turn);
      }
      point[n + i] = bounded(i, nominal[n + i], change);
      finite &= std::isfinite(change);
    }
    if (!finite) break;
    problem.dynamics(t, 1, point, trial_.points[t + 1]);
    if (t % kStepsPerCheck == 0) check_interrupt();
  }
  trial_.rolled_out = true;
  return add_up(trial_, t + (t == problem.horizon && all_finite(trial_.points[t], n)));
}

// Costs the first `points` of a path. Returns how many of the costs are finite: the total is
// infinite unless that is the whole path's.
int64_t Descent::add_up(Path& costed, int64_t points) const {
  const int64_t steps = std::min(points, problem.horizon);
  for (int64_t t = 0; t < steps; t += kStepsPerCheck) {
    problem.cost(t, std::min(kStepsPerCheck, steps - t), costed.points[t], &costed.costs[t]);
    check_interrupt();
  }
  if (points > steps) problem.final_cost(steps, 1, costed.points[steps], &costed.costs[steps]);
  if (problem.most_constraints()) points = constrain(costed, points);

  double total = 0, lost = 0, magnitude = 0, least = INFINITY;
  int64_t t = 0;
  for (; t < points; ++t) {
    const double cost = costed.costs[t];
    if (!std::isfinite(magnitude += std::abs(cost))) break;
    const double term = cost - lost, sum = total + term;  // Kahan's sum, for long horizons.
    lost = (sum - total) - term, total = sum;
    if (t < problem.horizon) least = std::min(least, cost);
  }
  costed.total = costed.cost = t > problem.horizon ? total : INFINITY;
  costed.magnitude = magnitude;
  const double above_least = total - costed.costs.back() - problem.horizon * least;
  costed.variation = std::min(magnitude, std::abs(above_least));
  if (problem.most_constraints() && t > problem.horizon) lagrangian.add_to(costed);
  return t;
}

// Evaluates the constraints at the first `points` of a path, and returns at how many they are
// finite.
int64_t Descent::constrain(Path& costed, int64_t points) const {
  for (int64_t t = 0; t < points; ++t) {
    const Function& constraints = problem.constraints_at(t);
    if (!constraints.outputs) continue;
    constraints(t, 1, costed.points[t], costed.constraints[t]);
    if (!all_finite(costed.constraints[t], constraints.outputs)) return t;
  }
  return points;
}

// A change that was computed to reach a bound lands on it exactly.
double Descent::bounded(int i, double input, double change) const {
  const double low = problem.u_min[i], high = problem.u_max[i];
  if (change <= low - input) return low;
  return change >= high - input ? high : std::clamp(input + change, low, high);
}

void Descent::expand(Differences differences) {
  curvatures_.clear(), convexified_ = false;
  if (differences < Differences::kAdaptive) {
    expander.estimate(path, differences == Differences::kCentral);
  } else {
    expander.measure_all(path, differences == Differences::kExhaustive);
  }
  cost_ceiling_ = kCeilingMultiple * cheapest_input_cost();
  if (!problem.most_constraints()) return;
  curvatures();  // The damping takes its scale from the cost alone.
  if (lagrangian.needs_rescaling()) rescale_constraints();
  lagrangian.add_to(path, expansion);
  expander.add_constraints_curvature(lagrangian.forces);
}

// Compliances are those of free inputs. A cost that is linear in one, as fuel is, would let it go
// any distance, so each gets the curvature that doubles its slope over its own size. A cost that
// still has no minimum is damped.
void Descent::rescale_constraints() {
  Problem unbounded = problem;
  std::vector<double> least(problem.inputs, -INFINITY), most(problem.inputs, INFINITY);
  unbounded.u_min = least.data(), unbounded.u_max = most.data();
  Policy response(problem);
  const std::vector<double> typical = curvatures();
  std::vector<double> diagonal(problem.size());
  for (int i = problem.states; i < problem.size(); ++i) {
    double slopes = 0, sizes = 0;
    for (int64_t t = 0; t < problem.horizon; ++t) {
      slopes += std::abs(expansion.slope(t, i));
      sizes += std::max(std::abs(path.points[t][i]), expander.span(i));
    }
    diagonal[i] = slopes / sizes;
  }
  double share = 0;
  lagrangian.rescale(path, expansion, [&] {
    while (FASTRL_DISPATCH(backward_pass)(unbounded, path, expansion, diagonal.data(), response) !=
           Convexity::kConvex) {
      if (share > kMostDamping) return 0.0;
      share = std::max(1.0, kDampingFactor * share);
      for (int i = 0; i < problem.size(); ++i) diagonal[i] += share * typical[i];
    }
    return response.expected_drop();
  });
  lagrangian.add_to(path);
}

bool Descent::tighten() {
  if (!lagrangian.tighten(path, least_gap())) return false;
  lagrangian.add_to(path);
  return true;
}

// About what the cheapest input costs over the path. A costly part of a plant must not set the
// tolerance for a cheap one.
double Descent::cheapest_input_cost() {
  double least = INFINITY;
  for (int i = problem.states; i < problem.size(); ++i) {
    least = std::fmin(least, expansion.implied_cost(i));
  }
  return least;
}

// Row t gets the slopes of the cost to go in (x, u), the first of which are the costates. The
// feedback changes nothing at a minimum, but stops rounding from growing on an unstable plant.
void Descent::find_costates() {
  const int n = problem.states;
  for (int64_t t = problem.horizon; t >= 0; --t) {
    double* const slopes = costates[t];
    for (int i = 0; i < problem.size(); ++i) {
      double slope = expansion.slope(t, i);
      for (int j = 0; j < n && t < problem.horizon; ++j)
        slope += costates[t + 1][j] * expansion.jacobian(t, j, i);
      slopes[i] = slope;
    }
    for (int i = 0; i < n && t < problem.horizon; ++i) {
      const double* gains = policy.rows[t] + 1 + i;
      double slope = slopes[i];
      for (int k = 0; k < problem.inputs; ++k) slope += slopes[n + k] * gains[k * policy.stride];
      slopes[i] = slope;
    }
  }
}

// The mean size of each coordinate's second derivative.
const std::vector<double>& Descent::curvatures() {
  if (!curvatures_.empty()) return curvatures_;
  curvatures_.resize(problem.size());
  std::vector<double> slopes(problem.size());
  double variation = 0;
  for (int i = 0; i < problem.size(); ++i) {
    for (int64_t t = 0; t <= problem.horizon; ++t) {
      slopes[i] += std::abs(expansion.slope(t, i)) / problem.horizon;
      curvatures_[i] += std::abs(expansion.curvature(t, i)) / problem.horizon;
    }
    variation += (slopes[i] + curvatures_[i] * expander.span(i)) * expander.span(i);
  }
  // If the cost is linear in an input, up to rounding, the damping has no scale for it. That input
  // takes a curvature from the variation of the whole cost.
  for (int i = problem.states; i < problem.size(); ++i) {
    const double span = expander.span(i);
    if (curvatures_[i] * span > 1e-6 * slopes[i]) continue;
    curvatures_[i] = (variation > 0 ? variation : 1) / (span * span);
  }
  return curvatures_;
}

Convexity Descent::pass_backward(const Path& around) {
  for (int i = 0; damping > 0 && i < problem.size(); ++i) {
    diagonal_[i] = damping * curvatures()[i];
  }
  const double* diagonal = damping > 0 ? diagonal_.data() : nullptr;
  return FASTRL_DISPATCH(backward_pass)(problem, around, expansion, diagonal, policy);
}

bool Descent::raise_damping() {
  damping = std::max(kLeastDamping, damping * kDampingFactor);
  return damping <= kMostDamping;
}

// Raises the negative eigenvalues of each step's cost Hessian to 0, which is the least change that
// makes it convex. Each coordinate is measured in its span.
void Descent::convexify() {
  const int size = problem.size();
  std::vector<double> units(size);
  for (int i = 0; i < size; ++i) units[i] = expander.span(i);
  Array2d matrix(size, size), vectors(size, size);
  for (int64_t t = 0; t <= problem.horizon; ++t) {
    for (int i = 0; i < size; ++i) {
      for (int j = 0; j < size; ++j)
        matrix[i][j] = expansion.hessian(t, i, j) * units[i] * units[j];
    }
    diagonalise(matrix, vectors, size);
    for (int k = 0; k < size; ++k) {
      if (!(matrix[k][k] < 0)) continue;
      double* const direction = vectors[k];
      for (int i = 0; i < size; ++i) direction[i] /= units[i];
      for (int i = 0; i < size; ++i) {
        for (int j = 0; j < size; ++j)
          expansion.hessian(t, i, j) -= matrix[k][k] * (direction[i] * direction[j]);
      }
    }
    if (t % 128 == 127) check_interrupt();
  }
}

// Unlike damping, convexifying spares the steps that are convex, such as those far from an
// obstacle.
bool Descent::find_policy(bool may_convexify) {
  while (pass_backward(path) != Convexity::kConvex) {
    if (may_convexify && !std::exchange(convexified_, true)) {
      curvatures();  // The damping keeps its scale.
      convexify();
    } else if (!raise_damping()) {
      policy.rows.clear();
      return false;
    }
  }
  return true;
}

bool Descent::take_step(double length, double decrease) {
  roll_out(length);
  if (!(path.total - trial_.total > decrease)) return false;
  last_drop = path.total - trial_.total;
  std::swap(path, trial_);
  return true;
}

bool Descent::search_line(double least_decrease) {
  least_decrease = std::max(least_decrease, rounding());
  for (double length = 1; length >= kShortestStep; length /= 2) {
    if (take_step(length,
                  std::max(kSufficientDecrease * policy.expected_drop(length), least_decrease))) {
      if (length >= 0.5) damping = damping > kLeastDamping ? damping / kDampingFactor : 0;
      if (length < 0.1) raise_damping();
      return true;
    }
  }
  return false;
}

// Starts with a step that is expected to save the whole cost, and tries both directions.
bool Descent::follow_curvature() {
  const double longest = std::sqrt(path.magnitude / policy.expected_drop() + 1);
  for (double length = longest; policy.expected_drop(length) > negligible(); length /= 4) {
    if (length < 0x1p-60 * longest || !std::isfinite(length)) break;
    if (!take_step(length, negligible()) && !take_step(-length, negligible())) continue;
    if (problem.most_constraints()) lagrangian.loosen(), lagrangian.add_to(path);
    return true;
  }
  return false;
}

Plan Descent::plan() const {
  const int64_t n = problem.states, m = problem.inputs, horizon = problem.horizon;
  Plan plan{std::vector<double>((horizon + 1) * n), std::vector<double>(horizon * m),
            std::vector<double>(horizon * m * n)};
  plan.multipliers = lagrangian.multipliers(path);
  plan.cost = path.cost, plan.violation = path.violation;
  for (int64_t t = 0; t <= horizon; ++t) {
    std::copy_n(path.points[t], n, &plan.states[t * n]);
    for (int i = 0; i < m && t < horizon; ++i) {
      plan.controls[t * m + i] = path.points[t][n + i];
      const double* gains = policy.rows[t] + i * policy.stride + 1;
      for (int j = 0; j < n; ++j) plan.gains[(t * m + i) * n + j] = 0 - gains[j];
    }
  }
  return plan;
}

}  // namespace fastrl::ilqr
