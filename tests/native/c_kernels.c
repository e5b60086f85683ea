/* Planning, updates, returns, replay and Riccati solves: known answers, and bad arguments. */

#include "c_check.h"

/* A worn machine (state 1) earns less, and a repair (action 1) makes it new. */
static const double dense[] = {0.7, 0.3, 1, 0, 0, 1, 1, 0}, rewards[] = {10, 0, 2, -5};
static const fastrl_mdp_arrays machine = {2, 2, rewards, 8, dense, NULL, NULL, NULL};

static void check_solutions(void) {
  double copy[8], values[2], backed_up[2], bound;
  int64_t policy[2];
  fastrl_mdp* mdp;
  fastrl_mdp_arrays arrays = machine;
  arrays.probability = memcpy(copy, dense, sizeof copy);
  OK(fastrl_mdp_create(&arrays, &mdp));
  memset(copy, 0, sizeof copy);
  OK(fastrl_mdp_solve(mdp, 0.9, 0, values, policy, 2, &bound));
  NEAR(values[0], 8.65 / 0.127, bound + 1e-13);
  CHECK(policy[0] == 0 && policy[1] == 1 && bound < 1e-6);
  OK(fastrl_mdp_bellman(mdp, 0.9, values, backed_up, 2));
  NEAR(backed_up[1], values[1], 1e-6);

  INVALID(fastrl_mdp_solve(NULL, 0.9, 0, values, policy, 2, NULL), "mdp: must not be NULL");
  INVALID(fastrl_mdp_solve(mdp, 0.9, 0, NULL, policy, 2, NULL), "values");
  INVALID(fastrl_mdp_solve(mdp, 0.9, 0, values, NULL, 2, NULL), "policy");
  INVALID(fastrl_mdp_solve(mdp, 0.9, 0, values, policy, 1, NULL), "a size of 2, not 1");
  INVALID(fastrl_mdp_solve(mdp, 1, 0, values, policy, 2, NULL), "discount");
  INVALID(fastrl_mdp_solve(mdp, NAN, 0, values, policy, 2, NULL), "discount");
  INVALID(fastrl_mdp_solve(mdp, 0.9, -1, values, policy, 2, NULL), "tolerance");
  FAILS(fastrl_mdp_solve(mdp, 0.9, 1e-30, values, policy, 2, NULL), FASTRL_CONVERGENCE_ERROR,
        "rounding floor");
  INVALID(fastrl_mdp_bellman(NULL, 0.9, values, backed_up, 2), "mdp");
  INVALID(fastrl_mdp_bellman(mdp, 0.9, NULL, backed_up, 2), "values");
  INVALID(fastrl_mdp_bellman(mdp, 0.9, values, NULL, 2), "out");
  INVALID(fastrl_mdp_bellman(mdp, 0.9, values, backed_up, 3), "size");
  INVALID(fastrl_mdp_bellman(mdp, 0.9, values, values, 2), "overlap");
  fastrl_mdp_destroy(mdp);
  fastrl_mdp_destroy(NULL);
}

static void check_sparse_models(void) {
  /* State 0 may only move to state 1, where a gamble ends the task half of the time. */
  double paid[] = {-INFINITY, 1, 2, 3}, probability[] = {1, 1, 0.5, 0.5}, values[2];
  int64_t first[] = {0, 0, 1, 2, 4}, next_state[] = {1, 1, 1, 1}, policy[2];
  const uint8_t terminated[] = {0, 255, 0, 2};
  const fastrl_mdp_arrays good = {2, 2, paid, 4, probability, first, next_state, terminated};
  fastrl_mdp* mdp;
  OK(fastrl_mdp_create(&good, &mdp));
  OK(fastrl_mdp_solve(mdp, 0.5, 1e-9, values, policy, 2, NULL));
  CHECK(fabs(values[0] - 3) < 1e-9 && fabs(values[1] - 4) < 1e-9 && policy[0] && policy[1]);
  fastrl_mdp_destroy(mdp);

#define REFUSED(start, change, words)                 \
  do {                                                \
    fastrl_mdp_arrays arrays = start;                 \
    arrays.change;                                    \
    INVALID(fastrl_mdp_create(&arrays, &mdp), words); \
    CHECK(!mdp);                                      \
  } while (0)
  REFUSED(good, states = 0, "states");
  REFUSED(good, actions = INT64_MAX, "actions");
  REFUSED(good, actions = INT32_MAX, "pairs");
  REFUSED(good, rewards = NULL, "rewards");
  REFUSED(good, entries = 3, "a size of 4, not 3");
  REFUSED(good, probability = NULL, "probability");
  REFUSED(good, next_state = NULL, "next_state");
  REFUSED(good, first = NULL, "need first");
  REFUSED(good, first = ((int64_t[]){0, 0, 9, 2, 4}), "damaged offset");
  REFUSED(good, probability = ((double[]){1, 1, 0.5, 0.4}), "state 1, action 1 sums to 0.9");
  REFUSED(good, rewards = ((double[]){-INFINITY, -INFINITY, 0, 0}), "every action of state 0");
  REFUSED(machine, entries = 7, "a size of 8, not 7");
  REFUSED(machine, rewards = ((double[]){0, NAN, 0, 0}), "rewards: state 0, action 1");
  next_state[1] = 2;
  FAILS(fastrl_mdp_create(&good, &mdp), FASTRL_INDEX_ERROR, "out of range");
  INVALID(fastrl_mdp_create(NULL, &mdp), "arrays");
  INVALID(fastrl_mdp_create(&good, NULL), "mdp");
}

