/* fastrl's C interface. A program links libfastrl and calls these functions. A Python extension
 * links nothing, and calls through the table at the end.
 *
 * Status     A call that fails changes no table, model or buffer, and fastrl_last_error says why.
 * Arrays     They are row-major, and belong to the caller. None is kept after a call returns. A
 *            `size` is the number of items in an array, and is checked against what is needed.
 * Handles    What `create` or `load` gives is the caller's, until the matching `destroy`, which
 *            also takes NULL. If either fails, it gives NULL. No handle depends on another.
 * Threads    Any thread may make any call, and threads may share any handle but a learner.
 * Versions   Functions, options and statuses are only ever added, and each addition raises
 *            FASTRL_API_VERSION.
 */
#ifndef FASTRL_H
#define FASTRL_H

#include <stdint.h>
#include <string.h>

#if !defined(FASTRL_BUILD) /* Only fastrl's own build defines it. */
#define FASTRL_EXPORT
#elif defined(_WIN32)
#define FASTRL_EXPORT __declspec(dllexport)
#else
#define FASTRL_EXPORT __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define FASTRL_API_VERSION 3

typedef enum {
  FASTRL_OK = 0,
  FASTRL_VALUE_ERROR = 1, /* An argument is null, of the wrong size or otherwise invalid. */
  FASTRL_INDEX_ERROR = 2, /* A state, an action or an id is out of range. */
  FASTRL_MEMORY_ERROR = 3,
  FASTRL_LINALG_ERROR = 4,      /* A Riccati equation has no solution. */
  FASTRL_CONVERGENCE_ERROR = 5, /* A solver cannot reach its tolerance, or learning has diverged. */
  FASTRL_FILE_ERROR = 6,        /* A file cannot be read or written, or is damaged. */
  FASTRL_ENVIRONMENT_ERROR = 7  /* An environment has failed, or has broken its contract. */
} fastrl_status;

/* The message of the calling thread's last failure. It lasts until that thread's next one. */
FASTRL_EXPORT const char* fastrl_last_error(void);

/* The FASTRL_API_VERSION that the library was built with. */
FASTRL_EXPORT int32_t fastrl_api_version(void);

/* The most threads that a call uses, from 1 to 256. At first it is the number of processors that
 * the process may run on. Results do not depend on it. */
FASTRL_EXPORT fastrl_status fastrl_set_num_threads(int32_t count);

/* A keyword argument, with the name and the default that it has in Python. An unknown name is an
 * error, whose message lists the known ones.
 *
 *   a switch     {"prioritized", 1}
 *   a list       {"hidden", 64}, {"hidden", 64}     and for an empty one, {"hidden", 0}
 *   no limit     {"max_gradient_norm", INFINITY}
 *   a schedule   {"epsilon", 1}, {"epsilon_end", 0.05}, {"epsilon_steps", 10000}, which is linear
 *   a seed       {"seed", 7}, from 0 to 2^53. Without one, each run differs.
 */
typedef struct {
  const char* name;
  double value;
} fastrl_option;

/* Planning ------------------------------------------------------------------------------------- */

/* A finite Markov decision process. In Python, `mdp.handle` is one while `mdp` lives. */
typedef struct fastrl_mdp fastrl_mdp;

/* Row `state * actions + action` holds the probability of each next state. If `first` is NULL the
 * rows are dense, and `probability` is (states, actions, states). Otherwise a row's outcomes are
 * the entries from first[row] up to first[row + 1]. A row must sum to within 1e-5 of 1, and is
 * divided by its sum. */
typedef struct {
  int64_t states;
  int64_t actions;
  const double* rewards; /* (states, actions). -INFINITY forbids an action. */
  int64_t entries;
  const double* probability; /* (entries) */
  const int64_t* first;      /* (states * actions + 1) */
  const int64_t* next_state; /* (entries), with `first` */
  const uint8_t* terminated; /* (entries), with `first`: whether nothing follows. Or NULL. */
} fastrl_mdp_arrays;

FASTRL_EXPORT fastrl_status fastrl_mdp_create(const fastrl_mdp_arrays* arrays, fastrl_mdp** mdp);
FASTRL_EXPORT void fastrl_mdp_destroy(fastrl_mdp* mdp);

/* Finds each state's optimal value and action, for a discount below 1. No value is off by more than
 * the `error_bound`, which may be NULL, and which is at most `tolerance`. With a tolerance of 0,
 * each state is instead right to 1e-8 of its own scale. `size` is that of both arrays. */
