/*
 * Python runs a signal handler right after a call returns, and before the caller has stored the
 * result. If the handler raises, the result is dropped, and with it an event or the only way to
 * close a region. A result that carries an undo object notices that.
 */
#ifndef PYTHON_UNDO_H
#define PYTHON_UNDO_H

#include <Python.h>

/*
 * Returns an object that calls `undo` if it is freed by an exception which the calling frame raises
 * at the instruction that it is at now. Returns NULL with an exception set. Needs the GIL.
 */
PyObject *hp_undo_new(PyObject *undo);

#endif
