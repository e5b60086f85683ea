# cython: auto_pickle=False
"""The fields of a transition: a Column for each array, and a Group for each dict or tuple of them.

A field finds the address of its part of an argument, for the kernel. The usual types are recognised
in C, and the rest are left to _conversions.py.
"""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport Py_INCREF
from libc.float cimport FLT_MAX
from libc.math cimport fabs
from libc.stdint cimport uintptr_t
from libc.string cimport memcmp, memcpy

import math

import numpy as np

from fastrl.replay import _conversions

cdef extern from "numpy/arrayobject.h":
    # Both take over a reference to the dtype.
    object PyArray_FromArray(cnp.ndarray, cnp.dtype, int)
    object PyArray_NewFromDescr(
        type, cnp.dtype, int, const cnp.npy_intp*, const cnp.npy_intp*, void*, int, void*
    )

cnp.import_array()

cdef cnp.npy_intp LARGE = 1 << 28  # A copy of so many entries may not fit in memory.

cdef type ndarray = np.ndarray, float32 = np.float32


cdef tuple leading_shape(Call* call):
    return tuple([call.dims[axis] for axis in range(call.ndim)])


cdef class Field:
    """An argument of `add`, or a part of one. `keep` keeps alive whatever a call points at."""

    cdef int read(self, value, Call* call, list keep) except -1:
        """Point the call at `value`, or at a converted copy."""
        raise NotImplementedError

    cdef allocate(self, Call* call):
        """Point the call at new arrays, and return them."""
        raise NotImplementedError

    cdef int borrow(self, value, Call* call, list keep) except -1:
        """Point the call at `value` itself, to write into it."""
        raise NotImplementedError

    cdef int read_pair(self, Field twin, obs, next_obs, owner, Call* call, list keep) except -1:
        """`read` for obs, and its `twin`'s for next_obs. Raises if obs has been overwritten.

        One object as both `obs` and `next_obs` is a true step if it has stayed as it was. So it is
        refused only when it comes again, in the same episode, with other contents. `owner` is a
        dict or tuple around this field that is known to be such an object, or None.
        """
        raise NotImplementedError


