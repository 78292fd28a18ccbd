// What the files of the extension share. A function that fails has set an exception.
// pliant/_native.pyi has the arguments of those that Python calls.
#ifndef PLIANT_PYTHON_NATIVE_H
#define PLIANT_PYTHON_NATIVE_H

#include <Python.h>

#include "pliant.h"

// The first member of what a call that releases the GIL gives its callbacks.
typedef struct {
  PyThreadState *thread;
  PyObject *callback;
} released;

// native.c
extern PyObject *error_class;
// Consumes the status, and returns NULL. An exception that a callback has left stands.
PyObject *raise_status(pliant_status *status);
PyObject *to_string(const char *text);
PyObject *to_strings(const char *const *texts, int count);

// tensors.c
bool import_numpy(void);
// 0, with no exception, if the package has no such type.
pliant_type type_named(const char *name);
// Raises "NAME PROBLEM", and returns false.
bool refuse(const pliant_tensor *t, const char *problem);
// `view` is an array or a DLPack capsule, and `gpu` is the engine's.
bool from_view(PyObject *view, int gpu, pliant_tensor *t);
bool from_shape(PyObject *shape, pliant_tensor *t);
// The values are views or shapes, which the dictionary keeps alive. The result has room for `spare`
// more tensors. free() it.
pliant_tensor *read_inputs(PyObject *inputs, const pliant_engine_info *i, int spare);
// A tuple, with None for what is not known.
PyObject *to_shape(const pliant_tensor *t);
// Takes over `owner`, which keeps the data alive.
PyObject *to_array(const pliant_tensor *t, PyObject *owner);

// outputs.c
typedef struct spare_blocks spare_blocks;
spare_blocks *spares_new(int outputs);
void spares_close(spare_blocks *s);
// A spare block or a new one, or NULL. It needs no GIL, and sets no exception.
void *output_memory(spare_blocks *s, int output, size_t size);
// Takes over `*block`.
PyObject *output_owner(spare_blocks *s, int output, void **block);

// engine.c
int to_engine(PyObject *capsule, void *result);
PyObject *load_engine(PyObject *module, PyObject *args);
PyObject *save_engine(PyObject *module, PyObject *args);
PyObject *describe_engine(PyObject *module, PyObject *capsule);
PyObject *get_info(PyObject *module, PyObject *capsule);
PyObject *get_node(PyObject *module, PyObject *args);
PyObject *get_variant_count(PyObject *module, PyObject *capsule);
PyObject *get_output_shapes(PyObject *module, PyObject *args);
PyObject *get_metadata(PyObject *module, PyObject *capsule);
PyObject *get_axis_name(PyObject *module, PyObject *args);

// run.c
bool to_context(PyObject *capsule, pliant_context **context, const pliant_engine_info **info);
// For pliant_run_options: true after Ctrl-C, or if the callback, which may be NULL, says so.
bool should_stop(void *call);
PyObject *new_context(PyObject *module, PyObject *capsule);
PyObject *run_context(PyObject *module, PyObject *args);

// enqueue.c
PyObject *enqueue(PyObject *module, PyObject *args);
PyObject *wait_for_context(PyObject *module, PyObject *capsule);

// operator.c
PyObject *register_operator(PyObject *module, PyObject *args);

#endif
