#include "search/policies/strategies.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/threads.h"
#include "nn/adam.h"

namespace fastrl::search {
namespace {

// From 0 to `count`, by rising key(i), and ties by rising i.
template <class Key>
std::vector<int64_t> sorted_indices(int64_t count, Key key) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return key(a) < key(b); });
  return order;
}

// (r+ - r-) / (top * deviation of the kept returns), and 0 if those are all equal.
std::vector<double> weigh_top_directions(const std::vector<double>& returns, int64_t top) {
  std::vector<double> weights(returns.size() / 2);
  const auto best = [&](int64_t k) { return std::max(returns[2 * k], returns[2 * k + 1]); };
  const auto order = sorted_indices(weights.size(), [&](int64_t k) { return -best(k); });
  const auto kept = [&](int64_t i) { return returns[2 * order[i / 2] + i % 2]; };

  // Measured from the first and in units of the largest, equal returns cancel exactly, and those of
  // a diverging system can be squared.
  double unit = 0;
  for (int64_t i = 0; i < 2 * top; ++i) unit = std::max(unit, std::abs(kept(i)));
  if (unit == 0) return weights;
  const int exponent = -std::ilogb(unit);
  const double first = std::ldexp(kept(0), exponent);
  const auto scaled = [&](int64_t i) { return std::ldexp(kept(i), exponent) - first; };

  double centre = 0, variance = 0;
  for (int64_t i = 0; i < 2 * top; ++i) centre += scaled(i) / (2 * top);
  for (int64_t i = 0; i < 2 * top; ++i) variance += std::pow(scaled(i) - centre, 2) / (2 * top);
  if (variance == 0) return weights;
  for (int64_t j = 0; j < top; ++j) {
    weights[order[j]] = (scaled(2 * j) - scaled(2 * j + 1)) / (top * std::sqrt(variance));
  }
  return weights;
}

// The difference of a pair's ranks, which run from 0 to 1, over the number of episodes. Equal
// returns share a rank, so that their order pushes nowhere.
std::vector<double> weigh_by_rank(const std::vector<double>& returns) {
  const int64_t count = returns.size();
  std::vector<double> weights(count / 2);
  const auto order = sorted_indices(count, [&](int64_t e) { return returns[e]; });
  for (int64_t first = 0, end = 0; first < count; first = end) {
    while (end < count && returns[order[end]] == returns[order[first]]) ++end;
    const double rank = 0.5 * (first + end - 1) / (count - 1) / count;
    for (int64_t i = first; i < end; ++i) weights[order[i] / 2] += order[i] % 2 ? -rank : rank;
  }
  return weights;
}

}  // namespace

Strategy::Strategy(Network architecture, Settings chosen)
    : network(std::move(architecture)),
      settings(std::move(chosen)),
      moments(network.real_inputs()) {
  const int64_t size = network.size(), real_inputs = network.real_inputs();
  const int64_t count = 2 * settings.directions;
  for (auto* array : {&parameters, &momentum, &power}) array->resize(size);
  for (auto* array : {&means, &spreads}) array->resize(settings.whiten * count * real_inputs);
  scale.resize(real_inputs, 1);
  directions.resize(settings.directions * size);
  population.resize(count * size);
  returns.resize(count);
  lengths.resize(count);
  seeds.resize(count);
  direction_random_.resize(settings.directions);
}

void Strategy::propose() {
  next_random_ = random;
  for (Random& own : direction_random_) {
    for (uint64_t& word : own.state) word = next_random_.next();
  }
  for (size_t e = 0; e < seeds.size(); ++e) {
    seeds[e] = settings.paired && e % 2 ? seeds[e - 1] : next_random_.next();
  }

  const double noise = settings.noise.now(episodes);
  const int64_t size = parameters.size();
  parallel_for(settings.directions, 1 + 2048 / size, [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) {
      double *direction = &directions[k * size], *pair = &population[2 * k * size];
      Random(direction_random_[k]).fill_normal(direction, size);
      for (int64_t i = 0; i < size; ++i) {
        pair[i] = parameters[i] + noise * direction[i];
        pair[size + i] = parameters[i] - noise * direction[i];
      }
    }
  });
}

void Strategy::update() {
  episodes.make_room(returns.size());
  const auto weights =
      settings.top ? weigh_top_directions(returns, settings.top) : weigh_by_rank(returns);
  const int64_t size = parameters.size();
  std::vector<double> gradient(size);
  for (int64_t k = 0; k < settings.directions; ++k) {
    const double weight = weights[k];
    if (weight == 0) continue;
    for (int64_t i = 0; i < size; ++i) gradient[i] += weight * directions[k * size + i];
  }

  if (settings.whiten) merge_moments();
  const double rate = settings.step_size.now(episodes);
  if (settings.top) {
    for (int64_t i = 0; i < size; ++i) parameters[i] += rate * gradient[i];
  } else {
    for (double& parameter : parameters) parameter -= rate * settings.weight_decay * parameter;
    const int64_t iteration = episodes.count() / int64_t(returns.size()) + 1;
    const nn::AdamStep uphill{-rate, 1e-8, iteration};
    nn::adam_step(uphill, gradient.data(), size, parameters.data(), momentum.data(), power.data());
  }
  random = next_random_;
  for (size_t e = 0; e < returns.size(); ++e) {
    episodes.steps += lengths[e];
    episodes.record(returns[e], lengths[e]);
  }
}

void Strategy::merge_moments() {
  const int64_t real_inputs = scale.size();
  nn::Moments merged = moments;
  merged.count = episodes.steps;
  for (size_t e = 0; e < lengths.size(); ++e) {
    merged.merge(lengths[e], &means[e * real_inputs], &spreads[e * real_inputs]);
  }
  for (int64_t i = 0; i < real_inputs; ++i) {
    if (std::isfinite(merged.spread[i])) continue;
    fail<BadOutput>("entry ", i, " of the observation has grown too large to whiten");
  }

  moments = merged;  // A copy, since a move would leave the caller's views dangling.
  for (int64_t i = 0; i < real_inputs; ++i) {
    // An entry that varies only by rounding is not magnified into noise.
    scale[i] = moments.scale(i);
  }
}

void Strategy::learn(const Environment& environment, int64_t time_limit, Goal goal) {
  Rollouts rollouts(environment, network, time_limit);
  const Jobs jobs{int64_t(seeds.size()), 1, population.data(), seeds.data(),
                  Whitening{moments.mean.data(), scale.data()}};
  const Outcomes outcomes{returns.data(), lengths.data(), means.empty() ? nullptr : means.data(),
                          spreads.data()};
  while (!episodes.reached(goal)) {
    propose();
    rollouts.run(jobs, outcomes);
    update();
  }
}

}  // namespace fastrl::search