@cython.final
cdef class Column(Field):
    """One array of a transition, with its `name`, `shape` and `dtype`."""

    def __init__(self, name, shape, dtype, index):
        if len(shape) > MAX_DIMS:
            raise ValueError(f"{name}: must have at most {MAX_DIMS} axes, not {len(shape)}")
        if not -COLUMNS <= index < MAX_COLUMNS:
            raise ValueError(f"{name}: a transition can have at most {MAX_COLUMNS} arrays")
        self.name, self.shape, self.dtype = name, tuple(shape), np.dtype(dtype)
        self.place, self.ndim, self.type_num = COLUMNS + index, len(shape), self.dtype.num
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        for axis, size in enumerate(shape):
            self.dims[axis] = size
        dtype = <object>self.dtype  # The C struct's `type` is a character.
        if dtype.kind in "biuf" and dtype.itemsize <= sizeof(Scalar):
            self.scalar_type = dtype.type

    def __repr__(self):
        return f"Column({self.name!r}, {self.shape}, {self.dtype})"

    cdef int read(self, value, Call* call, list keep) except -1:
        return 0 if self.read_directly(value, call) else self.read_copy(value, call, keep)

    cdef inline bint read_directly(self, value, Call* call) except -1:
        """Point the call at `value`, and return whether the kernel can read it as it is."""
        if type(value) is not ndarray:
            call.data[self.place] = &call.scalars[self.place]
            return call.ndim + self.ndim == 0 and self.read_scalar(value, &call.scalars[self.place])
        call.data[self.place] = cnp.PyArray_DATA(<cnp.ndarray>value)
        return (
            self.has_shape(<cnp.ndarray>value, call)
            and self.has_dtype(<cnp.ndarray>value)
            and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>value)
        )

    cdef int read_copy(self, value, Call* call, list keep) except -1:
        value = self.convert(value, call)
        keep.append(value)
        call.data[self.place] = cnp.PyArray_DATA(<cnp.ndarray?>value)
        return 0

    cdef convert(self, value, Call* call):
        cdef int given
        if (
            type(value) is ndarray
            and cnp.PyArray_SIZE(<cnp.ndarray>value) < LARGE
            and self.has_shape(<cnp.ndarray>value, call)
        ):
            given = cnp.PyArray_TYPE(<cnp.ndarray>value)
            if (
                self.has_dtype(<cnp.ndarray>value)
                or (given == cnp.NPY_FLOAT32 and self.type_num == cnp.NPY_FLOAT64)
                or (given == cnp.NPY_INT32 and self.type_num == cnp.NPY_INT64)
                or (self.type_num == cnp.NPY_FLOAT32 and fits_float32(<cnp.ndarray>value))
            ):
                Py_INCREF(self.dtype)
                return PyArray_FromArray(
                    value, self.dtype, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
                )
        return _conversions.convert(self.name, value, leading_shape(call) + self.shape, self.dtype)

    cdef inline bint has_shape(self, cnp.ndarray values, Call* call) noexcept:
        cdef int axis
        if values.ndim != call.ndim + self.ndim:
            return False
        for axis in range(call.ndim):
            if values.shape[axis] != call.dims[axis]:
                return False
        for axis in range(self.ndim):
            if values.shape[call.ndim + axis] != self.dims[axis]:
                return False
        return True

    cdef inline bint has_dtype(self, cnp.ndarray values) noexcept:
        return values.descr is self.dtype or cnp.PyArray_EquivTypes(values.descr, self.dtype)

    cdef bint read_scalar(self, value, Scalar* scalar) except -1:
        """Store a Python or NumPy number in `scalar`, and return whether it fits the dtype."""
        cdef int overflow = 0
        if self.type_num == cnp.NPY_FLOAT64 and (type(value) is float or type(value) is float32):
            scalar.real = value
        elif self.type_num == cnp.NPY_BOOL and (value is True or value is False):
            scalar.flag = value is True
        elif type(value) is self.scalar_type:
            cnp.PyArray_ScalarAsCtype(value, scalar)
        elif self.type_num == cnp.NPY_FLOAT32 and isinstance(value, float):
            if not fabs(value) <= FLT_MAX:
                return False
            scalar.single = value
        elif type(value) is int:
            scalar.whole = PyLong_AsLongLongAndOverflow(value, &overflow)
            if self.type_num == cnp.NPY_FLOAT64 and -(1LL << 53) < scalar.whole < 1LL << 53:
                scalar.real = <double>scalar.whole
            elif self.type_num == cnp.NPY_BOOL and 0 <= scalar.whole <= 1:
                scalar.flag = <uint8_t>scalar.whole
            elif self.type_num != cnp.NPY_INT64:
                return False
        else:
            return False
        return not overflow

    cdef allocate(self, Call* call):
        cdef int axis
        for axis in range(self.ndim):
            call.dims[call.ndim + axis] = self.dims[axis]
        Py_INCREF(self.dtype)
        values = PyArray_NewFromDescr(
            ndarray, self.dtype, call.ndim + self.ndim, call.dims, NULL, NULL, 0, NULL
        )
        call.data[self.place] = cnp.PyArray_DATA(<cnp.ndarray>values)
        return values

    cdef int borrow(self, value, Call* call, list keep) except -1:
        cdef cnp.ndarray values = (
            value if type(value) is ndarray else _conversions.as_view(self.name, value)
        )
        if not self.has_dtype(values):
            raise TypeError(f"out: {self.name} must be {self.dtype}, not {values.dtype}")
        if not self.has_shape(values, call):
            shape = leading_shape(call) + self.shape
            raise ValueError(f"out: {self.name} must have shape {shape}, not {np.shape(values)}")
        if not cnp.PyArray_ISCARRAY(values):
            raise ValueError(
                f"out: {self.name} is written in place, so must be writable and C-contiguous"
            )
        for other in keep:
            if overlap(values, <cnp.ndarray>other):
                raise ValueError(f"out: {self.name} shares memory with another field")
        keep.append(values)
        call.data[self.place] = values.data
        return 0

    cdef int read_pair(self, Field twin, obs, next_obs, owner, Call* call, list keep) except -1:
        self.read(obs, call, keep)
        (<Column>twin).read(next_obs, call, keep)
        cdef bint is_number = call.data[self.place] == &call.scalars[self.place]
        if owner is None and not is_number:
            if type(obs) is not ndarray:
                obs, next_obs = first_array(obs), first_array(next_obs)
            if address(obs) == address(next_obs):
                owner = obs
        if owner is not None:
            self.refuse_overwritten(owner, call)
        if owner is not self._owner:
            self._owner = owner
        return 0

    cdef int refuse_overwritten(self, owner, Call* call) except -1:
        """Compare the call's first step with the one before it, and remember its last."""
        cdef Py_ssize_t env, size = self.nbytes
        cdef Py_ssize_t envs = call.dims[call.ndim - 1] if call.ndim > call.timed else 1
        cdef Py_ssize_t last = (call.dims[0] - 1) * envs if call.timed else 0
        if last < 0:
            return 0
        if self.last_obs is None:
            self.last_obs, self.last_ended = bytearray(envs * size), bytearray(envs)
        cdef char* last_obs = self.last_obs
        cdef char* last_ended = self.last_ended
        cdef const char* now = <char*>call.data[self.place]

        if self._owner is not None and address(self._owner) == address(owner):
            for env in range(envs):
                if not last_ended[env] and memcmp(last_obs + env * size, now + env * size, size):
                    raise ValueError(
                        f"{self.name}: shares its memory with next_obs and has changed since the "
                        "last step, so the environment has overwritten it: copy each observation "
                        "before the next step"
                    )
        memcpy(last_obs, now + last * size, envs * size)
        for env in range(envs):
            last_ended[env] = (<char*>call.data[TERMINATED])[last + env]
            last_ended[env] |= (<char*>call.data[TRUNCATED])[last + env]
        return 0


