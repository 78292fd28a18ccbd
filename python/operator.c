// Custom operators that are Python functions. Their tensors travel as bytes, so that nothing which
// the function keeps points into the engine.
#include "native.h"

#include <string.h>

static Py_ssize_t bytes_of(const pliant_tensor *t) {
  int64_t size = (int64_t)pliant_type_size(t->type);
  for (int d = 0; d < t->rank; d++) size *= t->shape[d];
  return (Py_ssize_t)size;
}

static PyObject *to_bytes(const void *data, Py_ssize_t size) {
  return PyBytes_FromStringAndSize(size ? data : "", size);
}

// A list of (type name, shape, bytes).
static PyObject *to_tensors(const pliant_tensor *tensors, int count, bool with_data) {
  PyObject *list = PyList_New(count);
  for (int k = 0; list && k < count; k++) {
    const pliant_tensor *t = &tensors[k];
    PyList_SetItem(list, k,
                   Py_BuildValue("sNN", pliant_type_name(t->type), to_shape(t),
                                 to_bytes(t->data, with_data ? bytes_of(t) : 0)));
  }
  if (PyErr_Occurred()) Py_CLEAR(list);
  return list;
}

// A list of (name, string, bytes of int64, bytes of float32).
static PyObject *to_attributes(const pliant_attribute *attributes, int count) {
  PyObject *list = PyList_New(count);
  for (int k = 0; list && k < count; k++) {
    const pliant_attribute *a = &attributes[k];
    PyList_SetItem(list, k,
                   Py_BuildValue("szNN", a->name, a->string, to_bytes(a->ints, 8L * a->int_count),
                                 to_bytes(a->floats, 4L * a->float_count)));
  }
  if (PyErr_Occurred()) Py_CLEAR(list);
  return list;
}

static bool store(PyObject *results, int k, const pliant_tensor *output) {
  PyObject *item = PyList_GetItem(results, k);
  char *data;
  Py_ssize_t size;
  if (!item || PyBytes_AsStringAndSize(item, &data, &size) || size != bytes_of(output))
    return false;
  if (size) memcpy(output->data, data, (size_t)size);
  return true;
}

// An exception stays set, and so comes out of the run.
static const char *call_function(void *function, const pliant_operator_call *call) {
  PyGILState_STATE state = PyGILState_Ensure();
  PyObject *results =
      PyObject_CallFunction(function, "NNN", to_tensors(call->inputs, call->input_count, true),
                            to_tensors(call->outputs, call->output_count, false),
                            to_attributes(call->attributes, call->attribute_count));
  bool ok = results;
  for (int k = 0; ok && k < call->output_count; k++) ok = store(results, k, &call->outputs[k]);
  Py_XDECREF(results);
  PyGILState_Release(state);
  return ok ? NULL : "its Python function failed";
}

PyObject *register_operator(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *function;
  pliant_operator definition = {.run = call_function};
  if (!PyArg_ParseTuple(args, "sssO", &definition.domain, &definition.name, &definition.shapes,
                        &function))
    return NULL;
  definition.user = function;
  pliant_status *status = pliant_register_operator(&definition);
  if (status) return raise_status(status);
  Py_INCREF(function);
  return Py_NewRef(Py_None);
}