FASTRL_EXPORT fastrl_status fastrl_mdp_solve(const fastrl_mdp* mdp, double discount,
                                             double tolerance, double* values, int64_t* policy,
                                             int64_t size, double* error_bound);

/* One Bellman backup. `size` is that of both arrays, which must not overlap. */
FASTRL_EXPORT fastrl_status fastrl_mdp_bellman(const fastrl_mdp* mdp, double discount,
                                               const double* values, double* out, int64_t size);

/* Q updates ------------------------------------------------------------------------------------ */

/* A table of action values. */
typedef struct {
  void* values;
  int64_t states;
  int64_t actions;
  int32_t item_bytes; /* 8 for double, 4 for float */
} fastrl_table;

typedef struct {
  int64_t state;
  int64_t action;
  double reward;
  int64_t next_state;
  uint8_t terminated;
} fastrl_transition;

/* Columns of `count` tabular transitions. */
typedef struct {
  int64_t count;
  const int64_t* state;
  const int64_t* action;
  const double* reward;
  const int64_t* next_state;
  const uint8_t* terminated;
} fastrl_transitions;

typedef enum {
  FASTRL_Q_LEARNING = 0,     /* max q[next_state] */
  FASTRL_SARSA = 1,          /* q[next_state, next_action] */
  FASTRL_EXPECTED_SARSA = 2, /* the mean of q[next_state] under the epsilon-greedy policy */
  FASTRL_DOUBLE_Q = 3        /* other[next_state, argmax q[next_state]] */
} fastrl_rule;

/* What the next state is worth in an update. A rule reads only the field that it names. */
typedef struct {
  fastrl_rule rule;
  const int64_t* next_action; /* one for each transition */
  double epsilon;
  const void* other; /* of the shape and type of q */
} fastrl_target;

/* One step of Q-learning, in place. It writes the TD error, unless `error` is NULL. */
FASTRL_EXPORT fastrl_status fastrl_q_update(const fastrl_table* q, const fastrl_transition* step,
                                            double learning_rate, double discount, double* error);

/* A batch of steps in order, under any rule. `errors` is (count), or NULL. TD(0) is Q-learning on a
 * table with one action. */
FASTRL_EXPORT fastrl_status fastrl_rule_update(const fastrl_table* q, const fastrl_target* target,
                                               const fastrl_transitions* batch,
                                               double learning_rate, double discount,
                                               double* errors);

/* Returns -------------------------------------------------------------------------------------- */

/* Arrays of shape (steps, envs), whose row t is the outcome of step t. */
typedef struct {
  int64_t steps;
  int64_t envs;
  const double* rewards;
  const double* next_values; /* Of the observation that the step led to, even if that was final. */
  const uint8_t* terminated; /* It makes the next value 0. */
  const uint8_t* truncated;
  const double* values; /* Of the observation that the step started from. For GAE and V-trace. */
  const double* ratios; /* The action's probability, over that when it was taken. For V-trace. */
} fastrl_rollout;

/* An estimator reads `discount`, and the fields that it names. */
enum {
  FASTRL_DISCOUNTED = 0,
  FASTRL_N_STEP = 1, /* n_step */
  FASTRL_LAMBDA = 2, /* trace_decay */
  FASTRL_GAE = 3,    /* trace_decay */
  FASTRL_VTRACE = 4  /* trace_decay, max_ratio and max_trace_ratio, which are usually all 1 */
};

typedef struct {
  int32_t kind;
  double discount;
  double trace_decay;
  int64_t n_step;
  double max_ratio;
  double max_trace_ratio;
} fastrl_estimator;

/* GAE writes `advantages`, V-trace both arrays, and the others `returns`. One that is not written
 * must be NULL. `size` is that of each, and neither may overlap another array. */
FASTRL_EXPORT fastrl_status fastrl_returns(const fastrl_rollout* rollout,
                                           const fastrl_estimator* estimator, double* returns,
                                           double* advantages, int64_t size);

/* Replay --------------------------------------------------------------------------------------- */

/* A replay buffer. In Python, `buffer.handle` is one while `buffer` lives. */
typedef struct fastrl_replay fastrl_replay;

/* `count` consecutive steps. Each array is of shape (count, num_envs, ...). The columns are obs,
 * next_obs and action, or for a buffer from Python, `buffer.columns`. At an episode's end, next_obs
 * is the true final observation. */
typedef struct {
  int64_t count;
  const void* const* columns;
  const double* reward;
  const uint8_t* terminated;
  const uint8_t* truncated;
} fastrl_steps;

