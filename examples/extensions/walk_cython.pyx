"""Replay and Bellman backups from Cython, without the GIL."""

from libc.stdint cimport int64_t, uint8_t, uintptr_t

from fastrl.c_api cimport check, fastrl_api, fastrl_import, fastrl_mdp, fastrl_replay, fastrl_steps

import numpy as np

cdef const fastrl_api* api = fastrl_import()


def fill(buffer, int64_t steps):
    """Store a walk along the integers, in a buffer whose columns are one int64 each."""
    if [(c.shape, c.dtype) for c in buffer.columns] != [((), np.int64)] * 3 or buffer.num_envs:
        raise ValueError("buffer: must hold one int64 for an observation, and one for an action")
    cdef fastrl_replay* replay = <fastrl_replay*><uintptr_t>buffer.handle
    cdef int64_t position, after, action = 1
    cdef double reward = -1
    cdef uint8_t no = 0
    cdef const void* columns[3]
    columns[:] = [&position, &after, &action]
    cdef fastrl_steps step = fastrl_steps(1, &columns[0], &reward, &no, &no)
    with nogil:
        for position in range(steps):
            after = position + action
            check(api, api.replay_add(replay, &step))


def sweep(mdp, double discount, int sweeps):
    """The values after that many backups from zeros."""
    cdef const fastrl_mdp* model = <const fastrl_mdp*><uintptr_t>mdp.handle
    values = np.zeros((2, mdp.num_states))
    cdef double[:, ::1] both = values
    cdef int k
    with nogil:
        for k in range(sweeps):
            check(api, api.bellman(model, &both[k % 2, 0], discount, &both[1 - k % 2, 0]))
    return values[sweeps % 2]