@cython.final
cdef class Group(Field):
    """A dict of fields, or with `keys` of None a tuple of them."""

    def __init__(self, name, keys, children):
        self.name, self.children = name, tuple(children)
        self.keys = None if keys is None else tuple(keys)

    cdef list split(self, value, bint timed):
        if self.keys is not None and type(value) is dict and len(value) == len(self.children):
            try:
                return [(<dict>value)[key] for key in <tuple>self.keys]
            except KeyError:
                pass
        return _conversions.split(self.name, self.keys, len(self.children), value, timed)

    cdef int read(self, value, Call* call, list keep) except -1:
        cdef list parts = self.split(value, call.timed)
        keep.append(parts)
        for i in range(len(self.children)):
            (<Field>self.children[i]).read(parts[i], call, keep)
        return 0

    cdef allocate(self, Call* call):
        parts = [(<Field>child).allocate(call) for child in self.children]
        return tuple(parts) if self.keys is None else dict(zip(self.keys, parts))

    cdef int borrow(self, value, Call* call, list keep) except -1:
        for child, part in zip(self.children, self.split(value, False)):
            (<Field>child).borrow(part, call, keep)
        return 0

    cdef int read_pair(self, Field twin, obs, next_obs, owner, Call* call, list keep) except -1:
        if owner is None and obs is next_obs:
            owner = obs
        cdef list parts = self.split(obs, call.timed)
        cdef list next_parts = (<Group>twin).split(next_obs, call.timed)
        keep.append(parts)
        keep.append(next_parts)
        for i in range(len(self.children)):
            (<Field>self.children[i]).read_pair(
                <Field>(<Group>twin).children[i], parts[i], next_parts[i], owner, call, keep
            )
        return 0


cdef first_array(value):
    """A list of arrays is often made anew around the same ones, so its first stands for it."""
    while isinstance(value, (list, tuple)) and value and getattr(value[0], "ndim", 0):
        value = value[0]
    return value


cdef inline uintptr_t address(value) except? 0:
    """The same for two views or tensors that start at the same memory, and for one object."""
    if cnp.PyArray_Check(value):
        return <uintptr_t>cnp.PyArray_DATA(<cnp.ndarray>value)
    return value.data_ptr() if hasattr(value, "data_ptr") else <uintptr_t><void*>value


cdef bint fits_float32(cnp.ndarray values) noexcept:
    """Whether `values` is a clean float64 array that float32 would only round."""
    if cnp.PyArray_TYPE(values) != cnp.NPY_FLOAT64 or not cnp.PyArray_ISCARRAY_RO(values):
        return False
    cdef const double* data = <double*>values.data
    cdef cnp.npy_intp i
    for i in range(cnp.PyArray_SIZE(values)):
        if not fabs(data[i]) <= FLT_MAX:
            return False
    return True


cdef inline bint overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    return max(a.data, b.data) < min(a.data + cnp.PyArray_NBYTES(a), b.data + cnp.PyArray_NBYTES(b))