/* Room for a batch. Start from zeros: an array that is NULL is left out, and an option that is 0
 * is not used. Arrays are of shape (batches, size, length, ...); ids and weights lack the length.
 */
typedef struct {
  int64_t size;
  void* const* columns;
  float* reward;
  uint8_t* terminated;
  uint8_t* truncated;
  float* discount;
  int64_t* ids;
  float* weights;
  uint8_t* mask;

  double beta;           /* the exponent of the weights */
  int64_t batches;       /* to draw several batches */
  int64_t length;        /* to draw sequences */
  int64_t n_step;        /* in place of the buffer's */
  const int64_t* chosen; /* the ids to fetch, in place of a draw */
} fastrl_batch;

/* The option "resets" says how to read an obs that is not the previous next_obs. Without it, that
 * starts an episode in a stream that is otherwise exact, and what could be read either way fails.
 */
enum {
  FASTRL_ANNOUNCED = 1, /* It is noise: only the flags end an episode. */
  FASTRL_INFERRED = 2   /* It always starts an episode. */
};

/* Observations and actions are of any type, and take so many bytes each. The options are num_envs,
 * n_step, discount, frame_stack, resets, seed, and prioritized with its alpha and epsilon. */
FASTRL_EXPORT fastrl_status fastrl_replay_create(int64_t capacity, int64_t observation_bytes,
                                                 int64_t action_bytes, const fastrl_option* options,
                                                 int64_t num_options, fastrl_replay** buffer);
FASTRL_EXPORT void fastrl_replay_destroy(fastrl_replay* buffer);

/* Writes how many transitions it holds. */
FASTRL_EXPORT fastrl_status fastrl_replay_size(fastrl_replay* buffer, int64_t* size);

/* `column_bytes` is (num_columns): the bytes in each whole array of `columns`. */
FASTRL_EXPORT fastrl_status fastrl_replay_add(fastrl_replay* buffer, const fastrl_steps* steps,
                                              const int64_t* column_bytes, int64_t num_columns);
FASTRL_EXPORT fastrl_status fastrl_replay_sample(fastrl_replay* buffer, const fastrl_batch* batch,
                                                 const int64_t* column_bytes, int64_t num_columns);

/* Both arrays are (count). Ids that have since been overwritten are passed over. */
FASTRL_EXPORT fastrl_status fastrl_replay_update_priorities(fastrl_replay* buffer, int64_t count,
                                                            const int64_t* ids,
                                                            const double* errors);

/* Riccati equations ---------------------------------------------------------------------------- */

/* A plant with the cost x'Qx + u'Ru + 2x'Nu. */
typedef struct {
  int64_t states;
  int64_t inputs;
  const double* A; /* (states, states) */
  const double* B; /* (states, inputs) */
  const double* Q; /* (states, states) */
  const double* R; /* (inputs, inputs) */
  const double* N; /* (states, inputs), or NULL */
} fastrl_lq_problem;

/* For x <- Ax + Bu. It writes X (states, states) and, unless `gain` is NULL, the K (inputs, states)
 * of u = -Kx. Neither may overlap another array. */
FASTRL_EXPORT fastrl_status fastrl_solve_dare(const fastrl_lq_problem* problem, double* cost_to_go,
                                              int64_t cost_to_go_size, double* gain,
                                              int64_t gain_size);

/* The same for dx/dt = Ax + Bu. */
FASTRL_EXPORT fastrl_status fastrl_solve_care(const fastrl_lq_problem* problem, double* cost_to_go,
                                              int64_t cost_to_go_size, double* gain,
                                              int64_t gain_size);

/* Environments --------------------------------------------------------------------------------- */

/* What an observation or an action can be: `size` real numbers, or `size` categories. */
typedef struct {
  int64_t size;
  const int64_t* counts; /* (size): how many values each category has, from 0. NULL for reals. */
  const double* low;     /* (size), or NULL for no bound. Learners keep actions within these. */
  const double* high;
} fastrl_space;

/* One running copy of an environment, during one call of `reset` or `step`. */
typedef struct {
  void* context;        /* The environment's, which all copies share. */
  void* state;          /* This copy's own. It holds all that changes. */
  const double* action; /* (actions.size), for `step`. A category is a whole number. */

  double* observation; /* Both calls write all of it, (observations.size). */
  uint8_t* mask;       /* NULL unless `masked`. Both calls clear each forbidden action's flag. */
  double reward;       /* `step` sets these three, which start as 0. */
  uint8_t terminated;  /* The task is over, and nothing follows. */
  uint8_t truncated;   /* The episode is cut short, as by `time_limit`. */

  void* random;                    /* This copy's seeded stream: copy->uniform(copy->random). */
  double (*uniform)(void* random); /* On [0, 1). */
  double (*normal)(void* random);  /* With a mean of 0 and a deviation of 1. */
} fastrl_copy;

