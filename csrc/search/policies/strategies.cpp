#include "search/policies/strategies.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/threads.h"

namespace fastrl::search {
namespace {

// Marsaglia's polar method.
void fill_normal(Random& random, double* values, int64_t count) {
  for (int64_t i = 0; i < count;) {
    const double x = 2 * random.uniform() - 1, y = 2 * random.uniform() - 1;
    const double square = x * x + y * y;
    if (square >= 1 || square == 0) continue;
    const double factor = std::sqrt(-2 * std::log(square) / square);
    values[i++] = x * factor;
    if (i < count) values[i++] = y * factor;
  }
}

}  // namespace

Strategy::Strategy(Network architecture, Settings chosen)
    : network(std::move(architecture)), settings(std::move(chosen)) {
  const int64_t size = network.size(), real_inputs = network.real_inputs();
  const int64_t count = 2 * settings.directions;
  for (auto* array : {&parameters, &momentum, &power, &gradient_}) array->resize(size);
  for (auto* array : {&mean, &spread}) array->resize(real_inputs);
  for (auto* array : {&means, &spreads}) array->resize(settings.whiten * count * real_inputs);
  scale.resize(real_inputs, 1);
  directions.resize(settings.directions * size);
  population.resize(count * size);
  returns.resize(count);
  lengths.resize(count);
  seeds.resize(count);
  weights_.resize(settings.directions);
  direction_seeds_.resize(4 * settings.directions);
}

void Strategy::propose() {
  next_random_ = random;
  for (uint64_t& word : direction_seeds_) word = next_random_.next();
  for (size_t e = 0; e < seeds.size(); ++e) {
    seeds[e] = settings.paired && e % 2 ? seeds[e - 1] : next_random_.next();
  }

  const double noise = settings.noise.now(episodes);
  const int64_t size = parameters.size();
  parallel_for(settings.directions, 1 + 2048 / size, [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) {
      Random own;
      std::copy_n(&direction_seeds_[4 * k], 4, own.state);
      double *direction = &directions[k * size], *pair = &population[2 * k * size];
      fill_normal(own, direction, size);
      for (int64_t i = 0; i < size; ++i) {
        pair[i] = parameters[i] + noise * direction[i];
        pair[size + i] = parameters[i] - noise * direction[i];
      }
    }
  });
}

void Strategy::update() {
  episodes.make_room(returns.size());
  settings.top ? weigh_top_directions() : weigh_by_rank();
  const int64_t size = parameters.size();
  std::fill(gradient_.begin(), gradient_.end(), 0);
  for (int64_t k = 0; k < settings.directions; ++k) {
    const double weight = weights_[k];
    if (weight == 0) continue;
    for (int64_t i = 0; i < size; ++i) gradient_[i] += weight * directions[k * size + i];
  }

  if (settings.whiten) merge_moments();
  const double rate = settings.step_size.now(episodes);
  if (settings.top) {
    for (int64_t i = 0; i < size; ++i) parameters[i] += rate * gradient_[i];
  } else {
    adam_step(rate);
  }
  random = next_random_;
  for (size_t e = 0; e < returns.size(); ++e) {
    episodes.steps += lengths[e];
    episodes.record(returns[e], lengths[e]);
  }
}

// (r+ - r-) / (top * deviation of the kept returns), and 0 if those are all equal.
void Strategy::weigh_top_directions() {
  const int64_t top = settings.top;
  const auto best = [&](int64_t k) { return std::max(returns[2 * k], returns[2 * k + 1]); };
  order_.resize(settings.directions);
  std::iota(order_.begin(), order_.end(), 0);
  std::sort(order_.begin(), order_.end(),
            [&](int64_t a, int64_t b) { return best(a) != best(b) ? best(a) > best(b) : a < b; });
  const auto kept = [&](int64_t i) { return returns[2 * order_[i / 2] + i % 2]; };

  // Measured from the first and in units of the largest, equal returns cancel exactly, and those of
  // a diverging system can be squared.
  double unit = 0;
  for (int64_t i = 0; i < 2 * top; ++i) unit = std::max(unit, std::abs(kept(i)));
  std::fill(weights_.begin(), weights_.end(), 0);
  if (unit == 0) return;
  const int exponent = -std::ilogb(unit);
  const double first = std::ldexp(kept(0), exponent);
  const auto scaled = [&](int64_t i) { return std::ldexp(kept(i), exponent) - first; };

  double centre = 0, variance = 0;
  for (int64_t i = 0; i < 2 * top; ++i) centre += scaled(i) / (2 * top);
  for (int64_t i = 0; i < 2 * top; ++i) variance += std::pow(scaled(i) - centre, 2) / (2 * top);
  if (variance == 0) return;
  for (int64_t j = 0; j < top; ++j) {
    weights_[order_[j]] = (scaled(2 * j) - scaled(2 * j + 1)) / (top * std::sqrt(variance));
  }
}

