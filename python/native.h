// What the files of the extension share.
#ifndef PLIANT_PYTHON_NATIVE_H
#define PLIANT_PYTHON_NATIVE_H

#include <Python.h>

#include "pliant.h"

// native.c
// Consumes the status, and returns NULL.
PyObject *raise_status(pliant_status *status);
int to_engine(PyObject *capsule, void *result);
PyObject *to_shape(const pliant_tensor *t);
bool from_shape(PyObject *shape, pliant_tensor *t);

// operator.c
PyObject *register_operator(PyObject *module, PyObject *args);

// enqueue.c
PyObject *enqueue(PyObject *module, PyObject *args);
PyObject *wait_for_context(PyObject *module, PyObject *capsule);

#endif
