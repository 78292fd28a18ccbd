// Runs on the caller's stream and on bare addresses, as TensorRT's interface does.
#include "native.h"

#include <stdlib.h>

typedef struct {
  released gil;
  pliant_context *context;
  const pliant_engine_info *info;
  pliant_tensor *tensors; // the inputs, then the outputs
  PyObject *allocate;
} call;

// Called with no GIL. An output that has no address gets one from `allocate(number, shape)`.
static void *address_of(void *user, int output, size_t size) {
  call *c = user;
  void *address = c->tensors[c->info->input_count + output].data;
  if (address) return address;
  pliant_tensor wanted = pliant_context_pending_output(c->context, output);
  PyEval_RestoreThread(c->gil.thread);
  PyObject *result = PyObject_CallFunction(c->allocate, "iN", output, to_shape(&wanted));
  address = result ? PyLong_AsVoidPtr(result) : NULL;
  Py_XDECREF(result);
  bool failed = PyErr_Occurred();
  c->gil.thread = PyEval_SaveThread();
  // An empty tensor may have no address, but NULL fails the run.
  return failed ? NULL : address || size ? address : user;
}

static bool read_tensors(call *c, PyObject *shapes, PyObject *addresses) {
  for (int k = 0; k < c->info->input_count + c->info->output_count; k++) {
    pliant_tensor *t = &c->tensors[k];
    if (k < c->info->input_count) {
      *t = c->info->inputs[k];
      t->on_gpu = c->info->gpu >= 0;
      PyObject *shape = PyList_GetItem(shapes, k);
      if (!shape || !from_shape(shape, t)) return false;
    }
    PyObject *address = PyList_GetItem(addresses, k);
    t->data = address ? PyLong_AsVoidPtr(address) : NULL;
    if (PyErr_Occurred()) return false;
  }
  return true;
}

static PyObject *run_on(call *c, void *stream) {
  pliant_run_options options = {.outputs_on_gpu = c->info->gpu >= 0,
                                .allocate = address_of,
                                .user = c,
                                .on_stream = true,
                                .stream = stream,
                                .should_stop = should_stop};
  const pliant_tensor *outputs;
  c->gil.thread = PyEval_SaveThread();
  pliant_status *status =
      pliant_run(c->context, c->tensors, c->info->input_count, &options, &outputs);
  PyEval_RestoreThread(c->gil.thread);
  if (!PyErr_Occurred()) return status ? raise_status(status) : Py_NewRef(Py_None);
  pliant_status_free(status);
  return NULL;
}

PyObject *enqueue(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *capsule, *shapes, *addresses, *handle, *cancelled = Py_None;
  call c = {0};
  if (!PyArg_ParseTuple(args, "OO!O!OO|O", &capsule, &PyList_Type, &shapes, &PyList_Type,
                        &addresses, &c.allocate, &handle, &cancelled))
    return NULL;
  c.gil.callback = cancelled == Py_None ? NULL : cancelled;
  void *stream = PyLong_AsVoidPtr(handle);
  if (PyErr_Occurred() || !to_context(capsule, &c.context, &c.info)) return NULL;
  c.tensors = calloc((size_t)c.info->input_count + (size_t)c.info->output_count, sizeof *c.tensors);
  if (!c.tensors) return PyErr_NoMemory();
  PyObject *result = read_tensors(&c, shapes, addresses) ? run_on(&c, stream) : NULL;
  free(c.tensors);
  return result;
}

PyObject *wait_for_context(PyObject *Py_UNUSED(module), PyObject *capsule) {
  pliant_context *context;
  const pliant_engine_info *info;
  if (!to_context(capsule, &context, &info)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  pliant_status *status = pliant_context_wait(context);
  PyEval_RestoreThread(thread);
  return status ? raise_status(status) : Py_NewRef(Py_None);
}
