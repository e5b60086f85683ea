// Each vector kernel against plain loops, over the sizes at which it changes its method.

#include <algorithm>
#include <numeric>

#include "base/isa.h"
#include "base/threads.h"
#include "check.h"
#include "control/riccati/riccati.h"
#include "nn/perceptron.h"
#include "planning/build.h"
#include "planning/discounted/iteration.h"
#include "replay/buffer.h"
#include "updates/q_update.h"
#include "updates/returns.h"

namespace fastrl {
namespace {

Random random = seeded(1);

void check_planning(int states, int actions, int successors) {
  std::vector<double> chances(states * actions * states);
  for (int row = 0; row < states * actions; ++row) {
    for (int k = 0; k < successors; ++k) {
      chances[row * states + random.below(states)] += 1.0 / successors;
    }
  }
  const auto rewards = uniform(random, states * actions);
  const auto plain_backup = [&](const std::vector<double>& values, int state) {
    double best = -INFINITY;
    for (int row = state * actions; row < (state + 1) * actions; ++row) {
      const double next =
          std::inner_product(values.begin(), values.end(), &chances[row * states], 0.);
      best = std::max(best, rewards[row] + 0.95 * next);
    }
    return best;
  };

  Pairs pairs;
  pairs.states = states, pairs.actions = actions;
  Source source;
  source.rows = states * actions, source.columns = states, source.entries = chances.size();
  source.probability = chances.data();
  const Model model = build_model(std::move(pairs), source).with_rewards(rewards.data(), {});
  std::vector<double> values = uniform(random, states), out(states);
  backup(model, values.data(), 0.95, out.data(), nullptr);
  for (int state = 0; state < states; ++state) CHECK(near(out[state], plain_backup(values, state)));

  Criterion criterion;
  criterion.discount = 0.95, criterion.tolerance = {1e-9, 0};
  Iteration iteration(model, criterion, nullptr);
  iteration.automatic();
  CHECK(iteration.result(out.data()) <= 1e-9);
  for (int state = 0; state < states; ++state)
    CHECK(near(out[state], plain_backup(out, state), 2e-9));
}

template <class T>
void check_updates(int actions) {
  constexpr int kStates = 7, kCount = 200;
  std::vector<T> q = uniform<T>(random, kStates * actions), expected = q;
  const auto state = uniform<int64_t>(random, kCount, 0, kStates);
  const auto next = uniform<int64_t>(random, kCount, 0, kStates);
  const auto action = uniform<int64_t>(random, kCount, 0, actions);
  const auto ends = uniform<uint8_t>(random, kCount, 0, 1.2);
  const auto reward = uniform(random, kCount);
  rule_update({q.data(), kStates, actions, sizeof(T)}, {},
              {kCount, state.data(), action.data(), reward.data(), next.data(), ends.data()}, 0.1,
              0.9, nullptr);
  for (int i = 0; i < kCount; ++i) {
    const T* row = &expected[next[i] * actions];
    const double future = ends[i] ? 0 : 0.9 * *std::max_element(row, row + actions);
    T& value = expected[state[i] * actions + action[i]];
    value += 0.1 * (reward[i] + future - value);
  }
  CHECK(q == expected);
}

void check_advantages(int envs) {
  const int steps = 20, count = steps * envs;
  const auto rewards = uniform(random, count), values = uniform(random, count + envs);
  const auto ends = uniform<uint8_t>(random, count, 0, 1.2);
  const auto cuts = uniform<uint8_t>(random, count, 0, 1.2);
  std::vector<double> returns(count), advantages(count), expected(count + envs);
  CHECK(
      estimate_returns<double>({steps, envs, rewards.data(), values.data(), &values[envs], nullptr,
                                ends.data(), cuts.data(), returns.data(), advantages.data()},
                               {Estimator::kGae, 0.9, 0.8, 1, 1, 1}));
  for (int i = count; i--;) {
    const double error = rewards[i] + (ends[i] ? 0 : 0.9 * values[i + envs]) - values[i];
    expected[i] = error + (ends[i] || cuts[i] ? 0 : 0.9 * 0.8 * expected[i + envs]);
    CHECK(near(advantages[i], expected[i]));
  }
}

void check_replay(int bytes) {
  constexpr int kSteps = 700, kBatch = 61;
  ReplayOptions options;
  options.capacity = 500, options.observation = {{bytes}}, options.other_bytes = {sizeof(double)};
  options.priority = PriorityRule{0.6, 0};
  ReplayBuffer buffer(options, seeded(bytes));
  const auto screens = uniform<uint8_t>(random, (kSteps + 1) * bytes, 0, 256);
  const auto errors = uniform(random, kSteps, 0.1, 5);
  const std::vector<uint8_t> no(kSteps);
  const void* added[] = {screens.data(), &screens[bytes], errors.data()};
  buffer.add({kSteps, added, errors.data(), no.data(), no.data()});
  std::vector<int64_t> ids(kSteps);
  std::iota(ids.begin(), ids.end(), 0);
  buffer.update_priorities(kSteps, ids.data(), errors.data());

  std::vector<uint8_t> obs(kBatch * bytes), next_obs(obs);
  double error[kBatch];
  float weights[kBatch];
  void* const drawn[] = {obs.data(), next_obs.data(), error};
  fastrl_batch batch{};
  batch.size = kBatch, batch.columns = drawn, batch.ids = ids.data();
  batch.weights = weights, batch.beta = 0.5;
  buffer.sample(batch);
  const double least = *std::min_element(error, error + kBatch);
  for (int i = 0; i < kBatch; ++i) {
    const uint8_t* screen = &screens[ids[i] * bytes];
    CHECK(ids[i] >= kSteps - options.capacity && error[i] == errors[ids[i]]);
    CHECK(std::equal(screen, screen + bytes, &obs[i * bytes]));
    CHECK(std::equal(screen + bytes, screen + 2 * bytes, &next_obs[i * bytes]));
    CHECK(near(weights[i], std::pow(error[i] / least, -0.6 * 0.5), 1e-6));
  }
}

// With Q = R = I and L = A - BK, the solution has X = I + K'K + L'XL and K = B'XL.
void check_riccati(int n, int m, int count) {
  const auto A = uniform(random, count * n * n, -2 / std::sqrt(n), 2 / std::sqrt(n));
  const auto B = uniform(random, count * n * m);
  std::vector<double> Q(n * n), R(m * m), all_X(A.size()), all_K(B.size());
  for (int i = 0; i < n; ++i) Q[i * n + i] = 1;
  for (int i = 0; i < m; ++i) R[i * m + i] = 1;
  std::vector<riccati::Status> statuses(count);
  riccati::solve_dare(
      {count, n, m, {A.data(), n * n}, {B.data(), n * m}, {Q.data()}, {R.data()}, {}},
      {all_X.data(), all_K.data(), statuses.data()});

  for (int p = 0; p < count; ++p) {
    CHECK(statuses[p] == riccati::Status::kStable);
    const double *X = &all_X[p * n * n], *K = &all_K[p * n * m], *inputs = &B[p * n * m];
    std::vector<double> L(&A[p * n * n], &A[p * n * n] + n * n), XL(n * n), cost = Q, gain(m * n);
    for (int i = 0; i < n * n; ++i) {
      for (int k = 0; k < m; ++k) L[i] -= inputs[i / n * m + k] * K[k * n + i % n];
    }
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < n; ++j) {
        for (int k = 0; k < n; ++k) XL[i * n + j] += X[i * n + k] * L[k * n + j];
        for (int k = 0; k < n; ++k) cost[k * n + j] += L[i * n + k] * XL[i * n + j];
        for (int k = 0; k < m; ++k) cost[i * n + j] += K[k * n + i] * K[k * n + j];
        for (int k = 0; k < m; ++k) gain[k * n + j] += inputs[i * m + k] * XL[i * n + j];
      }
    }
    const double tolerance = 1e-11 * *std::max_element(X, X + n * n);
    for (int i = 0; i < n * n; ++i) CHECK(near(X[i], cost[i], tolerance));
    for (int i = 0; i < m * n; ++i) CHECK(near(K[i], gain[i], tolerance));
  }
}

