# fastrl.h for Cython: `from fastrl.c_api cimport ...`, with fastrl.get_include() on the C path.

from libc.stdint cimport int32_t, int64_t, uint8_t


cdef extern from "fastrl.h":
    enum: FASTRL_API_VERSION

    ctypedef enum fastrl_status:
        FASTRL_OK
        FASTRL_VALUE_ERROR
        FASTRL_INDEX_ERROR
        FASTRL_MEMORY_ERROR
        FASTRL_LINALG_ERROR
        FASTRL_CONVERGENCE_ERROR

    ctypedef struct fastrl_table:
        void* values
        int64_t states
        int64_t actions
        int32_t item_bytes

    ctypedef struct fastrl_transition:
        int64_t state
        int64_t action
        double reward
        int64_t next_state
        uint8_t terminated

    ctypedef struct fastrl_transitions:
        int64_t count
        const int64_t* state
        const int64_t* action
        const double* reward
        const int64_t* next_state
        const uint8_t* terminated

    ctypedef enum fastrl_rule:
        FASTRL_Q_LEARNING
        FASTRL_SARSA
        FASTRL_EXPECTED_SARSA
        FASTRL_DOUBLE_Q

    ctypedef struct fastrl_target:
        fastrl_rule rule
        const int64_t* next_action
        double epsilon
        const void* other

    ctypedef struct fastrl_replay

    ctypedef struct fastrl_steps:
        int64_t count
        const void* const* columns
        const double* reward
        const uint8_t* terminated
        const uint8_t* truncated

    ctypedef struct fastrl_batch:
        int64_t size
        void* const* columns
        float* reward
        uint8_t* terminated
        uint8_t* truncated
        float* discount
        int64_t* ids
        float* weights
        uint8_t* mask
        double beta
        int64_t batches
        int64_t length
        int64_t n_step
        const int64_t* chosen

    ctypedef struct fastrl_mdp

    ctypedef struct fastrl_lq_problem:
        int64_t states
        int64_t inputs
        const double* A
        const double* B
        const double* Q
        const double* R
        const double* N

    ctypedef struct fastrl_rollout:
        int64_t steps
        int64_t envs
        const double* rewards
        const double* next_values
        const uint8_t* terminated
        const uint8_t* truncated
        const double* values
        const double* ratios

    enum: FASTRL_DISCOUNTED, FASTRL_N_STEP, FASTRL_LAMBDA, FASTRL_GAE, FASTRL_VTRACE

    ctypedef struct fastrl_estimator:
        int32_t kind
        double discount
        double trace_decay
        int64_t n_step
        double max_ratio
        double max_trace_ratio

    ctypedef struct fastrl_space:
        int64_t size
        const int64_t* counts
        const double* low
        const double* high

    ctypedef struct fastrl_copy:
        void* context
        void* state
        const double* action
        double* observation
        uint8_t* mask
        double reward
        uint8_t terminated
        uint8_t truncated
        void* random
        double (*uniform)(void* random) noexcept nogil
        double (*normal)(void* random) noexcept nogil

    ctypedef struct fastrl_env:
        int32_t version
        fastrl_space observations
        fastrl_space actions
        const char* (*reset)(fastrl_copy* copy) noexcept nogil
        const char* (*step)(fastrl_copy* copy) noexcept nogil
        int64_t state_bytes
        void* (*create)(void* context) noexcept nogil
        void (*destroy)(void* state) noexcept nogil
        void* context
        int64_t time_limit
        uint8_t masked
        uint8_t thread_safe

    ctypedef struct fastrl_policy

    ctypedef struct fastrl_api:
        int32_t version
        const char* (*last_error)() noexcept nogil
        fastrl_status (*q_update)(
            const fastrl_table* q, const fastrl_transition* step,
            double learning_rate, double discount, double* errors) noexcept nogil
        fastrl_status (*q_update_batch)(
            const fastrl_table* q, const fastrl_transitions* batch,
            double learning_rate, double discount, double* errors) noexcept nogil
        int64_t (*replay_size)(fastrl_replay* buffer) noexcept nogil
        fastrl_status (*replay_add)(fastrl_replay* buffer, const fastrl_steps* steps) noexcept nogil
        fastrl_status (*replay_sample)(
            fastrl_replay* buffer, const fastrl_batch* batch) noexcept nogil
        fastrl_status (*replay_update_priorities)(
            fastrl_replay* buffer, int64_t count, const int64_t* ids,
            const double* errors) noexcept nogil
        fastrl_status (*rule_update)(
            const fastrl_table* q, const fastrl_target* target, const fastrl_transitions* batch,
            double learning_rate, double discount, double* errors) noexcept nogil
        fastrl_status (*bellman)(
            const fastrl_mdp* mdp, const double* values, double discount, double* out
        ) noexcept nogil
        fastrl_status (*solve_dare)(
            const fastrl_lq_problem* problem, double* cost_to_go, double* gain) noexcept nogil
        fastrl_status (*solve_care)(
            const fastrl_lq_problem* problem, double* cost_to_go, double* gain) noexcept nogil
        fastrl_status (*mdp_solve)(
            const fastrl_mdp* mdp, double discount, double tolerance,
            double* values, int64_t* policy, int64_t size, double* error_bound) noexcept nogil
        fastrl_status (*returns)(
            const fastrl_rollout* rollout, const fastrl_estimator* estimator,
            double* returns, double* advantages, int64_t size) noexcept nogil
        fastrl_status (*policy_act)(
            fastrl_policy* policy, const double* observation, int64_t observation_size,
            const uint8_t* mask, int64_t mask_size, double* action, int64_t action_size
        ) noexcept nogil

    const fastrl_api* fastrl_import() except NULL
    object fastrl_env_capsule(const fastrl_env* env, size_t context_bytes)


cdef inline int check(const fastrl_api* api, fastrl_status status) except -1 nogil:
    """Raise the exception that a failed call stands for."""
    return 0 if status == FASTRL_OK else _raise(api, status)


# Apart from `check`, because a function that may take the GIL pays for that on every call.
cdef inline int _raise(const fastrl_api* api, fastrl_status status) except -1 with gil:
    message = api.last_error().decode("utf-8", "replace")
    if status == FASTRL_INDEX_ERROR:
        raise IndexError(message)
    if status == FASTRL_MEMORY_ERROR:
        raise MemoryError(message)
    if status == FASTRL_LINALG_ERROR:
        from numpy.linalg import LinAlgError
        raise LinAlgError(message)
    if status == FASTRL_CONVERGENCE_ERROR:
        from fastrl import ConvergenceError
        raise ConvergenceError(message, None)
    raise ValueError(message)
