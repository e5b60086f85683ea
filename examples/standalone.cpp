// The four kernels in a program with no Python: make -C csrc run PROGRAM=../examples/standalone.cpp

#include <cmath>
#include <cstdio>

#include "control/riccati/riccati.h"
#include "planning/build.h"
#include "planning/discounted/iteration.h"
#include "replay/buffer.h"
#include "updates/q_update.h"

namespace {

// A worn machine (state 1) earns less, and a repair (action 1) makes it new.
constexpr double kTransitions[2][2][2] = {{{0.7, 0.3}, {1, 0}}, {{0, 1}, {1, 0}}};
constexpr double kRewards[2][2] = {{10, 0}, {2, -5}};
constexpr double kDiscount = 0.9;

double plan() {
  fastrl::Pairs pairs;
  pairs.states = pairs.actions = 2;
  fastrl::Source source;
  source.rows = 4, source.columns = 2, source.entries = 8;
  source.probability = &kTransitions[0][0][0];
  const fastrl::Model model =
      fastrl::build_model(std::move(pairs), source).with_rewards(&kRewards[0][0], {});

  fastrl::Criterion criterion;
  criterion.discount = kDiscount;
  fastrl::Iteration iteration(model, criterion, nullptr);
  iteration.automatic();
  double values[2];
  const double bound = iteration.result(values);
  std::printf("planned: a new machine is worth %.6f, within %.0e\n", values[0], bound);
  return values[0];
}

double learn_from_replay() {
  fastrl::ReplayOptions options;
  options.capacity = 100'000;
  options.observation = {{sizeof(int64_t)}};
  options.other_bytes = {sizeof(int64_t)};
  fastrl::Random random{{1, 2, 3, 4}};
  fastrl::ReplayBuffer buffer(options, {{5, 6, 7, 8}});

  int64_t state = 0, action, next;
  void* const columns[] = {&state, &next, &action};
  const uint8_t no = 0;
  for (int t = 0; t < options.capacity; ++t, state = next) {
    action = random.below(2);
    next = random.uniform() < kTransitions[state][action][1];
    buffer.add({1, columns, &kRewards[state][action], &no, &no});
  }

  float reward;
  fastrl_batch draw{};
  draw.size = 1, draw.columns = columns, draw.reward = &reward;
  double q[2][2] = {};
  for (int t = 0; t < 500'000; ++t) {
    buffer.sample(draw);
    const double rate = 100.0 / (100 + t);
    fastrl::q_update({q, 2, 2, sizeof(double)}, {state, action, reward, next, no}, rate, kDiscount);
  }
  std::printf("learned: %.2f\n", q[0][0]);
  return q[0][0];
}

// With A = B = Q = R = 1, the cost to go is the golden ratio.
double regulate() {
  const double one = 1;
  const fastrl::riccati::Stack ones{&one};
  double cost_to_go, gain;
  fastrl::riccati::Status status;
  fastrl::riccati::solve_dare({1, 1, 1, ones, ones, ones, ones, {}}, {&cost_to_go, &gain, &status});
  std::printf("regulated: u = -%.6f x\n", gain);
  return cost_to_go;
}

}  // namespace

int main() {
  const double planned = plan(), learned = learn_from_replay(), cost = regulate();
  return std::abs(learned / planned - 1) < 0.02 && std::abs(cost * (cost - 1) - 1) < 1e-12 ? 0 : 1;
}
