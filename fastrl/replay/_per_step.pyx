# cython: auto_pickle=False
"""The buffers' base classes, with the calls that are made once per step, over the C table."""

cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t, uint8_t, uintptr_t

from fastrl.c_api cimport (
    check, fastrl_api, fastrl_batch, fastrl_import, fastrl_replay, fastrl_status, fastrl_steps,
)
from fastrl.replay.fields cimport (
    COLUMNS, DISCOUNT, IDS, MASK, REWARD, TERMINATED, TRUNCATED, WEIGHTS,
    Call, Column, Field, Group,
)

import numpy as np

from fastrl._base import checks, memory
from fastrl.replay import _conversions, _final_obs
from fastrl.replay._batch import Batch

cnp.import_array()

cdef const fastrl_api* api = fastrl_import()
cdef object new_object = object.__new__

# A call that copies more than this can be interrupted.
cdef double LONG_CALL_BYTES = 1 << 27


cdef Column scalar_column(name, dtype, place):
    return Column(name, (), dtype, place - COLUMNS)


cdef Column reward_in = scalar_column("reward", np.float64, REWARD)
cdef Column reward_out = scalar_column("reward", np.float32, REWARD)
cdef Column terminated_column = scalar_column("terminated", np.bool_, TERMINATED)
cdef Column truncated_column = scalar_column("truncated", np.bool_, TRUNCATED)
cdef Column discount_column = scalar_column("discount", np.float32, DISCOUNT)
cdef Column mask_column = scalar_column("mask", np.bool_, MASK)
cdef Column ids_column = scalar_column("ids", np.int64, IDS)
cdef Column weights_column = scalar_column("weights", np.float32, WEIGHTS)
cdef Column errors_column = scalar_column("errors", np.float64, WEIGHTS)


cdef class WritesPaused:
    """Holds back other threads' writes, and gives the `with` block `describe()`.

    It is compiled because Ctrl-C can strike in Python code between pausing and resuming.
    """

    cdef object storage, describe

    def __init__(self, storage, describe):
        self.storage, self.describe = storage, describe

    def __enter__(self):
        self.storage.__enter__()
        try:
            return self.describe()
        except BaseException:
            self.storage.__exit__()
            raise

    def __exit__(self, *error):
        self.storage.__exit__()


