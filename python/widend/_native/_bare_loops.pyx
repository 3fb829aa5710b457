"""The limits that opperf measures: see widend/bare_loops.h."""

from widend._native._cpp cimport Array, index_t, raise_error
from widend._native._handle cimport Handle


cdef extern from "widend/bare_loops.h" namespace "widend" nogil:
    cdef cppclass BareBagsStep:
        Array table, state, ids, offsets, slots, pooled, gradient, rows, starts, users
        double learning_rate, eps

    index_t c_multiply "widend::multiply_in_registers"(index_t rounds) except +raise_error
    void run_bare(const BareBagsStep& step) except +raise_error


def multiply_in_registers(index_t rounds):
    with nogil:
        rounds = c_multiply(rounds)
    return rounds


def pool(Handle pooled not None, Handle slots not None, Handle table not None, Handle ids not None,
         Handle offsets not None, Update update=None):
    cdef BareBagsStep step
    if update is not None:
        step = update.step
    step.pooled, step.slots, step.table = pooled.array, slots.array, table.array
    step.ids, step.offsets = ids.array, offsets.array
    with nogil:
        run_bare(step)


cdef class Update:
    cdef BareBagsStep step

    def __init__(self, Handle rows not None, Handle starts not None, Handle users not None,
                 Handle gradient not None, Handle state, double learning_rate, double eps):
        self.step.rows, self.step.starts, self.step.users = rows.array, starts.array, users.array
        self.step.gradient = gradient.array
        if state is not None:
            self.step.state = state.array
        self.step.learning_rate, self.step.eps = learning_rate, eps