static void check_updates(void) {
  double values[] = {0, 0, 4, 8}, error;
  const fastrl_table q = {values, 2, 2, sizeof(double)};
  const fastrl_transition step = {0, 1, 1, 1, 0};
  OK(fastrl_q_update(&q, &step, 0.5, 0.5, &error));
  CHECK(error == 5 && values[1] == 2.5);
  const int64_t zero = 0, one = 1;
  const fastrl_transitions batch = {1, &zero, &zero, &step.reward, &one, &step.terminated};
  const fastrl_target sarsa = {FASTRL_SARSA, &zero, 0, NULL};
  OK(fastrl_rule_update(&q, &sarsa, &batch, 1, 0.5, NULL));
  CHECK(values[0] == 3);

  INVALID(fastrl_q_update(NULL, &step, 1, 1, NULL), "q");
  INVALID(fastrl_q_update(&q, NULL, 1, 1, NULL), "step");
  INVALID(fastrl_q_update(&(fastrl_table){NULL, 2, 2, 8}, &step, 1, 1, NULL), "values");
  INVALID(fastrl_q_update(&(fastrl_table){values, -1, 2, 8}, &step, 1, 1, NULL), "negative");
  INVALID(fastrl_q_update(&(fastrl_table){values, 2, 2, 3}, &step, 1, 1, NULL), "item_bytes");
  FAILS(fastrl_q_update(&(fastrl_table){values, 1, 2, 8}, &step, 1, 1, NULL), FASTRL_INDEX_ERROR,
        "next_state");
  FAILS(fastrl_q_update(&(fastrl_table){values, 2, 0, 8}, &step, 1, 1, NULL), FASTRL_INDEX_ERROR,
        "action");
  INVALID(fastrl_rule_update(&q, NULL, &batch, 1, 1, NULL), "target");
  INVALID(fastrl_rule_update(&q, &sarsa, NULL, 1, 1, NULL), "batch");
  INVALID(fastrl_rule_update(&q, &sarsa, &(fastrl_transitions){.count = 1}, 1, 1, NULL), "state");
  INVALID(fastrl_rule_update(&q, &sarsa, &(fastrl_transitions){.count = -1}, 1, 1, NULL), "size");
  INVALID(fastrl_rule_update(&q, &(fastrl_target){.rule = 1}, &batch, 1, 1, NULL), "next_action");
  INVALID(fastrl_rule_update(&q, &(fastrl_target){.rule = 3}, &batch, 1, 1, NULL), "other");
  INVALID(fastrl_rule_update(&q, &(fastrl_target){.rule = 9}, &batch, 1, 1, NULL), "no rule 9");
  CHECK(values[0] == 3 && values[1] == 2.5);
}

