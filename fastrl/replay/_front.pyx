"""The per-step calls. They recognise the usual arguments in C, and leave the rest to _values."""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uint8_t, uintptr_t

from fastrl.c_api cimport (
    check, fastrl_api, fastrl_batch, fastrl_import, fastrl_replay, fastrl_steps,
)

import numpy as np

from fastrl import _checks, _core
from fastrl.replay import _values
from fastrl.replay._batch import Batch

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        type, cnp.dtype, int, const cnp.npy_intp*, const cnp.npy_intp*, void*, int, void*
    )

cnp.import_array()

cdef const fastrl_api* api = fastrl_import()
cdef type ndarray = np.ndarray, float32 = np.float32
cdef object new_object = object.__new__

# Where a call keeps the address of each array. The buffer's own columns come last.
cdef enum:
    REWARD, TERMINATED, TRUNCATED, DISCOUNT, IDS, COLUMNS
    MAX_ARRAYS = COLUMNS + 3
    MAX_DIMS = 32

cdef union Scalar:
    double real
    int64_t whole
    uint8_t flag

cdef struct Call:
    int ndim  # of the axes that all arrays start with
    cnp.npy_intp dims[4 + MAX_DIMS]
    void* data[MAX_ARRAYS]
    Scalar scalars[MAX_ARRAYS]


@cython.final
cdef class Column:
    """One array of a transition."""

    cdef readonly str name
    cdef readonly tuple shape
    cdef readonly cnp.dtype dtype
    cdef readonly int64_t nbytes
    cdef int place, ndim, type_num
    cdef cnp.npy_intp dims[MAX_DIMS]
    cdef object scalar_type

    def __init__(self, name, shape, dtype, index):
        if len(shape) > MAX_DIMS:
            raise ValueError(f"{name}: must have at most {MAX_DIMS} axes, not {len(shape)}")
        self.name, self.shape, self.dtype = name, tuple(shape), np.dtype(dtype)
        self.place, self.ndim, self.type_num = COLUMNS + index, len(shape), self.dtype.num
        self.nbytes = self.dtype.itemsize
        for axis, size in enumerate(shape):
            self.dims[axis] = size
            self.nbytes *= size
        if self.dtype.kind in "biuf" and self.dtype.itemsize <= <int>sizeof(Scalar):
            self.scalar_type = self.dtype.type

    cdef inline int read(self, value, Call* call, list keep) except -1:
        """Point the call at `value`, or at a converted copy that `keep` keeps alive."""
        if type(value) is ndarray:
            if self.fits(<cnp.ndarray>value, call) and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>value):
                call.data[self.place] = cnp.PyArray_DATA(<cnp.ndarray>value)
                return 0
        elif call.ndim + self.ndim == 0 and self.read_scalar(value, &call.scalars[self.place]):
            call.data[self.place] = &call.scalars[self.place]
            return 0
        leading = tuple([call.dims[axis] for axis in range(call.ndim)])
        value = _values.convert(self.name, value, leading + self.shape, self.dtype)
        keep.append(value)
        call.data[self.place] = cnp.PyArray_DATA(<cnp.ndarray?>value)
        return 0

    cdef inline bint fits(self, cnp.ndarray values, Call* call) noexcept:
        cdef int axis
        if values.ndim != call.ndim + self.ndim:
            return False
        if values.descr is not self.dtype and not cnp.PyArray_EquivTypes(values.descr, self.dtype):
            return False
        for axis in range(call.ndim):
            if values.shape[axis] != call.dims[axis]:
                return False
        for axis in range(self.ndim):
            if values.shape[call.ndim + axis] != self.dims[axis]:
                return False
        return True

    cdef inline bint read_scalar(self, value, Scalar* scalar) except -1:
        cdef int overflow = 0
        if self.type_num == cnp.NPY_FLOAT64 and (type(value) is float or type(value) is float32):
            scalar.real = value
        elif self.type_num == cnp.NPY_BOOL and (value is True or value is False):
            scalar.flag = value is True
        elif type(value) is self.scalar_type:
            cnp.PyArray_ScalarAsCtype(value, scalar)
        elif type(value) is int:
            scalar.whole = PyLong_AsLongLongAndOverflow(value, &overflow)
            if self.type_num == cnp.NPY_FLOAT64 and -(1LL << 53) < scalar.whole < 1LL << 53:
                scalar.real = <double>scalar.whole
            elif self.type_num != cnp.NPY_INT64:
                return False
        else:
            return False
        return not overflow

    cdef inline allocate(self, Call* call):
        """A new array for the call to fill."""
        cdef int axis
        for axis in range(self.ndim):
            call.dims[call.ndim + axis] = self.dims[axis]
        Py_INCREF(self.dtype)
        values = PyArray_NewFromDescr(
            ndarray, self.dtype, call.ndim + self.ndim, call.dims, NULL, NULL, 0, NULL
        )
        call.data[self.place] = cnp.PyArray_DATA(<cnp.ndarray>values)
        return values


