// What the files of the extension share.
#ifndef PLIANT_PYTHON_NATIVE_H
#define PLIANT_PYTHON_NATIVE_H

#include <Python.h>

#include "pliant.h"

// native.c
// Consumes the status, and returns NULL. An exception that a callback has left stands.
PyObject *raise_status(pliant_status *status);
int to_engine(PyObject *capsule, void *result);
PyObject *to_shape(const pliant_tensor *t);
bool from_shape(PyObject *shape, pliant_tensor *t);
PyObject *to_string(const char *text);
PyObject *to_strings(const char *const *texts, int count);

// metadata.c
PyObject *metadata(PyObject *module, PyObject *capsule);
PyObject *axis_name(PyObject *module, PyObject *args);

// The first member of what a call that releases the GIL gives its callbacks.
typedef struct {
  PyThreadState *thread;
  PyObject *callback;
} released;

// For pliant_run_options: true after Ctrl-C, or if the callback, which may be NULL, says so.
bool should_stop(void *call);

// operator.c
PyObject *register_operator(PyObject *module, PyObject *args);

// enqueue.c
PyObject *enqueue(PyObject *module, PyObject *args);
PyObject *wait_for_context(PyObject *module, PyObject *capsule);

#endif