cdef class BufferBase:
    """The compiled base of the buffers. Their `_add_first` attaches storage at the first step."""

    cdef public object _options, _seed
    cdef public object _declared  # The spaces that were given, until the first step gives the rest.
    cdef readonly object _storage, _layout
    cdef fastrl_replay* storage
    cdef Field obs, next_obs, action
    cdef Group extras
    cdef tuple outputs  # The fields of a batch that have a value for each step of a sequence.
    cdef int64_t num_envs  # 0 if steps have no axis for it
    cdef int64_t capacity, n_step
    cdef bint same_step
    cdef double transition_bytes
    cdef list spare_list  # An empty list to reuse, as making one would take a tenth of an `add`.

    def _attach(self, options, layout, storage):
        """Take `storage` for good, unless another thread was first. Returns whether it did."""
        cdef Field obs, next_obs, action
        cdef Group extras
        obs, next_obs, action, extras = layout.fields
        outputs = (obs, action, reward_out, next_obs, terminated_column, truncated_column)
        outputs += (discount_column,) * (options.discount is not None) + extras.children
        sizes = options.num_envs or 0, options.capacity, options.n_step
        cdef bint same_step = options.autoreset_mode == "same_step"
        cdef double transition_bytes = 32 + sum([column.nbytes for column in layout.columns])
        cdef uintptr_t handle = storage.handle()

        # No Python code runs from here on, so no other thread does.
        if self.storage:
            return False
        self.obs, self.next_obs, self.action, self.extras = obs, next_obs, action, extras
        self.outputs, self.same_step, self.transition_bytes = outputs, same_step, transition_bytes
        self.num_envs, self.capacity, self.n_step = sizes
        self._layout, self._storage, self.storage = layout, storage, <fastrl_replay*>handle
        self._options = options
        return True

    def __len__(self):
        return api.replay_size(self.storage) if self.storage else 0

    def add(
        self, obs, action, reward, next_obs, terminated, truncated, *, info=None, **extras
    ) -> None:
        """Store one step, over the oldest if the buffer is full.

        With `num_envs`, every array has that axis first.

        Args:
            obs: The observation: an array of any shape and dtype, or a nested dict of them.
            action: The action taken, in the same kind of form.
            reward: A finite number, stored as float32.
            next_obs: The observation that followed.
            terminated: Whether the episode ended, so that nothing is bootstrapped from `next_obs`.
            truncated: Whether it was cut short, as by a time limit.
            info: The step's, as a dict or a list of one for each environment. The "same_step"
                autoreset mode takes final observations from it.
            **extras: Further fields, which must then come with every step.

        Raises:
            ValueError: A value does not fit the layout, the environment has overwritten `obs`, or
                the step could be a transition or a reset. Nothing is stored.

        Example:
            >>> buffer = ReplayBuffer(100)
            >>> buffer.add([0.0, 0.0], 1, 0.5, [0.0, 1.0], False, False, log_prob=-0.7)
            >>> buffer.sample(2).log_prob.tolist()
            [-0.7, -0.7]
        """
        self.write(-1, obs, action, reward, next_obs, terminated, truncated, info, extras)

    def extend(
        self, obs, action, reward, next_obs, terminated, truncated, *, info=None, **extras
    ) -> None:
        """Store T consecutive steps, as T calls of `add` would.

        Args:
            obs, action, reward, next_obs, terminated, truncated: As in `add`, each with a time axis
                first: (T, ...), or with `num_envs` (T, num_envs, ...).
            info: A list of the T steps' infos.
            **extras: Further fields, each with the time axis too.

        Raises:
            ValueError: As in `add`.

        Example:
            >>> buffer, cells, no = ReplayBuffer(100), np.arange(4), np.zeros(3, bool)
            >>> buffer.extend(cells[:-1], [1, 1, 1], [0, 0, 5], cells[1:], no, no)
            >>> len(buffer)
            3
        """
        reward = checks.array("reward", reward)
        if not reward.ndim:
            raise ValueError("reward: must have a time axis in extend; add takes one step")
        if len(reward) or len(terminated) or len(truncated):
            self.write(
                len(reward), obs, action, reward, next_obs, terminated, truncated, info, extras
            )

    cdef int write(
        self, int64_t count, obs, action, reward, next_obs, terminated, truncated, info, dict extras
    ) except -1:
        """`count` is the length of the time axis, or -1 if there is none."""
        if not self.storage and self._add_first(
            count >= 0, (obs, action, reward, next_obs, terminated, truncated), info, extras
        ):
            return 0

        cdef Call call
        cdef list keep = [] if self.spare_list is None else self.spare_list
        self.spare_list = None
        call.timed, call.dims[0] = count >= 0, count
        call.dims[<int>call.timed] = self.num_envs
        call.ndim = call.timed + (self.num_envs > 0)
        count = count if call.timed else 1
        cdef int64_t rows = count * max(self.num_envs, 1)

        read_outcome(reward, terminated, truncated, &call, keep)
        self.obs.read_pair(self.next_obs, obs, next_obs, None, &call, keep)
        self.action.read(action, &call, keep)
        if extras or self.extras.children:
            self.extras.read(extras, &call, keep)
        if not self.same_step:
            if info is not None:
                _final_obs.refuse_final_obs(self._options.autoreset_mode, info)
        elif any_set(call.data[TERMINATED], rows) or any_set(call.data[TRUNCATED], rows):
            ended = checks.flags("terminated", terminated) | checks.flags("truncated", truncated)
            next_obs = _final_obs.with_final_obs(self.next_obs, next_obs, ended, info, call.timed)
            self.next_obs.read(next_obs, &call, keep)

        cdef fastrl_status status
        cdef fastrl_steps steps = fastrl_steps(
            count, <const void**>&call.data[<int>COLUMNS], <double*>call.data[REWARD],
            <uint8_t*>call.data[TERMINATED], <uint8_t*>call.data[TRUNCATED],
        )
        if rows * self.transition_bytes >= LONG_CALL_BYTES:
            self._storage.add_interruptibly(<uintptr_t>&steps)
        elif status := api.replay_add(self.storage, &steps):
            check(api, status)
        if not keep:
            self.spare_list = keep
        return 0

    def sample(self, batch_size, *, batches=None, length=None, n_step=None, out=None):
        """Draw transitions uniformly, with replacement.

        Args:
            batch_size: How many to draw.
            batches: Draw this many batches, along a new first axis.
            length: Return sequences of this many steps, along a new axis, with a `mask` that is
                false once one has ended.
            n_step: Use this in place of the buffer's.
            out: A `Batch` or dict of arrays or CPU tensors to fill. Fields that it lacks are made.

        Returns:
            A `Batch`, whose arrays have an axis of `batch_size` first. It is `out` if that is one.

        Raises:
            ValueError: The buffer is empty, or `out` does not fit.

        Example:
            >>> buffer = ReplayBuffer(100)
            >>> buffer.add(np.zeros(3), 1, 0.5, np.ones(3), False, False)
            >>> buffer.sample(32).obs.shape, buffer.sample(32, length=8).obs.shape
            ((32, 3), (32, 8, 3))
        """
        cdef int64_t size = as_count("batch_size", batch_size)
        cdef fastrl_batch request = new_request(size, batches, length, n_step)
        return self.read(&request, False, out)

    def get(self, ids, *, length=None, n_step=None, out=None):
        """Return chosen transitions, in the form that `sample` gives.

        Args:
            ids: Which ones, (B,), from a batch's or the buffer's `ids`.
            length: Return sequences of this many steps, along a new axis, with a `mask` that is
                false once one has ended.
            n_step: Use this in place of the buffer's.
            out: A `Batch` or dict of arrays or CPU tensors to fill. Fields that it lacks are made.

        Returns:
            A `Batch`, whose arrays have an axis of B first.

        Raises:
            IndexError: An id was never added, has been overwritten, or is an environment's reset.

        Example:
            >>> buffer = ReplayBuffer(100, discount=0.5)
            >>> for t in range(3):
            ...     buffer.add(t, 0, 1.0, t + 1, False, False)
            >>> buffer.get(buffer.ids, n_step=3).reward.tolist()
            [1.75, 1.5, 1.0]
        """
        cdef cnp.ndarray chosen = checks.integers("ids", ids)
        if chosen.ndim != 1:
            raise ValueError(f"ids: must be one-dimensional, not of shape {np.shape(chosen)}")
        cdef fastrl_batch request = new_request(len(chosen), None, length, n_step)
        request.chosen = <int64_t*>chosen.data
        return self.read(&request, False, out)

    cdef read(self, fastrl_batch* request, bint weighted, out):
        if not self.storage:
            raise ValueError("the buffer is empty: add a transition first")
        cdef double count = <double>request.size * max(request.batches, 1) * max(request.length, 1)
        cdef double nbytes = count * self.transition_bytes
        if nbytes > LONG_CALL_BYTES:
            memory.require("batch_size: a batch of this size", nbytes)

        cdef Call call
        cdef list keep = None if out is None else []
        batch = new_object(Batch)
        self.bind_outputs(batch.__dict__, request, weighted, out, &call, keep)
        request.columns = &call.data[<int>COLUMNS]
        request.reward, request.discount = <float*>call.data[REWARD], <float*>call.data[DISCOUNT]
        request.terminated = <uint8_t*>call.data[TERMINATED]
        request.truncated, request.mask = <uint8_t*>call.data[TRUNCATED], <uint8_t*>call.data[MASK]
        request.ids, request.weights = <int64_t*>call.data[IDS], <float*>call.data[WEIGHTS]

        # Each further step of a return reads a cache line.
        nbytes += count * 64 * min(request.n_step or self.n_step, self.capacity)
        if nbytes < LONG_CALL_BYTES:
            check(api, api.replay_sample(self.storage, request))
        else:
            self._storage.sample_interruptibly(<uintptr_t>request)
        if not isinstance(out, Batch):
            return batch
        (<dict>out.__dict__).update(batch.__dict__)
        return out

    cdef int bind_outputs(
        self, dict fields, fastrl_batch* request, bint weighted, out, Call* call, list keep
    ) except -1:
        cdef dict given = None if out is None else _conversions.as_fields(out)
        call.data[DISCOUNT] = call.data[WEIGHTS] = call.data[MASK] = NULL
        call.dims[0], call.ndim = request.batches, 2 if request.batches else 1
        call.dims[call.ndim - 1] = request.size
        call.dims[call.ndim] = request.length
        call.ndim += request.length > 0
        for field in self.outputs:
            bind_output(<Field>field, fields, given, call, keep)
        if request.length:
            if "mask" in fields:
                raise ValueError("length: sequences have their own mask, so rename that field")
            bind_output(mask_column, fields, given, call, keep)
            call.ndim -= 1
        bind_output(ids_column, fields, given, call, keep)
        if weighted:
            bind_output(weights_column, fields, given, call, keep)
        if given is not None:
            for name in given:
                if name not in fields:
                    raise ValueError(f"out: has {name!r}, but this batch has {', '.join(fields)}")
        return 0


