cdef extern from "frameobject.h":
    ctypedef struct PyFrameObject
    PyFrameObject* PyEval_GetFrame()
    object code_of "(PyObject*)PyFrame_GetCode"(PyFrameObject* frame)