cdef Column scalar_column(name, dtype, place):
    return Column(name, (), dtype, place - COLUMNS)


cdef Column reward_in = scalar_column("reward", np.float64, REWARD)
cdef Column reward_out = scalar_column("reward", np.float32, REWARD)
cdef Column terminated_column = scalar_column("terminated", np.bool_, TERMINATED)
cdef Column truncated_column = scalar_column("truncated", np.bool_, TRUNCATED)
cdef Column discount_column = scalar_column("discount", np.float32, DISCOUNT)
cdef Column ids_column = scalar_column("ids", np.int64, IDS)


cdef class Front:
    """The compiled base of the buffers. Their `_begin` attaches a storage at the first step."""

    cdef readonly object _storage
    cdef fastrl_replay* storage
    cdef Column obs, next_obs, action
    cdef tuple outputs
    cdef double transition_bytes

    def _attach(self, storage, Column obs, Column next_obs, Column action, bint discounted):
        """Take `storage` for good, unless another thread was first. Returns whether it did."""
        outputs = (obs, action, reward_out, next_obs, terminated_column, truncated_column)
        outputs += (discount_column, ids_column) if discounted else (ids_column,)
        cdef double transition_bytes = sum([column.nbytes for column in outputs])
        cdef uintptr_t handle = storage.handle()
        if self.storage:
            return False
        self.obs, self.next_obs, self.action, self.outputs = obs, next_obs, action, outputs
        self.transition_bytes = transition_bytes
        self._storage, self.storage = storage, <fastrl_replay*>handle
        return True

    def __len__(self):
        return api.replay_size(self.storage) if self.storage else 0

    def add(self, obs, action, reward, next_obs, terminated, truncated):
        """Store one transition, over the oldest if the buffer is full."""
        self.write(-1, obs, action, reward, next_obs, terminated, truncated)

    def extend(self, obs, action, reward, next_obs, terminated, truncated):
        """`add` for many steps: every argument has a time axis first."""
        reward = _checks.array("reward", reward)
        if not reward.ndim:
            raise ValueError("reward: must have a time axis in extend; add takes one step")
        self.write(len(reward), obs, action, reward, next_obs, terminated, truncated)

    cdef int write(
        self, int64_t count, obs, action, reward, next_obs, terminated, truncated
    ) except -1:
        """`count` is the length of the time axis, or -1 if there is none."""
        if not self.storage and (
            count == 0
            or self._begin(count > 0, obs, action, reward, next_obs, terminated, truncated)
        ):
            return 0
        cdef Call call
        cdef list keep = []
        call.ndim, call.dims[0] = count >= 0, count
        self.obs.read(obs, &call, keep)
        self.action.read(action, &call, keep)
        reward_in.read(reward, &call, keep)
        self.next_obs.read(next_obs, &call, keep)
        terminated_column.read(terminated, &call, keep)
        truncated_column.read(truncated, &call, keep)
        cdef fastrl_steps steps = fastrl_steps(
            1 if count < 0 else count, <const void**>&call.data[COLUMNS],
            <double*>call.data[REWARD], <uint8_t*>call.data[TERMINATED],
            <uint8_t*>call.data[TRUNCATED],
        )
        return check(api, api.replay_add(self.storage, &steps))

    def sample(self, batch_size):
        """A `Batch` of `batch_size` transitions, drawn uniformly with replacement."""
        cdef int64_t size = as_count("batch_size", batch_size)
        if not self.storage:
            raise ValueError("the buffer is empty: add a transition first")
        if size * self.transition_bytes > 1e8:
            _core.require_memory(size * self.transition_bytes, "batch_size: a batch of this size")

        cdef Call call
        call.ndim, call.dims[0], call.data[DISCOUNT] = 1, size, NULL
        batch = new_object(Batch)
        cdef dict fields = batch.__dict__
        for column in self.outputs:
            fields[(<Column>column).name] = (<Column>column).allocate(&call)
        cdef fastrl_batch request = fastrl_batch(
            size, &call.data[COLUMNS], <float*>call.data[REWARD], <uint8_t*>call.data[TERMINATED],
            <uint8_t*>call.data[TRUNCATED], <float*>call.data[DISCOUNT], <int64_t*>call.data[IDS],
        )
        check(api, api.replay_sample(self.storage, &request))
        return batch


cdef inline int64_t as_count(str name, value) except -1:
    cdef int overflow = 0
    cdef int64_t count = PyLong_AsLongLongAndOverflow(value, &overflow) if type(value) is int else 0
    return count if count > 0 else _checks.integer(name, value, 1)
