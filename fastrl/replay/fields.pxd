cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t

# Where a call keeps the address of each array. The buffer's own columns come last.
cdef enum:
    REWARD, TERMINATED, TRUNCATED, DISCOUNT, IDS, WEIGHTS, MASK, COLUMNS
    MAX_COLUMNS = 512
    MAX_DIMS = 32

cdef union Scalar:
    double real
    float single
    int64_t whole
    uint8_t flag

# The arrays of one call. It lives on the stack, as another thread may start a call meanwhile.
cdef struct Call:
    bint timed  # whether the first axis is time
    int ndim  # of the axes that every array starts with
    cnp.npy_intp dims[3 + MAX_DIMS]
    void* data[COLUMNS + MAX_COLUMNS]
    Scalar scalars[COLUMNS + MAX_COLUMNS]

cdef class Field:
    cdef readonly str name
    cdef int read(self, value, Call* call, list keep) except -1
    cdef allocate(self, Call* call)
    cdef int borrow(self, value, Call* call, list keep) except -1
    cdef int read_pair(self, Field twin, obs, next_obs, owner, Call* call, list keep) except -1

@cython.final
cdef class Column(Field):
    cdef readonly tuple shape
    cdef readonly cnp.dtype dtype
    cdef readonly object nbytes
    cdef int place, ndim, type_num
    cdef cnp.npy_intp dims[MAX_DIMS]
    cdef object scalar_type
    # The object that the last step passed as both obs and next_obs, or None. The reference keeps
    # its address from being reused. `last_obs` and `last_ended` are that step's, by environment.
    cdef public object _owner
    cdef bytearray last_obs, last_ended
    cdef int refuse_overwritten(self, owner, Call* call) except -1
    cdef inline bint read_directly(self, value, Call* call) except -1
    cdef int read_copy(self, value, Call* call, list keep) except -1
    cdef inline bint has_shape(self, cnp.ndarray values, Call* call) noexcept
    cdef inline bint has_dtype(self, cnp.ndarray values) noexcept
    cdef bint read_scalar(self, value, Scalar* scalar) except -1
    cdef convert(self, value, Call* call)

@cython.final
cdef class Group(Field):
    cdef readonly object keys
    cdef readonly tuple children
    cdef list split(self, value, bint timed)
