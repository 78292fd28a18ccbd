// Contexts, and runs that wait for their result.
#include "native.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct {
  pliant_context *context;
  spare_blocks *spares;
} held_context;

static void free_held(held_context *held) {
  pliant_context_free(held->context);
  if (held->spares) spares_close(held->spares);
  free(held);
}

static void free_context(PyObject *capsule) {
  free_held(PyCapsule_GetPointer(capsule, "context"));
  Py_XDECREF(PyCapsule_GetContext(capsule));
}

PyObject *new_context(PyObject *Py_UNUSED(module), PyObject *capsule) {
  pliant_engine *engine;
  if (!to_engine(capsule, &engine)) return NULL;
  held_context *held = calloc(1, sizeof *held);
  if (!held) return PyErr_NoMemory();
  pliant_status *status = pliant_context_create(engine, &held->context);
  if (status)
    raise_status(status);
  else
    held->spares = spares_new(pliant_engine_get_info(engine)->output_count);
  PyObject *result = held->spares ? PyCapsule_New(held, "context", free_context) : NULL;
  if (result)
    PyCapsule_SetContext(result, Py_NewRef(capsule));
  else
    free_held(held);
  return result;
}

bool to_context(PyObject *capsule, pliant_context **context, const pliant_engine_info **info) {
  pliant_engine *engine;
  const held_context *held = PyCapsule_GetPointer(capsule, "context");
  if (!held || !to_engine(PyCapsule_GetContext(capsule), &engine)) return false;
  *context = held->context;
  *info = pliant_engine_get_info(engine);
  return true;
}

bool should_stop(void *call) {
  released *r = call;
  // Only the main thread handles signals.
  if (!r->callback && syscall(SYS_gettid) != getpid()) return false;
  PyEval_RestoreThread(r->thread);
  PyObject *answer = PyErr_CheckSignals() || !r->callback ? NULL : PyObject_CallNoArgs(r->callback);
  bool stop = PyErr_Occurred() || (answer && PyObject_IsTrue(answer));
  Py_XDECREF(answer);
  r->thread = PyEval_SaveThread();
  return stop;
}

// One call of `run`.
typedef struct {
  released gil;
  pliant_context *context;
  const pliant_engine_info *info;
  pliant_tensor *tensors; // the inputs, then room for the outputs
  int input_count;
  pliant_run_options options;
  spare_blocks *spares;
  // For outputs in the caller's memory:
  PyObject *allocate, *expose;
  PyObject *results, *views; // lists of what those two returned for each output
} call;

// Returns NULL with an exception set if it fails.
static const pliant_tensor *run_without_gil(call *c) {
  const pliant_tensor *outputs;
  c->gil.thread = PyEval_SaveThread();
  pliant_status *status = pliant_run(c->context, c->tensors, c->input_count, &c->options, &outputs);
  PyEval_RestoreThread(c->gil.thread);
  if (status) raise_status(status);
  return status ? NULL : outputs;
}

// Called with no GIL. The memory later becomes an array's own.
static void *allocate_output(void *user, int output, size_t size) {
  const call *c = user;
  pliant_tensor *held = c->tensors + c->input_count + output;
  free(held->data);
  return held->data = output_memory(c->spares, output, size);
}

static PyObject *run_into_arrays(call *c) {
  pliant_tensor *held = c->tensors + c->input_count;
  c->options.allocate = allocate_output;
  const pliant_tensor *outputs = run_without_gil(c);
  PyObject *result = outputs ? PyList_New(c->info->output_count) : NULL;
  for (int k = 0; k < c->info->output_count; k++) {
    PyObject *owner = result ? output_owner(c->spares, k, &held[k].data) : NULL;
    PyObject *array = owner ? to_array(&outputs[k], owner) : NULL;
    if (!array || PyList_SetItem(result, k, array)) Py_CLEAR(result);
    free(held[k].data);
  }
  return result;
}