static void check_returns(void) {
  double paid[] = {1, 1, 1}, returns[3], advantages[3];
  const double next_values[] = {4, 3, NAN}, values[] = {5, 4, 3}, ratios[] = {1, 1, 1};
  const uint8_t ends[] = {0, 0, 1}, never[3] = {0};
  const fastrl_rollout rollout = {3, 1, paid, next_values, ends, never, values, ratios};
  const double expected[] = {3, 5, 4.5, -0.5, 4.5};
  for (int32_t kind = FASTRL_DISCOUNTED; kind <= FASTRL_VTRACE; ++kind) {
    const fastrl_estimator estimator = {kind, 1, 0.5, 2, 1, 1};
    double* targets = kind == FASTRL_GAE ? NULL : returns;
    OK(fastrl_returns(&rollout, &estimator, targets, kind >= FASTRL_GAE ? advantages : NULL, 3));
    NEAR(targets ? returns[0] : advantages[0], expected[kind], 1e-12);
  }

  const fastrl_estimator plain = {.discount = 1}, gae = {.kind = FASTRL_GAE};
  INVALID(fastrl_returns(NULL, &plain, returns, NULL, 3), "rollout");
  INVALID(fastrl_returns(&rollout, NULL, returns, NULL, 3), "estimator");
  INVALID(fastrl_returns(&rollout, &plain, NULL, NULL, 3), "returns");
  INVALID(fastrl_returns(&rollout, &plain, returns, NULL, 2), "a size of 3, not 2");
  INVALID(fastrl_returns(&rollout, &plain, paid, NULL, 3), "overlap rewards");
  INVALID(fastrl_returns(&rollout, &gae, returns, advantages, 3), "returns: must be NULL");
  INVALID(fastrl_returns(&(fastrl_rollout){.steps = 3, .envs = 1}, &plain, returns, NULL, 3),
          "NULL");
  INVALID(fastrl_returns(&rollout, &(fastrl_estimator){.kind = 5}, returns, NULL, 3), "no kind");
  INVALID(fastrl_returns(&rollout, &(fastrl_estimator){.kind = 1}, returns, NULL, 3), "n_step");
  INVALID(fastrl_returns(&rollout, &(fastrl_estimator){.kind = 4}, returns, advantages, 3),
          "ratio");
  paid[1] = INFINITY;
  INVALID(fastrl_returns(&rollout, &plain, returns, NULL, 3), "rewards: cannot be inf at index 1");
}

static void check_replay(void) {
  const fastrl_option options[] = {
      {"n_step", 2}, {"discount", 0.5}, {"prioritized", 1}, {"epsilon", 0}, {"seed", 0}};
  fastrl_replay* buffer;
  OK(fastrl_replay_create(10, sizeof(float), sizeof(int16_t), options, COUNT(options), &buffer));
  const float positions[] = {0, 1, 2, 3};
  const int16_t actions[] = {7, 8, 9};
  const double paid[] = {1, 2, 4};
  const uint8_t no[3] = {0};
  const fastrl_steps steps = {3, (const void*[]){positions, positions + 1, actions}, paid, no, no};
  const int64_t step_bytes[] = {12, 12, 6}, batch_bytes[] = {4, 4, 2};
  float obs, next_obs, reward, discount;
  int16_t action;
  fastrl_batch batch = {.size = 1, .reward = &reward, .discount = &discount};
  batch.columns = (void*[]){&obs, &next_obs, &action};
  INVALID(fastrl_replay_sample(buffer, &batch, batch_bytes, 3), "empty");

  INVALID(fastrl_replay_add(NULL, &steps, step_bytes, 3), "buffer");
  INVALID(fastrl_replay_add(buffer, NULL, step_bytes, 3), "steps");
  INVALID(fastrl_replay_add(buffer, &steps, NULL, 3), "column_bytes");
  INVALID(fastrl_replay_add(buffer, &steps, step_bytes, 2), "a size of 3, not 2");
  INVALID(fastrl_replay_add(buffer, &steps, batch_bytes, 3), "must have 12 bytes, not 4");
  INVALID(fastrl_replay_add(buffer, &(fastrl_steps){3, NULL, paid, no, no}, step_bytes, 3),
          "columns");
  fastrl_steps bad = steps;
  bad.columns = (const void*[]){positions, NULL, actions};
  INVALID(fastrl_replay_add(buffer, &bad, step_bytes, 3), "an array");
  bad.reward = NULL;
  INVALID(fastrl_replay_add(buffer, &bad, step_bytes, 3), "reward");

  int64_t size;
  OK(fastrl_replay_add(buffer, &steps, step_bytes, 3));
  OK(fastrl_replay_size(buffer, &size));
  OK(fastrl_replay_update_priorities(buffer, 3, (int64_t[]){0, 1, 2}, (double[]){0, 1, 0}));
  OK(fastrl_replay_sample(buffer, &batch, batch_bytes, 3));
  CHECK(size == 3 && obs == 1 && next_obs == 3 && action == 8 && reward == 4 && discount == 0.25);

  INVALID(fastrl_replay_size(NULL, &size), "buffer");
  INVALID(fastrl_replay_size(buffer, NULL), "size");
  INVALID(fastrl_replay_sample(NULL, &batch, batch_bytes, 3), "buffer");
  INVALID(fastrl_replay_sample(buffer, NULL, batch_bytes, 3), "batch");
  batch.length = 2;
  INVALID(fastrl_replay_sample(buffer, &batch, batch_bytes, 3), "must have 8 bytes, not 4");
  INVALID(fastrl_replay_sample(buffer, &(fastrl_batch){.size = INT64_MAX}, NULL, 0), "memory");
  INVALID(fastrl_replay_update_priorities(NULL, 1, &size, paid), "buffer");
  INVALID(fastrl_replay_update_priorities(buffer, 1, NULL, paid), "ids");
  INVALID(fastrl_replay_update_priorities(buffer, -1, &size, paid), "size");
  FAILS(fastrl_replay_update_priorities(buffer, 1, &size, paid), FASTRL_INDEX_ERROR, "never");
  fastrl_replay_destroy(buffer);
  fastrl_replay_destroy(NULL);

  INVALID(fastrl_replay_create(10, 4, 4, NULL, 0, NULL), "buffer");
  INVALID(fastrl_replay_create(10, 4, 4, NULL, 1, &buffer), "options");
  INVALID(fastrl_replay_create(-1, 4, 4, NULL, 0, &buffer), "capacity");
  INVALID(fastrl_replay_create(INT64_MAX, 4, 4, NULL, 0, &buffer), "memory");
  INVALID(fastrl_replay_create(10, INT64_MAX, 4, NULL, 0, &buffer), "memory");
  INVALID(fastrl_replay_create(10, 4, -4, NULL, 0, &buffer), "action_bytes");
  INVALID(fastrl_replay_create(10, 4, 4, options, 1, &buffer), "needs discount");
  INVALID(fastrl_replay_create(10, 4, 4, options + 3, 1, &buffer), "not prioritized");
  INVALID(fastrl_replay_create(10, 4, 4, &(fastrl_option){"frame_stack", 3}, 1, &buffer), "split");
}

