"""A simulator in Cython: a queue whose server can run fast, at a price.

    env = fastrl.envs.from_c(functools.partial(queue_cython.capsule, price=2))
"""

from libc.stdint cimport int64_t, uintptr_t

from fastrl.c_api cimport (
    FASTRL_API_VERSION, check, fastrl_api, fastrl_copy, fastrl_env, fastrl_env_capsule,
    fastrl_import, fastrl_policy,
)

cdef const fastrl_api* api = fastrl_import()
cdef int64_t lengths = 10, speeds = 2


cdef const char* reset(fastrl_copy* copy) noexcept nogil:
    cdef int* waiting = <int*>copy.state
    waiting[0] = <int>(lengths * copy.uniform(copy.random))
    copy.observation[0] = waiting[0]
    return NULL


cdef const char* step(fastrl_copy* copy) noexcept nogil:
    cdef int* waiting = <int*>copy.state
    cdef double fast = copy.action[0]
    waiting[0] -= waiting[0] > 0 and copy.uniform(copy.random) < 0.2 + 0.7 * fast
    waiting[0] += waiting[0] < lengths - 1 and copy.uniform(copy.random) < 0.5
    copy.observation[0] = waiting[0]
    copy.reward = -waiting[0] - (<double*>copy.context)[0] * fast
    return NULL


cdef fastrl_env queue  # It starts as zeros.
queue.version = FASTRL_API_VERSION
queue.observations.size, queue.observations.counts = 1, &lengths
queue.actions.size, queue.actions.counts = 1, &speeds
queue.reset, queue.step = reset, step
queue.state_bytes, queue.time_limit, queue.thread_safe = sizeof(int), 50, True


def capsule(double price=1):
    """Each capsule has its own copy of the price."""
    cdef fastrl_env priced = queue
    priced.context = &price
    return fastrl_env_capsule(&priced, sizeof(price))


def threshold(policy):
    """The shortest queue at which an exported policy runs fast."""
    cdef fastrl_policy* handle = <fastrl_policy*><uintptr_t>policy.handle
    cdef double waiting = -1, fast = 0
    with nogil:
        while not fast and waiting < lengths - 1:
            waiting += 1
            check(api, api.policy_act(handle, &waiting, 1, NULL, 0, &fast, 1))
    return int(waiting) if fast else None