cdef class PrioritizedBase(BufferBase):
    def sample(self, batch_size, *, beta=0.4, batches=None, length=None, n_step=None, out=None):
        """Draw transitions in proportion to their priorities, with replacement.

            weight = (len(buffer) * probability) ** -beta, over the largest in its batch

        Args:
            batch_size: How many to draw. A sequence is drawn by the priority of its first step.
            beta: From 0 to 1. At 1 the weights fully correct for the unequal draws.
            batches: Draw this many batches, along a new first axis.
            length: Return sequences of this many steps, along a new axis, with a `mask` that is
                false once one has ended.
            n_step: Use this in place of the buffer's.
            out: A `Batch` or dict of arrays or CPU tensors to fill. Fields that it lacks are made.

        Returns:
            A `Batch` with importance `weights`, and the `ids` to pass to `update_priorities`.

        Raises:
            ValueError: The buffer is empty, every priority is 0, or `out` does not fit.

        Example:
            >>> buffer = PrioritizedReplayBuffer(100)
            >>> buffer.add(0, 0, 1.0, 1, False, False)
            >>> buffer.sample(2, beta=0.5).weights.tolist()
            [1.0, 1.0]
        """
        cdef int64_t size = as_count("batch_size", batch_size)
        cdef fastrl_batch request = new_request(size, batches, length, n_step)
        request.beta = beta if type(beta) is float else checks.number("beta", beta)
        return self.read(&request, True, out)

    def update_priorities(self, ids, errors) -> None:
        """Set the priorities of `ids` to (|errors| + epsilon) ** alpha.

        An id that has been overwritten since it was drawn is skipped. Of repeats, the last counts.

        Args:
            ids: A batch's `ids`, of any shape.
            errors: Their TD errors, of the same shape, or with a last axis of 1.

        Raises:
            ValueError: An error is not finite. Nothing changes.
            IndexError: An id was never added. Nothing changes.

        Example:
            >>> buffer = PrioritizedReplayBuffer(100, alpha=1, epsilon=0)
            >>> buffer.add(0, 0, 1.0, 1, False, False)
            >>> buffer.update_priorities(buffer.sample(1).ids, [-3.0])
            >>> buffer.priorities.tolist()
            [3.0]
        """
        cdef cnp.ndarray chosen
        if is_vector(ids) and is_vector(errors):
            chosen = ids
        else:
            chosen, errors = _conversions.flat_errors(ids, errors)
        if not self.storage:
            if len(chosen):
                raise IndexError(f"ids: {chosen[0]} at index 0 was never added")
            return

        cdef Call call
        cdef list keep = []
        call.timed, call.ndim, call.dims[0] = False, 1, chosen.shape[0]
        ids_column.read(chosen, &call, keep)
        errors_column.read(errors, &call, keep)
        check(api, api.replay_update_priorities(
            self.storage, call.dims[0], <int64_t*>call.data[IDS], <double*>call.data[WEIGHTS]
        ))