// The forward pass against plain loops, and the two other passes against each other: the gradient
// along a direction is the slopes times the tangent.
void check_perceptron(nn::Activation activation, int64_t width, int64_t rows) {
  const nn::Architecture shape{{5, width, width + 3, 2}, activation};
  nn::Perceptron network(shape), direction(shape), gradient(shape);
  const auto weights = uniform<float>(random, network.count_parameters(), -0.25, 0.25);
  network.set_parameters(weights.data());
  direction.set_parameters(uniform<float>(random, weights.size(), -0.005, 0.005).data());
  nn::Activations values(shape, rows), slopes(shape, rows), tangents(shape, rows);
  const auto inputs = uniform(random, rows * 5);
  for (int64_t r = 0; r < rows; ++r) values.input().set_row(r, &inputs[5 * r]);
  network.forward(values, 0, rows);
  network.tangent(values, direction, tangents, rows);

  double along = 0;
  for (int64_t r = 0; r < rows; ++r) {
    std::vector<double> x(&inputs[5 * r], &inputs[5 * r] + 5);
    const float* w = weights.data();
    for (int l = 1; l <= 3; ++l) {
      std::vector<double> y(shape.sizes[l]);
      for (double& sum : y) sum = std::inner_product(x.begin(), x.end(), w, 0.0), w += x.size();
      for (double& sum : y) {
        sum += *w++;
        if (l < 3) sum = activation == nn::Activation::kTanh ? std::tanh(sum) : std::max(sum, 0.0);
      }
      x = y;
    }
    for (int i = 0; i < 2; ++i) {
      CHECK(near(values.output(r)[i], x[i], 1e-5));
      along += (slopes.output(r)[i] = random.uniform()) * tangents.output(r)[i];
    }
  }
  network.backward(values, slopes, 0, rows);
  gradient.set_gradient(values, slopes, rows);
  CHECK(near(gradient.dot(direction), along, 1e-5));
}

void check_all() {
  for (auto activation : {nn::Activation::kRelu, nn::Activation::kTanh}) {
    for (int width : {3, 61, 130}) {
      for (int rows : {1, 11, 70}) check_perceptron(activation, width, rows);
    }
  }
  for (int actions : {1, 2, 3, 4, 5, 8, 9, 17, 40}) {
    for (int successors : {1, 3, 20, 400}) check_planning(101, actions, successors);
    check_updates<double>(actions);
    check_updates<float>(actions);
    check_advantages(actions);
  }
  for (int bytes : {1, 3, 4, 8, 12, 16, 31, 33, 68, 130, 1000}) check_replay(bytes);
  for (int n : {1, 2, 3, 4, 5, 6, 8, 9, 12, 13, 16, 17, 33, 50}) {
    for (int count : {1, n < 17 ? 19 : 2}) check_riccati(n, 1 + n / 3, count);
  }
}

}  // namespace
}  // namespace fastrl

int main() {
  fastrl::set_num_threads(3);
  for (const std::string& level : fastrl::supported_isas()) {
    fastrl::set_isa(level);
    fastrl::check_all();
    std::printf("The kernels passed at level %s.\n", level.c_str());
  }
}