// The difference of a pair's ranks, which run from 0 to 1, over the number of episodes. Equal
// returns share a rank, so that their order pushes nowhere.
void Strategy::weigh_by_rank() {
  const int64_t count = returns.size();
  order_.resize(count);
  std::iota(order_.begin(), order_.end(), 0);
  std::sort(order_.begin(), order_.end(),
            [&](int64_t a, int64_t b) { return returns[a] < returns[b]; });
  std::fill(weights_.begin(), weights_.end(), 0);
  for (int64_t first = 0, end = 0; first < count; first = end) {
    while (end < count && returns[order_[end]] == returns[order_[first]]) ++end;
    const double rank = 0.5 * (first + end - 1) / (count - 1) / count;
    for (int64_t i = first; i < end; ++i) weights_[order_[i] / 2] += order_[i] % 2 ? -rank : rank;
  }
}

void Strategy::adam_step(double rate) {
  constexpr double kFirstDecay = 0.9, kSecondDecay = 0.999, kEpsilon = 1e-8;
  const double iteration = episodes.count() / int64_t(returns.size()) + 1;
  const double first_share = 1 - std::pow(kFirstDecay, iteration);
  const double second_share = 1 - std::pow(kSecondDecay, iteration);
  for (size_t i = 0; i < parameters.size(); ++i) {
    momentum[i] += (1 - kFirstDecay) * (gradient_[i] - momentum[i]);
    power[i] += (1 - kSecondDecay) * (gradient_[i] * gradient_[i] - power[i]);
    const double step = momentum[i] / first_share / (std::sqrt(power[i] / second_share) + kEpsilon);
    parameters[i] += rate * (step - settings.weight_decay * parameters[i]);
  }
}

// Chan, Golub and LeVeque's pairwise formulas, in the order of the episodes.
void Strategy::merge_moments() {
  const int64_t real_inputs = mean.size();
  std::vector<double> new_mean = mean, new_spread = spread;
  double count = episodes.steps;
  for (size_t e = 0; e < lengths.size(); ++e) {
    const double share = lengths[e] / (count + lengths[e]);
    for (int64_t i = 0; i < real_inputs; ++i) {
      const double gap = means[e * real_inputs + i] - new_mean[i];
      new_mean[i] += share * gap;
      new_spread[i] += spreads[e * real_inputs + i] + gap * gap * (count * share);
    }
    count += lengths[e];
  }
  for (int64_t i = 0; i < real_inputs; ++i) {
    if (std::isfinite(new_spread[i])) continue;
    fail<BadOutput>("entry ", i, " of the observation has grown too large to whiten");
  }

  for (int64_t i = 0; i < real_inputs; ++i) {
    mean[i] = new_mean[i];
    spread[i] = new_spread[i];
    const double deviation = std::sqrt(spread[i] / count);
    // An entry that varies only by rounding is not magnified into noise.
    scale[i] = deviation > 1e-12 * std::abs(mean[i]) ? 1 / deviation : 0;
  }
}

void Strategy::learn(const Environment& environment, int64_t time_limit, Goal goal) {
  Rollouts rollouts(environment, network, time_limit);
  const Jobs jobs{int64_t(seeds.size()), 1, population.data(), seeds.data(),
                  Whitening{mean.data(), scale.data()}};
  const Outcomes outcomes{returns.data(), lengths.data(), means.empty() ? nullptr : means.data(),
                          spreads.data()};
  while (!episodes.reached(goal)) {
    propose();
    rollouts.run(jobs, outcomes);
    update();
  }
}

}  // namespace fastrl::search
