/* fastrl's C API: one table of functions, so there is nothing to link against.
 *
 *   #include <Python.h>
 *   #include <fastrl.h>
 *   const fastrl_api* api = fastrl_import();
 *
 * No function needs the GIL. One that fails changes nothing, and last_error() says why.
 */
#ifndef FASTRL_H
#define FASTRL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The table only grows, and each addition raises the version. */
#define FASTRL_API_VERSION 1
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

typedef struct {
  int32_t version;

  /* The message of the calling thread's last failure. */
  const char* (*last_error)(void);

  /* Q-learning updates. Each writes its TD errors to `errors`, unless that is NULL. */
  fastrl_status (*q_update)(const fastrl_table* q, const fastrl_transition* step,
                            double learning_rate, double discount, double* errors);
  fastrl_status (*q_update_batch)(const fastrl_table* q, const fastrl_transitions* batch,
                                  double learning_rate, double discount, double* errors);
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
