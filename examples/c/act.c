/* Acts on the policy that train.py saved, and compares its actions with those in Python.
 *
 *   act policy.flat actions.txt
 */

#include <math.h>

#include "check.h"

int main(int count, char** arguments) {
  FILE* cases = count == 3 ? fopen(arguments[2], "r") : NULL;
  if (!cases) return fprintf(stderr, "usage: act policy.flat actions.txt\n"), 2;
  fastrl_policy* policy;
  check(fastrl_policy_load(arguments[1], &policy));

  int actions = 0;
  double observation[2], expected, force, worst = 0;
  for (; fscanf(cases, "%lf %lf %lf", &observation[0], &observation[1], &expected) == 3;
       ++actions) {
    check(fastrl_policy_act(policy, observation, 2, /*mask=*/NULL, 0, &force, 1));
    worst = fmax(worst, fabs(force - expected));
  }
  fastrl_policy_destroy(policy);
  fclose(cases);

  /* They are equal on one processor. On one of another kind, the float32 sums may round otherwise.
   */
  printf("%d actions are within %g N of Python's.\n", actions, worst);
  return actions && worst < 1e-3 ? 0 : 1;
}