/* Each obs is a fresh reading, a little off the next_obs before it. */
static void check_noisy_replay(void) {
  const fastrl_option options[] = {{"n_step", 3}, {"discount", 0.5}, {"resets", FASTRL_ANNOUNCED}};
  for (int announced = 0; announced < 2; ++announced) {
    fastrl_replay* buffer;
    OK(fastrl_replay_create(100, sizeof(double), 0, options, 2 + announced, &buffer));
    const uint8_t no = 0;
    for (int t = 0; t < 50; ++t) {
      const double obs = t + 1e-9, next_obs = t + 1, paid = 1;
      const fastrl_steps step = {1, (const void*[]){&obs, &next_obs, &no}, &paid, &no, &no};
      OK(fastrl_replay_add(buffer, &step, (int64_t[]){8, 8, 0}, 3));
    }
    float reward;
    const fastrl_batch batch = {.size = 1, .reward = &reward, .chosen = &(int64_t){5}};
    const fastrl_status status = fastrl_replay_sample(buffer, &batch, NULL, 0);
    CHECK(announced ? !status && reward == 1.75 : status && strstr(fastrl_last_error(), "resets"));
    fastrl_replay_destroy(buffer);
  }
}

static void check_riccati(void) {
  double one = 1, zero = 0, X, K;
  const fastrl_lq_problem ones = {1, 1, &one, &one, &one, &one, NULL};
  OK(fastrl_solve_dare(&ones, &X, 1, &K, 1));
  CHECK(fabs(X - (1 + sqrt(5)) / 2) < 1e-14 && fabs(K - 1 / X) < 1e-14);
  OK(fastrl_solve_care(&ones, &X, 1, NULL, 0));
  NEAR(X, 1 + sqrt(2), 1e-14);

  fastrl_lq_problem bad = ones;
  INVALID(fastrl_solve_dare(NULL, &X, 1, &K, 1), "problem");
  INVALID(fastrl_solve_dare(&ones, NULL, 1, &K, 1), "cost_to_go");
  INVALID(fastrl_solve_dare(&ones, &X, 0, &K, 1), "cost_to_go: must have a size of 1");
  INVALID(fastrl_solve_care(&ones, &X, 1, &K, 2), "gain: must have a size of 1");
  INVALID(fastrl_solve_care(&ones, &one, 1, &K, 1), "overlap A");
  INVALID(fastrl_solve_care(&ones, &X, 1, &X, 1), "overlap cost_to_go");
  bad.B = &zero;
  FAILS(fastrl_solve_care(&bad, &X, 1, &K, 1), FASTRL_LINALG_ERROR, "stabilis");
  bad.R = NULL;
  INVALID(fastrl_solve_dare(&bad, &X, 1, &K, 1), "R: must not be NULL");
  bad.states = -1;
  INVALID(fastrl_solve_dare(&bad, &X, 1, &K, 1), "states");
  bad.states = INT32_MAX;
  INVALID(fastrl_solve_dare(&bad, &X, 1, &K, 1), "memory");
}

int main(void) {
  CHECK(fastrl_api_version() == FASTRL_API_VERSION);
  INVALID(fastrl_set_num_threads(0), "threads");
  OK(fastrl_set_num_threads(3));
  check_solutions();
  check_sparse_models();
  check_updates();
  check_returns();
  check_replay();
  check_noisy_replay();
  check_riccati();
}
