# Clean-up that an interrupt can neither skip nor be swallowed in.
from types import MethodType

cdef extern from "python/binding/undo.h":
    object hp_undo_new(object undo)

cdef extern from *:
    """
    /*
     * On the stable ABI, Cython adds its lines to a traceback by running Python code, and drops the
     * KeyboardInterrupt that this may raise. It adds none if it cannot compile that code.
     */
    #define Py_CompileString(...) NULL
    """

cdef extern from "Python.h":
    int PyObject_GenericSetAttr(object, object, object) except -1


@cython.no_gc
cdef class Finalizer:
    """Makes its calls when it is freed. They must be C functions, or partials of such."""

    cdef tuple calls

    def __init__(self, *calls):
        self.calls = calls

    def __dealloc__(self):
        for call in self.calls or ():
            call()


cdef class Undoing:
    """Calls a function whose result has a callable `_undo`. That runs if an interrupt keeps the
    result from ever reaching the caller."""

    cdef object function

    def __init__(self, function):
        self.function = function

    def __get__(self, instance, owner):
        return self.function if instance is None else MethodType(self, instance)

    def __call__(self, *arguments, **keywords):
        result = self.function(*arguments, **keywords)
        result._undo = hp_undo_new(result._undo)
        return result
