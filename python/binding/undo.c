/* An undo object is a capsule, since only a capsule's destructor sees the pending exception. */
#include "python/binding/undo.h"

struct undo {
    PyObject *call;
    const PyFrameObject *frame; /* only compared */
    long instruction;
};

/* No exception may be pending. Returns -1 if the frame does not say. */
static long instruction_of(PyFrameObject *frame)
{
    PyObject *number = frame ? PyObject_GetAttrString((PyObject *)frame, "f_lasti") : NULL;
    long instruction = number ? PyLong_AsLong(number) : -1;

    Py_XDECREF(number);
    PyErr_Clear();
    return instruction;
}

static void destroy(PyObject *capsule)
{
    struct undo *undo = PyCapsule_GetPointer(capsule, NULL);
    PyObject *type;
    PyObject *value;
    PyObject *traceback;

    PyErr_Fetch(&type, &value, &traceback);

    PyFrameObject *frame = type ? PyEval_GetFrame() : NULL;

    if (frame && frame == undo->frame && instruction_of(frame) == undo->instruction) {
        PyObject *result = PyObject_CallNoArgs(undo->call);

        if (!result)
            PyErr_WriteUnraisable(undo->call);
        Py_XDECREF(result);
    }
    Py_DECREF(undo->call);
    free(undo);
    PyErr_Restore(type, value, traceback);
}

PyObject *hp_undo_new(PyObject *undo)
{
    struct undo *made = malloc(sizeof(*made));
    PyFrameObject *frame = PyEval_GetFrame();

    if (!made)
        return PyErr_NoMemory();
    /* The result of an inner call is being passed on to the next caller. */
    if (PyCapsule_CheckExact(undo))
        undo = ((struct undo *)PyCapsule_GetPointer(undo, NULL))->call;
    *made = (struct undo){undo, frame, instruction_of(frame)};

    PyObject *capsule = PyCapsule_New(made, NULL, destroy);

    if (capsule)
        Py_INCREF(undo);
    else
        free(made);
    return capsule;
}
