from widend._native._cpp cimport Array


cdef Array borrow_ids(capsule) except *
cdef object capsule_of(const Array& source, bint versioned, bint is_copy)
