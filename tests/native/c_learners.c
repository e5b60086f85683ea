/* The learners, on environments that keep and that break the contract. */

#include "c_check.h"

/* A one-step task, in odd units: turn a dial from 100 to 300 to match a reading near a million. */
static const char* dial_reset(fastrl_copy* copy) {
  double* share = copy->state;
  CHECK((uintptr_t)share % 16 == 0 && *share == 0);
  copy->observation[0] = 1e6 + (*share = copy->uniform(copy->random));
  return NULL;
}

static const char* dial_step(fastrl_copy* copy) {
  CHECK(copy->action[0] >= 100 && copy->action[0] <= 300);
  copy->observation[0] = 1e6;
  copy->reward = -fabs(copy->action[0] - (120 + 160 * *(double*)copy->state));
  copy->terminated = 1;
  return NULL;
}

static const double lowest = 100, highest = 300;
static const fastrl_env dial = {.version = FASTRL_API_VERSION,
                                .observations = {.size = 1},
                                .actions = {.size = 1, .low = &lowest, .high = &highest},
                                .reset = dial_reset,
                                .step = dial_step,
                                .state_bytes = sizeof(double),
                                .thread_safe = 1};

/* A corridor of five cells, whose state is an object. Action 2 would jump to the end, but is never
 * allowed. The context makes it misbehave. */
typedef struct {
  int objects;
  enum {
    NONE,
    NO_OBJECT,
    MESSAGE,
    UNWRITTEN,
    FRACTION,
    TOO_FAR,
    NO_ACTION,
    REWARD,
    TOO_MANY,
    REENTER
  } fault;
  fastrl_learner* learner;
} Context;

typedef struct {
  Context* context;
  int cell;
} Walker;

static void* walker_create(void* context) {
  if (((Context*)context)->fault == NO_OBJECT) return NULL;
  Walker* walker = malloc(sizeof *walker);
  ++(walker->context = context)->objects;
  return walker;
}

static void walker_destroy(void* walker) {
  --((Walker*)walker)->context->objects;
  free(walker);
}

static const char* corridor_reset(fastrl_copy* copy) {
  copy->observation[0] = ((Walker*)copy->state)->cell = 0;
  copy->mask[2] = 0;
  return NULL;
}

static const char* corridor_step(fastrl_copy* copy) {
  const Context* context = copy->context;
  int* cell = &((Walker*)copy->state)->cell;
  CHECK(copy->action[0] == 0 || copy->action[0] == 1);
  *cell += copy->action[0] ? 1 : -(*cell > 0);
  if (context->fault != UNWRITTEN) copy->observation[0] = *cell;
  copy->reward = context->fault == REWARD ? NAN : -1;
  copy->terminated = *cell == 4;
  copy->mask[2] = 0;
  if (context->fault == FRACTION) copy->observation[0] = 0.5;
  if (context->fault == TOO_FAR) copy->observation[0] = 5;
  if (context->fault == TOO_MANY) copy->observation[1] = 0;
  if (context->fault == NO_ACTION) copy->mask[0] = copy->mask[1] = 0;
  if (context->fault == REENTER && fastrl_learner_learn(context->learner, 1)) return "refused";
  return context->fault == MESSAGE ? "the motor has stalled" : NULL;
}

static Context context;
static const int64_t cells = 5, moves = 3;
static const fastrl_env corridor = {.version = FASTRL_API_VERSION,
                                    .observations = {.size = 1, .counts = &cells},
                                    .actions = {.size = 1, .counts = &moves},
                                    .reset = corridor_reset,
                                    .step = corridor_step,
                                    .create = walker_create,
                                    .destroy = walker_destroy,
                                    .context = &context,
                                    .time_limit = 30,
                                    .masked = 1};