/* A simulator. Start from zeros. Its functions and `context` must outlive whatever runs it.
 *
 * A state is of one of two kinds. It is `state_bytes` of plain data with no pointers, aligned to 16
 * bytes, which `reset` finds zeroed. Or it is an object of your own, made by `create`. Only the
 * first kind lets a checkpoint resume in mid-episode. */
typedef struct {
  int32_t version; /* FASTRL_API_VERSION */
  fastrl_space observations;
  fastrl_space actions; /* Real numbers, or one category. */

  /* Each returns NULL, or to fail, a message that is still valid after it has returned. */
  const char* (*reset)(fastrl_copy* copy);
  const char* (*step)(fastrl_copy* copy);

  int64_t state_bytes;
  void* (*create)(void* context); /* Before a copy's first reset. It returns NULL to fail. */
  void (*destroy)(void* state);

  void* context;
  int64_t time_limit; /* The steps after which an episode is truncated, or 0. */
  uint8_t masked;     /* Whether some states forbid some actions. */
  uint8_t
      thread_safe; /* Whether other threads than the caller's may run copies, several at once. */
} fastrl_env;

/* Policies ------------------------------------------------------------------------------------- */

/* A greedy policy, with its scaling of observations and actions. Threads that share one take turns.
 * In Python, `policy.handle` is one while `policy` lives. */
typedef struct fastrl_policy fastrl_policy;

/* Reads what fastrl_policy_save, or `policy.to_flat` in Python, wrote. Paths are in UTF-8. */
FASTRL_EXPORT fastrl_status fastrl_policy_load(const char* path, fastrl_policy** policy);
FASTRL_EXPORT fastrl_status fastrl_policy_load_bytes(const void* bytes, int64_t size,
                                                     fastrl_policy** policy);
FASTRL_EXPORT void fastrl_policy_destroy(fastrl_policy* policy);

/* Writes or replaces the file, whole or not at all. */
FASTRL_EXPORT fastrl_status fastrl_policy_save(const fastrl_policy* policy, const char* path);

/* Writes the sizes that fastrl_policy_act takes, to each of the three that is not NULL. */
FASTRL_EXPORT fastrl_status fastrl_policy_sizes(const fastrl_policy* policy,
                                                int64_t* observation_size, int64_t* mask_size,
                                                int64_t* action_size);

/* Observations and actions are in the environment's units, and a category is one whole number.
 * `mask` has a flag for each value of each choice. If it is NULL and of size 0, all are allowed.
 * Unless it fails, this allocates nothing and uses no other thread. */
FASTRL_EXPORT fastrl_status fastrl_policy_act(fastrl_policy* policy, const double* observation,
                                              int64_t observation_size, const uint8_t* mask,
                                              int64_t mask_size, double* action,
                                              int64_t action_size);

/* Plays `episodes`, and writes the undiscounted return of each. */
FASTRL_EXPORT fastrl_status fastrl_policy_evaluate(const fastrl_policy* policy,
                                                   const fastrl_env* env, uint64_t seed,
                                                   double* returns, int64_t episodes);

/* Learners ------------------------------------------------------------------------------------- */

/* A learner with its own running copies of an environment. It takes one call at a time. */
typedef struct fastrl_learner fastrl_learner;

/* `algorithm` is "PPO", "SAC" or "DQN". The options are the numeric ones of that class in Python,
 * and the switches "relu" for PPO's activation and "huber" for DQN's loss. */
FASTRL_EXPORT fastrl_status fastrl_learner_create(const char* algorithm, const fastrl_env* env,
                                                  double discount, const fastrl_option* options,
                                                  int64_t num_options, fastrl_learner** learner);
FASTRL_EXPORT void fastrl_learner_destroy(fastrl_learner* learner);

/* Takes this many more steps over all copies, rounded up to a whole number for each. If the
 * environment fails, what was learned is kept, and the next call starts new episodes. */
FASTRL_EXPORT fastrl_status fastrl_learner_learn(fastrl_learner* learner, int64_t steps);

/* Writes its totals so far, to each of the three that is not NULL. */
FASTRL_EXPORT fastrl_status fastrl_learner_totals(fastrl_learner* learner, int64_t* steps,
                                                  int64_t* episodes, int64_t* updates);

