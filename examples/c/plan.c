/* Solves an MDP: when to repair a machine that wears in steps. */

#include <math.h>

#include "check.h"

enum { LEVELS = 6, RUN = 0, REPAIR = 1, ACTIONS = 2 };

int main(void) {
  double probability[LEVELS][ACTIONS][LEVELS] = {{{0}}}, rewards[LEVELS][ACTIONS];
  for (int wear = 0; wear < LEVELS; ++wear) {
    rewards[wear][RUN] = 100 - 15 * wear;
    rewards[wear][REPAIR] = -150;
    probability[wear][RUN][wear] += 0.8;
    probability[wear][RUN][wear + (wear < LEVELS - 1)] += 0.2;
    probability[wear][REPAIR][0] = 1;
  }
  rewards[0][REPAIR] = -INFINITY; /* A new one cannot be repaired. */

  const fastrl_mdp_arrays arrays = {.states = LEVELS,
                                    .actions = ACTIONS,
                                    .rewards = &rewards[0][0],
                                    .entries = LEVELS * ACTIONS * LEVELS,
                                    .probability = &probability[0][0][0]};
  fastrl_mdp* mdp;
  check(fastrl_mdp_create(&arrays, &mdp));
  double values[LEVELS], bound;
  int64_t policy[LEVELS];
  check(fastrl_mdp_solve(mdp, /*discount=*/0.95, /*tolerance=*/0, values, policy, LEVELS, &bound));
  fastrl_mdp_destroy(mdp);

  for (int wear = 0; wear < LEVELS; ++wear) {
    printf("Wear %d is worth %.2f: %s.\n", wear, values[wear], policy[wear] ? "repair" : "run");
  }
  printf("No value is off by more than %.0e.\n", bound);
  return policy[2] == RUN && policy[3] == REPAIR ? 0 : 1;
}