/* The mean return of the greedy policy, after learning in so many calls. */
static double score(const char* algorithm, const fastrl_env* env, int64_t steps, int calls) {
  const fastrl_option pace = strcmp(algorithm, "PPO") ? (fastrl_option){"learning_starts", 200}
                                                      : (fastrl_option){"rollout_steps", 128};
  const fastrl_option options[] = {{"seed", 1},        {"hidden", 16},          {"num_envs", 2},
                                   {"batch_size", 32}, {"learning_rate", 1e-2}, pace};
  fastrl_learner* learner;
  fastrl_policy* policy;
  OK(fastrl_learner_create(algorithm, env, 0.9, options, COUNT(options), &learner));
  for (int call = 0; call < calls; ++call) OK(fastrl_learner_learn(learner, steps / calls));

  int64_t taken, episodes, updates;
  double returns[20], mean = 0;
  OK(fastrl_learner_totals(learner, &taken, &episodes, &updates));
  CHECK(taken == steps && episodes >= steps / 30 && updates > 0);
  OK(fastrl_learner_returns(learner, returns, COUNT(returns)));
  CHECK(returns[19] < 0);
  OK(fastrl_learner_export(learner, &policy));
  fastrl_learner_destroy(learner);
  OK(fastrl_policy_evaluate(policy, env, 0, returns, COUNT(returns)));
  INVALID(fastrl_policy_evaluate(policy, env == &dial ? &corridor : &dial, 0, returns, 1),
          "spaces");
  fastrl_policy_destroy(policy);
  for (int i = 0; i < COUNT(returns); ++i) mean += returns[i] / COUNT(returns);
  return mean;
}

static void check_learning(void) {
  NEAR(score("PPO", &corridor, 512, 1), -4, 1e-9);
  NEAR(score("DQN", &corridor, 1200, 1), -4, 1e-9);
  CHECK(context.objects == 0);
  const double by_ppo = score("PPO", &dial, 2048, 1), by_sac = score("SAC", &dial, 600, 1);
  printf("The dial is off by %.1f after PPO, and %.1f after SAC.\n", -by_ppo, -by_sac);
  CHECK(by_ppo > -15 && by_sac > -15); /* Left in the middle, it is off by 40. */

  OK(fastrl_set_num_threads(1));
  CHECK(score("PPO", &dial, 2048, 4) == by_ppo && score("SAC", &dial, 600, 3) == by_sac);
  OK(fastrl_set_num_threads(3));
}

static void check_faults(const char* algorithm) {
  const char* words[] = {"",
                         "create has failed",
                         "step has failed: the motor has stalled",
                         "is nan",
                         "0.5, which is no",
                         "out of range",
                         "allows no action",
                         "reward is nan",
                         "beyond observations.size",
                         "refused"};
  OK(fastrl_learner_create(algorithm, &corridor, 0.9, NULL, 0, &context.learner));
  for (context.fault = NO_OBJECT; context.fault <= REENTER; ++context.fault) {
    FAILS(fastrl_learner_learn(context.learner, 8), FASTRL_ENVIRONMENT_ERROR, words[context.fault]);
  }
  context.fault = NONE;
  int64_t steps;
  OK(fastrl_learner_learn(context.learner, 80));
  OK(fastrl_learner_totals(context.learner, &steps, NULL, NULL));
  fastrl_learner_destroy(context.learner);
  CHECK(steps == 80 && context.objects == 0);
}

static const char* overrun(fastrl_copy* copy) {
  ((double*)copy->state)[1] = copy->observation[0] = 1;
  return NULL;
}

static void check_a_state_that_is_too_small(void) {
  fastrl_env env = dial;
  fastrl_learner* learner;
  env.step = overrun;
  OK(fastrl_learner_create("PPO", &env, 0.9, NULL, 0, &learner));
  FAILS(fastrl_learner_learn(learner, 8), FASTRL_ENVIRONMENT_ERROR, "beyond state_bytes");
  fastrl_learner_destroy(learner);
}

static fastrl_status create(const char* algorithm, const fastrl_env* env, const char* name,
                            double value) {
  fastrl_learner* learner;
  const fastrl_option options[] = {{"seed", 0}, {name, value}};
  const fastrl_status status = fastrl_learner_create(algorithm, env, 0.9, options, 2, &learner);
  CHECK((status == FASTRL_OK) == (learner != NULL));
  fastrl_learner_destroy(learner);
  return status;
}

