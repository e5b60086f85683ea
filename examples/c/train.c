/* Trains PPO on the simulator in cart.c, and saves the policy. */

#include "check.h"

enum { ROUNDS = 5, EPISODES = 100 };

extern const fastrl_env cart;

static double mean(const double* returns) {
  double sum = 0;
  for (int i = 0; i < EPISODES; ++i) sum += returns[i];
  return sum / EPISODES;
}

int main(void) {
  const fastrl_option options[] = {{"seed", 0}, {"learning_rate", 1e-3}};
  fastrl_learner* learner;
  check(fastrl_learner_create("PPO", &cart, /*discount=*/0.95, options, 2, &learner));

  double returns[EPISODES];
  for (int round = 1; round <= ROUNDS; ++round) {
    check(fastrl_learner_learn(learner, 20000));
    check(fastrl_learner_returns(learner, returns, EPISODES));
    printf("After %d steps, an episode returns %.2f.\n", 20000 * round, mean(returns));
  }

  fastrl_policy* policy;
  check(fastrl_learner_export(learner, &policy));
  fastrl_learner_destroy(learner);
  check(fastrl_policy_evaluate(policy, &cart, /*seed=*/1, returns, EPISODES));
  check(fastrl_policy_save(policy, "trained.flat"));
  fastrl_policy_destroy(policy);
  printf("The greedy policy returns %.2f, where doing nothing returns -7.\n", mean(returns));
  return mean(returns) > -1.5 ? 0 : 1;
}