/* Writes the undiscounted returns of its last `episodes`, the latest last. */
FASTRL_EXPORT fastrl_status fastrl_learner_returns(fastrl_learner* learner, double* returns,
                                                   int64_t episodes);

/* Copies its greedy policy to a new handle, which later learning does not change. */
FASTRL_EXPORT fastrl_status fastrl_learner_export(fastrl_learner* learner, fastrl_policy** policy);

/* The table for Python extensions -------------------------------------------------------------- */

/* The calls that an inner loop makes on Python's own models, buffers and policies. Each does what
 * its namesake above does, but cannot check a size that it is not given. None needs the GIL.
 *
 *   #include <Python.h>
 *   #include <fastrl.h>
 *   const fastrl_api* api = fastrl_import();
 */
typedef struct {
  int32_t version;
  const char* (*last_error)(void);
  fastrl_status (*q_update)(const fastrl_table* q, const fastrl_transition* step,
                            double learning_rate, double discount, double* errors);
  fastrl_status (*q_update_batch)(const fastrl_table* q, const fastrl_transitions* batch,
                                  double learning_rate, double discount, double* errors);
  int64_t (*replay_size)(fastrl_replay* buffer); /* -1 on failure */
  fastrl_status (*replay_add)(fastrl_replay* buffer, const fastrl_steps* steps);
  fastrl_status (*replay_sample)(fastrl_replay* buffer, const fastrl_batch* batch);
  fastrl_status (*replay_update_priorities)(fastrl_replay* buffer, int64_t count,
                                            const int64_t* ids, const double* errors);
  fastrl_status (*rule_update)(const fastrl_table* q, const fastrl_target* target,
                               const fastrl_transitions* batch, double learning_rate,
                               double discount, double* errors);
  fastrl_status (*bellman)(const fastrl_mdp* mdp, const double* values, double discount,
                           double* out);
  fastrl_status (*solve_dare)(const fastrl_lq_problem* problem, double* cost_to_go, double* gain);

  /* From version 2. */
  fastrl_status (*solve_care)(const fastrl_lq_problem* problem, double* cost_to_go, double* gain);

  /* From version 3. */
  fastrl_status (*mdp_solve)(const fastrl_mdp* mdp, double discount, double tolerance,
                             double* values, int64_t* policy, int64_t size, double* error_bound);
  fastrl_status (*returns)(const fastrl_rollout* rollout, const fastrl_estimator* estimator,
                           double* returns, double* advantages, int64_t size);
  fastrl_status (*policy_act)(fastrl_policy* policy, const double* observation,
                              int64_t observation_size, const uint8_t* mask, int64_t mask_size,
                              double* action, int64_t action_size);
} fastrl_api;

#define FASTRL_CAPSULE "fastrl._core.c_table"

#ifdef Py_PYTHON_H
/* Imports fastrl and returns its table, or NULL with an exception set. Needs the GIL. */
static inline const fastrl_api* fastrl_import(void) {
  const fastrl_api* api = (const fastrl_api*)PyCapsule_Import(FASTRL_CAPSULE, 0);
  if (api && api->version < FASTRL_API_VERSION) {
    PyErr_Format(PyExc_ImportError, "built for version %d of fastrl's C API, but found version %d",
                 FASTRL_API_VERSION, (int)api->version);
    return NULL;
  }
  return api;
}

static inline void fastrl_free_capsule(PyObject* capsule) {
  PyMem_Free(PyCapsule_GetPointer(capsule, "fastrl_env"));
}

/* Wraps a copy of `env` for `fastrl.envs.from_c`, or returns NULL with an exception set. Unless
 * `context_bytes` is 0, the capsule also owns a copy of the context, such as this environment's
 * parameters. The arrays of its spaces must last until `from_c` returns. */
static inline PyObject* fastrl_env_capsule(const fastrl_env* env, size_t context_bytes) {
  const size_t offset = (sizeof *env + 15) / 16 * 16;
  fastrl_env* own = (fastrl_env*)PyMem_Malloc(offset + context_bytes);
  if (!own) return PyErr_NoMemory();
  *own = *env;
  if (context_bytes) own->context = memcpy((char*)own + offset, env->context, context_bytes);
  PyObject* capsule = PyCapsule_New(own, "fastrl_env", fastrl_free_capsule);
  if (!capsule) PyMem_Free(own);
  return capsule;
}
#endif

#ifdef __cplusplus
}
#endif

#endif /* FASTRL_H */
