// The optimum is softmax(beta (r - price c)). At each price, one beta spends all of the KL, and the
// cost then falls as the price rises. So two nested searches on a line solve the dual. Both work on
// logarithms, since one diverged episode may outweigh the rest by hundreds of orders.

#include "search/policies/reps.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/interrupt.h"

namespace fastrl::search {
namespace {

constexpr double kLargestLog = 700;

// How much worse each value is than the best: the least if `sign` is 1, or the largest if it is -1.
// A power of two scales them so that nothing overflows, and measuring from the best keeps an
// outlier from costing the good samples their digits.
struct Regrets {
  Regrets(const double* values, int64_t count, double sign) : sign(sign) {
    const auto [least, most] = std::minmax_element(values, values + count);
    std::frexp(std::max(std::abs(*least), std::abs(*most)), &exponent);
    best = std::ldexp(sign > 0 ? *least : *most, -exponent);
    for (int64_t i = 0; i < count; ++i) each.push_back(of(values[i]));
  }

  double of(double value) const { return sign * (std::ldexp(value, -exponent) - best); }

  int exponent;
  double sign, best;
  std::vector<double> each;  // From 0 to 2.
};

// Writes softmax(beta scores) at the given KL, or else equal weights on the best scores, if those
// stay within it. `beta` comes in as a guess.
void spend_kl(std::vector<double>& scores, double kl, double& beta, std::vector<double>& weights) {
  const double count = scores.size(), top = *std::max_element(scores.begin(), scores.end());
  const double best = std::count(scores.begin(), scores.end(), top);
  if (std::log(count / best) <= kl) {
    for (size_t i = 0; i < scores.size(); ++i) weights[i] = (scores[i] == top) / best;
    return;
  }
  for (double& score : scores) score -= top;

  double low = -kLargestLog, high = kLargestLog, x = std::log(beta), total = 0;
  for (int round = 0; round < 200; ++round) {
    check_interrupt();
    beta = std::exp(x);
    double first = 0, second = 0;
    total = 0;
    for (size_t i = 0; i < scores.size(); ++i) {
      const double y = std::max(beta * scores[i], -800.0);
      total += weights[i] = std::exp(y);
      first += weights[i] * y;
      second += weights[i] * y * y;
    }
    const double mean = first / total, spent = mean - std::log(total / count);
    if (std::abs(spent - kl) <= 1e-12 * kl + 1e-15 || high - low < 1e-12) break;
    (spent > kl ? high : low) = x;
    const double slope = (second / total - mean * mean) / spent;
    const double next = x + std::log(kl / spent) / slope;
    x = round < 50 && low < next && next < high ? next : (low + high) / 2;
  }
  for (double& weight : weights) weight /= total;
}

struct Tradeoff {
  double log_price;
  std::vector<double> weights;
  double excess = 0, magnitude = 0;  // The means of cost - bound, and of its magnitude.
};

}  // namespace

bool reps_weights(const double* returns, const double* costs, int64_t count, double kl,
                  double bound, double* weights) {
  const Regrets loss(returns, count, -1), cost(costs ? costs : returns, count, 1);
  const double limit = costs ? std::clamp(cost.of(bound), -1.0, 3.0) : 3;
  std::vector<double> scores(count);
  double beta = 4;
  const auto solve = [&](double log_price) {
    Tradeoff point{log_price, std::vector<double>(count)};
    const double on_loss = std::exp(std::min(-log_price, 0.0));
    const double on_cost = std::exp(std::min(log_price, 0.0));
    for (int64_t i = 0; i < count; ++i)
      scores[i] = -on_loss * loss.each[i] - on_cost * cost.each[i];
    spend_kl(scores, kl, beta, point.weights);
    for (int64_t i = 0; i < count; ++i) {
      point.excess += point.weights[i] * (cost.each[i] - limit);
      point.magnitude += point.weights[i] * std::abs(cost.each[i] - limit);
    }
    return point;
  };
  const auto write = [&](const Tradeoff& point, bool feasible) {
    std::copy(point.weights.begin(), point.weights.end(), weights);
    return feasible;
  };

  // The search keeps one solution whose cost is over the bound, and one whose cost is within it.
  Tradeoff over = solve(-INFINITY);
  if (over.excess <= 0) return write(over, true);
  Tradeoff within = solve(INFINITY);
  if (within.excess > 0) return write(within, false);

  // Doubles the step until the price is bracketed. Then takes steps of false position, and bisects
  // after any that gains little.
  for (bool halve = false;;) {
    const double low = over.log_price, high = within.log_price;
    const double share = halve ? 0.5 : over.excess / (over.excess - within.excess);
    double next = low + (high - low) * std::clamp(share, 1e-3, 1 - 1e-3);
    if (std::isinf(low)) next = std::isinf(high) ? 0 : std::max(2 * high - 1, -kLargestLog);
    if (std::isinf(high) && !std::isinf(low)) next = std::min(2 * low + 1, kLargestLog);
    if (!(low < next && next < high && high - low > 1e-13)) break;

    Tradeoff point = solve(next);
    if (std::abs(point.excess) <= 1e-12 * point.magnitude) return write(point, true);
    halve = !halve && std::abs(point.excess) > std::min(over.excess, -within.excess) / 4;
    (point.excess > 0 ? over : within) = std::move(point);
  }

  // Where the KL is not all spent the cost jumps, and the optimum mixes the weights on both sides.
  const double gap = over.excess - within.excess;
  for (int64_t i = 0; i < count; ++i) {
    weights[i] = -within.excess / gap * over.weights[i] + over.excess / gap * within.weights[i];
  }
  return true;
}

}  // namespace fastrl::search