static void check_arguments(void) {
#define REFUSED(start, change, words)                 \
  do {                                                \
    fastrl_env env = start;                           \
    env.change;                                       \
    INVALID(create("PPO", &env, "epochs", 1), words); \
  } while (0)
  REFUSED(dial, version = 0, "FASTRL_API_VERSION");
  REFUSED(dial, version = FASTRL_API_VERSION + 1, "FASTRL_API_VERSION");
  REFUSED(dial, step = NULL, "step");
  REFUSED(dial, state_bytes = 0, "its own state");
  REFUSED(dial, state_bytes = INT64_MAX, "memory");
  REFUSED(dial, observations.size = 0, "observations");
  REFUSED(dial, actions.size = -1, "actions");
  REFUSED(dial, actions.low = &(double){301}, "from 301 to 300");
  REFUSED(dial, actions.counts = &moves, "counts and bounds");
  REFUSED(dial, masked = 1, "masked");
  REFUSED(dial, time_limit = -1, "time_limit");
  REFUSED(corridor, destroy = NULL, "destroy");
  REFUSED(corridor, actions.size = 2, "a size of 1");
  REFUSED(corridor, actions.counts = &(int64_t){0}, "a count of 0");

  fastrl_env unbounded = dial;
  unbounded.actions.high = NULL;
  OK(create("PPO", &unbounded, "hidden", 0));
  INVALID(create("SAC", &unbounded, "hidden", 8), "both bounds");
  INVALID(create("SAC", &corridor, "hidden", 8), "real actions");
  INVALID(create("DQN", &dial, "hidden", 8), "discrete actions");
  INVALID(create("ppo", &dial, "hidden", 8), "must be PPO");
  INVALID(create(NULL, &dial, "hidden", 8), "algorithm");
  INVALID(create("PPO", NULL, "hidden", 8), "env");
  INVALID(create("PPO", &dial, NULL, 8), "a name");
  INVALID(create("PPO", &dial, "learning_rat", 1), "learning_rate, ");
  INVALID(create("PPO", &dial, "seed", 1), "twice");
  INVALID(create("PPO", &dial, "epochs", 1.5), "whole number");
  INVALID(create("PPO", &dial, "clip_end", 0), "clip_steps");

  const char* names[] = {"hidden", "batch_size", "num_envs", "learning_rate", "max_gradient_norm"};
  for (int i = 0; i < COUNT(names); ++i) {
    INVALID(create("PPO", &dial, names[i], NAN), names[i]);
    INVALID(create("DQN", &corridor, names[i], -1), names[i]);
  }
  const char* sizes[] = {"batch_size", "num_envs", "capacity"};
  for (int i = 0; i < COUNT(sizes); ++i) {
    INVALID(create("SAC", &dial, sizes[i], 9e15), "memory");
    INVALID(create("DQN", &corridor, sizes[i], 9e15), "memory");
  }
  INVALID(create("PPO", &dial, "rollout_steps", 9e15), "memory");
  INVALID(create("PPO", &dial, "hidden", INT32_MAX), "memory");

  fastrl_learner* learner;
  fastrl_policy* policy;
  double returns[2];
  INVALID(fastrl_learner_create("PPO", &dial, 0.9, NULL, 0, NULL), "learner");
  INVALID(fastrl_learner_create("PPO", &dial, 1.1, NULL, 0, &learner), "discount");
  OK(fastrl_learner_create("PPO", &dial, 0.9, &(fastrl_option){"learning_rate", 1e30}, 1,
                           &learner));
  INVALID(fastrl_learner_learn(NULL, 1), "learner");
  INVALID(fastrl_learner_learn(learner, -1), "steps");
  INVALID(fastrl_learner_totals(NULL, NULL, NULL, NULL), "learner");
  INVALID(fastrl_learner_returns(NULL, returns, 0), "learner");
  INVALID(fastrl_learner_returns(learner, NULL, 2), "returns");
  INVALID(fastrl_learner_returns(learner, returns, 2), "0 have ended");
  INVALID(fastrl_learner_export(NULL, &policy), "learner");
  INVALID(fastrl_learner_export(learner, NULL), "policy");
  FAILS(fastrl_learner_learn(learner, INT64_MAX), FASTRL_CONVERGENCE_ERROR, "diverged");
  fastrl_learner_destroy(learner);
  fastrl_learner_destroy(NULL);
}

int main(void) {
  OK(fastrl_set_num_threads(3));
  check_learning();
  check_faults("PPO");
  check_faults("DQN");
  check_a_state_that_is_too_small();
  check_arguments();
}
