/* fastrl's C API: one table of functions, so there is nothing to link against.
 *
 *   #include <Python.h>
 *   #include <fastrl.h>
 *   const fastrl_api* api = fastrl_import();
 *
 * No function needs the GIL. One that fails changes no table or buffer, and last_error() says why.
 */
#ifndef FASTRL_H
#define FASTRL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The table only grows, and each addition raises the version. */
#define FASTRL_API_VERSION 2
#define FASTRL_CAPSULE "fastrl._core.c_table"

typedef enum {
  FASTRL_OK = 0,
  FASTRL_VALUE_ERROR = 1,
  FASTRL_INDEX_ERROR = 2,
  FASTRL_MEMORY_ERROR = 3,
  FASTRL_LINALG_ERROR = 4
} fastrl_status;

/* A row-major table of action values. */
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

/* A replay buffer: the address `buffer.handle`, valid for as long as the Python object lives. */
typedef struct fastrl_replay fastrl_replay;

/* `count` consecutive steps. Each array is contiguous, of shape (count, num_envs, ...). `columns`
 * follows `buffer.columns`: for plain arrays that is obs, next_obs, action. At an episode's end,
 * next_obs is the true final observation. */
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

/* A model: the address `mdp.handle`, valid for as long as the Python object lives. */
typedef struct fastrl_mdp fastrl_mdp;

/* The plant x <- Ax + Bu with the stage cost x'Qx + u'Ru + 2x'Nu, as row-major matrices. */
typedef struct {
  int64_t states;
  int64_t inputs;
  const double* A;
  const double* B;
  const double* Q;
  const double* R;
  const double* N; /* or NULL */
} fastrl_lq_problem;

typedef struct {
  int32_t version;

  /* The message of the calling thread's last failure. */
  const char* (*last_error)(void);

  /* Q-learning updates. Each writes its TD errors to `errors`, unless that is NULL. */
  fastrl_status (*q_update)(const fastrl_table* q, const fastrl_transition* step,
                            double learning_rate, double discount, double* errors);
  fastrl_status (*q_update_batch)(const fastrl_table* q, const fastrl_transitions* batch,
                                  double learning_rate, double discount, double* errors);

  /* Replay. Any number of threads may call these on one buffer. */
  int64_t (*replay_size)(fastrl_replay* buffer);
  fastrl_status (*replay_add)(fastrl_replay* buffer, const fastrl_steps* steps);
  fastrl_status (*replay_sample)(fastrl_replay* buffer, const fastrl_batch* batch);
  fastrl_status (*replay_update_priorities)(fastrl_replay* buffer, int64_t count,
                                            const int64_t* ids, const double* errors);

  /* q_update_batch, under any rule. TD(0) is Q-learning on a table with one action. */
  fastrl_status (*rule_update)(const fastrl_table* q, const fastrl_target* target,
                               const fastrl_transitions* batch, double learning_rate,
                               double discount, double* errors);

  /* One Bellman backup. `values` and `out` hold a number for each state, and must not overlap. */
  fastrl_status (*bellman)(const fastrl_mdp* mdp, const double* values, double discount,
                           double* out);

  /* Writes X (states, states) and, unless `gain` is NULL, the K (inputs, states) of u = -Kx. */
  fastrl_status (*solve_dare)(const fastrl_lq_problem* problem, double* cost_to_go, double* gain);

  /* From version 2. The same in continuous time, for dx/dt = Ax + Bu. */
  fastrl_status (*solve_care)(const fastrl_lq_problem* problem, double* cost_to_go, double* gain);
} fastrl_api;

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
#endif

#ifdef __cplusplus
}
#endif

#endif /* FASTRL_H */
