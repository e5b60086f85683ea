# cython: boundscheck=False, wraparound=False, cdivision=True
"""MPC's work at each step: hands DAQP a well-scaled problem, and checks its answer."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport fabs, isfinite

import numpy as np

cnp.import_array()

LARGEST = 1e150

cdef double largest = LARGEST
cdef double UNBOUNDED = 1e30  # To DAQP.
cdef int AT_UPPER = 1, AT_LOWER = 3, OUT_OF_ITERATIONS = -4
cdef int PATIENCE = 16  # Steps that a shorter stage must suffice for before it is used.


def is_clean(x, Py_ssize_t size):
    """Whether x is a float64 vector of this size, with entries below LARGEST."""
    if not cnp.PyArray_CheckExact(x) or cnp.PyArray_TYPE(x) != cnp.NPY_DOUBLE:
        return False
    if cnp.PyArray_NDIM(x) != 1 or cnp.PyArray_DIM(x, 0) != size or not cnp.PyArray_ISCARRAY_RO(x):
        return False
    for i in range(size):
        if not fabs(data(x)[i]) < largest:
            return False
    return True


cdef inline double* data(array) noexcept:
    return <double*>cnp.PyArray_DATA(array)


cdef class Stage:
    """DAQP on the leading rows and columns of a program."""

    cdef Py_ssize_t rows
    cdef object effects, model, lower, upper, sense

    def __init__(self, program, rows, columns):
        import daqp

        self.rows, self.effects = rows, program.effects[:columns]
        self.lower, self.upper = np.full(rows, -UNBOUNDED), np.full(rows, UNBOUNDED)
        self.sense = np.zeros(rows, np.intc)
        self.model = daqp.Model()
        matrix = self.effects[:, :rows].T.copy()
        self.model.setup(
            np.eye(columns), np.zeros(columns), matrix, self.upper, self.lower, self.sense
        )
        self.model.settings = {
            "primal_tol": 1e-9,
            "sing_tol": 1e-13,
            "iter_limit": 10 + 10**8 // matrix.size,  # A tenth of a second, for Ctrl-C.
        }


cdef class Solver:
    """Solves one Program again and again, from the last answer. It serves one thread at a time."""

    cdef object program, free, lower, upper, u_min, u_max
    cdef list stages
    cdef Py_ssize_t movable, bounded, inputs, level, calls_to_spare
    cdef object duals  # Of the last answer, which came from stages[level].
    cdef object z, moved
    cdef double scale

    def __init__(self, program):
        self.program, self.u_min, self.u_max = program, program.u_min, program.u_max
        self.movable, self.bounded = program.movable, len(program.lower)
        self.inputs = len(program.u_min)
        self.stages = [None] * len(program.stages)
        self.lower, self.upper = np.empty(self.bounded), np.empty(self.bounded)

    def first_input(self):
        cdef cnp.npy_intp size = self.inputs
        u = cnp.PyArray_EMPTY(1, &size, cnp.NPY_DOUBLE, 0)
        cdef double value
        for i in range(size):
            value = data(self.free)[self.bounded + i]
            if self.scale > 0:
                value += self.scale * data(self.moved)[self.bounded + i]
            data(u)[i] = min(max(value, data(self.u_min)[i]), data(self.u_max)[i])
        return u

    def departures(self):
        """The leading entries of z. The rest are 0."""
        return self.scale * self.z if self.scale > 0 else np.empty(0)

    def solve(self, x, offsets, lower, upper):
        """Whether an answer was found. Every argument is a clean array of the program's size."""
        self.free = cnp.PyArray_MatrixProduct(x, self.program.responses)
        cdef double* free = data(self.free)
        cdef double* low = data(self.lower)
        cdef double* high = data(self.upper)
        cdef Py_ssize_t i, violated = 0
        cdef double excess, scale = 0
        for i in range(self.bounded + self.inputs):
            free[i] += data(offsets)[i]
            if not isfinite(free[i]):
                return False
        for i in range(self.bounded):
            low[i], high[i] = data(lower)[i] - free[i], data(upper)[i] - free[i]
            excess = max(low[i], -high[i])
            if excess > 0:
                scale, violated = max(scale, excess), i + 1
        self.scale = scale
        if violated == 0 or violated > self.movable:
            return violated == 0

        # DAQP's tolerances are absolute, so the worst violation is made 1.
        for i in range(self.movable):
            low[i], high[i] = max(low[i] / scale, -UNBOUNDED), min(high[i] / scale, UNBOUNDED)
        return self.climb(violated)

    cdef bint climb(self, Py_ssize_t needed) except -1:
        """Tries ever longer stages, until the answer of one keeps all the bounds."""
        cdef list sizes = self.program.stages
        cdef Py_ssize_t level = self.level
        if self.calls_to_spare >= PATIENCE:
            level -= 1
        while needed:
            while sizes[level][0] < needed:
                level += 1
            if not self.run(level):
                return False
            needed = self.check()
            if 0 < needed <= sizes[level][0]:
                return self.forget(level)

        needed = sizes[level][0]
        while needed and data(self.duals)[needed - 1] == 0:
            needed -= 1
        spare = level > 0 and needed <= sizes[level - 1][0]
        self.calls_to_spare = self.calls_to_spare + 1 if spare else 0
        return True

    cdef bint run(self, Py_ssize_t level) except -1:
        if self.stages[level] is None:
            self.stages[level] = Stage(self.program, *self.program.stages[level])
        cdef Stage stage = self.stages[level]
        cdef Py_ssize_t i
        for i in range(stage.rows):
            data(stage.lower)[i], data(stage.upper)[i] = data(self.lower)[i], data(self.upper)[i]

        sense = None  # DAQP's own working set.
        if level != self.level:
            sense = stage.sense
            sense.fill(0)
            for i in range(0 if self.duals is None else min(stage.rows, len(self.duals))):
                if data(self.duals)[i] != 0:
                    sense[i] = AT_UPPER if data(self.duals)[i] > 0 else AT_LOWER
            self.level, self.calls_to_spare = level, 0
        if stage.model.update(None, None, None, stage.upper, stage.lower, sense) < 0:
            return self.forget(level)

        z, _, status, info = stage.model.solve()
        cdef Py_ssize_t iterations = 0
        while status == OUT_OF_ITERATIONS and iterations < 1000 + 20 * stage.rows:
            iterations += info["iterations"]
            PyErr_CheckSignals()
            z, _, status, info = stage.model.solve()
        if status <= 0:
            return self.forget(level)
        self.z, self.duals = z, np.ascontiguousarray(info["lam"], np.float64)
        self.moved = cnp.PyArray_MatrixProduct(z, stage.effects)
        return True

    cdef Py_ssize_t check(self) except -1:
        """One past the last row that breaks the KKT conditions, or 0.

        DAQP makes z from the duals, so only feasibility and complementarity can fail.
        """
        cdef double* moved = data(self.moved)
        cdef double* low = data(self.lower)
        cdef double* high = data(self.upper)
        cdef double* duals = data(self.duals)
        cdef Py_ssize_t i, rows = len(self.duals)
        cdef double size = 1, gap
        for i in range(len(self.z)):
            size = max(size, fabs(data(self.z)[i]))
        cdef double tolerance = min(1e-8 * size, 1e-4)
        for i in reversed(range(self.movable)):
            gap = max(low[i] - moved[i], moved[i] - high[i])
            if i < rows and duals[i] != 0:
                gap = fabs(moved[i] - (high[i] if duals[i] > 0 else low[i]))
            if not gap <= tolerance:
                return i + 1
        return 0

    cdef bint forget(self, Py_ssize_t level) except -1:
        """After a failure, DAQP's factors are not to be trusted."""
        self.stages[level] = self.duals = None
        self.calls_to_spare = 0
        return False