static bool fits(const pliant_tensor *given, const pliant_tensor *wanted) {
  if (given->on_gpu != wanted->on_gpu)
    return refuse(given, wanted->on_gpu ? "is on the host, but must be on the engine's GPU"
                                        : "is on a GPU, but the engine runs on the CPU");
  if (given->type != wanted->type) {
    PyErr_Format(error_class, "%s is %s, but must be %s", given->name,
                 pliant_type_name(given->type), pliant_type_name(wanted->type));
    return false;
  }
  if (given->rank > PLIANT_MAX_RANK) return refuse(given, "has too many axes");
  if (given->rank == wanted->rank &&
      !memcmp(given->shape, wanted->shape, (size_t)given->rank * sizeof *given->shape))
    return true;
  PyObject *is = to_shape(given), *must_be = is ? to_shape(wanted) : NULL;
  if (must_be)
    PyErr_Format(error_class, "%s has the shape %S, but must have %S", given->name, is, must_be);
  Py_XDECREF(is);
  Py_XDECREF(must_be);
  return false;
}

// Calls `allocate` for one output, keeps what it returns, and checks that.
static bool ask_caller(call *c, int output, pliant_tensor *given) {
  pliant_tensor wanted = pliant_context_pending_output(c->context, output);
  PyObject *result = PyObject_CallFunction(c->allocate, "NNs", to_string(wanted.name),
                                           to_shape(&wanted), pliant_type_name(wanted.type));
  if (!result || PyList_SetItem(c->results, output, result)) return false;
  PyObject *view = PyObject_CallFunction(c->expose, "NO", to_string(given->name), result);
  if (!view || PyList_SetItem(c->views, output, view)) return false;
  return from_view(view, c->info->gpu, given) && fits(given, &wanted);
}

// Called with no GIL.
static void *allocate_from_caller(void *user, int output, size_t size) {
  call *c = user;
  char name[256];
  snprintf(name, sizeof name, "allocate's result for %s", c->info->outputs[output].name);
  pliant_tensor given = {name};
  PyEval_RestoreThread(c->gil.thread);
  bool ok = ask_caller(c, output, &given) && (given.data || !size || refuse(&given, "has no data"));
  c->gil.thread = PyEval_SaveThread();
  if (!ok) return NULL;
  return size ? given.data : user; // an empty tensor may have no address, but NULL fails the run
}

static PyObject *run_into_given(call *c) {
  c->options.outputs_on_gpu = c->info->gpu >= 0;
  c->options.allocate = allocate_from_caller;
  c->results = PyList_New(c->info->output_count);
  c->views = c->results ? PyList_New(c->info->output_count) : NULL;
  if (!c->views || !run_without_gil(c)) Py_CLEAR(c->results);
  Py_XDECREF(c->views);
  return c->results;
}

PyObject *run_context(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *capsule, *inputs, *cancelled;
  double timeout;
  int seeded;
  unsigned long long seed, steady_key;
  call c = {0};
  if (!PyArg_ParseTuple(args, "OO!pKKOOdO", &capsule, &PyDict_Type, &inputs, &seeded, &seed,
                        &steady_key, &c.allocate, &c.expose, &timeout, &cancelled))
    return NULL;
  if (!to_context(capsule, &c.context, &c.info)) return NULL;
  c.input_count = (int)PyDict_Size(inputs);
  c.options =
      (pliant_run_options){seeded, seed, .user = &c, .steady_key = steady_key, .timeout = timeout};
  c.gil.callback = cancelled == Py_None ? NULL : cancelled;
  c.options.should_stop = should_stop;
  c.tensors = read_inputs(inputs, c.info, c.info->output_count);
  if (!c.tensors) return NULL;
  c.spares = ((const held_context *)PyCapsule_GetPointer(capsule, "context"))->spares;
  PyObject *result = c.allocate == Py_None ? run_into_arrays(&c) : run_into_given(&c);
  free(c.tensors);
  return result;
}