cdef inline int read_outcome(reward, terminated, truncated, Call* call, list keep) except -1:
    if call.ndim or not (type(reward) is float and is_bool(terminated) and is_bool(truncated)):
        reward_in.read(reward, call, keep)
        terminated_column.read(terminated, call, keep)
        return truncated_column.read(truncated, call, keep)
    call.scalars[REWARD].real = reward
    call.scalars[TERMINATED].flag = terminated is True
    call.scalars[TRUNCATED].flag = truncated is True
    cdef int place
    for place in range(<int>REWARD, TRUNCATED + 1):
        call.data[place] = &call.scalars[place]
    return 0


cdef inline int bind_output(Field field, dict fields, dict given, Call* call, list keep) except -1:
    """Point the call at the `given` array of this name, or at a new one. Add it to `fields`."""
    if given is not None and field.name in given:
        fields[field.name] = value = given[field.name]
        return field.borrow(value, call, keep)
    fields[field.name] = field.allocate(call)
    return 0


cdef inline fastrl_batch new_request(int64_t size, batches, length, n_step) except *:
    cdef fastrl_batch request
    request.size, request.beta, request.chosen = size, 0, NULL
    request.batches = 0 if batches is None else as_count("batches", batches)
    request.length = 0 if length is None else as_count("length", length)
    request.n_step = 0 if n_step is None else as_count("n_step", n_step)
    return request


cdef inline int64_t as_count(str name, value) except -1:
    cdef int overflow = 0
    cdef int64_t count = PyLong_AsLongLongAndOverflow(value, &overflow) if type(value) is int else 0
    return count if count > 0 else checks.integer(name, value, 1)


cdef inline bint any_set(const void* flags, int64_t count) noexcept:
    cdef int64_t i
    for i in range(count):
        if (<const uint8_t*>flags)[i]:
            return True
    return False


cdef inline bint is_bool(value) noexcept:
    return value is True or value is False


cdef inline bint is_vector(value) noexcept:
    return cnp.PyArray_CheckExact(value) and cnp.PyArray_NDIM(<cnp.ndarray>value) == 1
