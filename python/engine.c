// Loading and saving engines, and questions about them.
#include "native.h"

#include <stdlib.h>

static void free_engine(PyObject *capsule) {
  pliant_engine_free(PyCapsule_GetPointer(capsule, "engine"));
}

int to_engine(PyObject *capsule, void *result) {
  return (*(void **)result = PyCapsule_GetPointer(capsule, "engine")) != NULL;
}

// A tuple's strings, and then NULL. free() the result.
static const char **read_names(PyObject *tuple) {
  Py_ssize_t count = PyTuple_Size(tuple);
  const char **names = (const char **)calloc((size_t)count + 1, sizeof *names);
  if (!names) PyErr_NoMemory();
  for (Py_ssize_t k = 0; names && k < count; k++) {
    if (PyArg_Parse(PyTuple_GetItem(tuple, k), "s", &names[k])) continue;
    free((void *)names);
    return NULL;
  }
  return names;
}

// A dictionary of type names by the names of tensors. free() the result.
static pliant_tensor *read_types(PyObject *types) {
  pliant_tensor *tensors = calloc((size_t)PyDict_Size(types) + 1, sizeof *tensors), *t = tensors;
  if (!tensors) return (pliant_tensor *)PyErr_NoMemory();
  PyObject *name, *value;
  for (Py_ssize_t at = 0; PyDict_Next(types, &at, &name, &value); t++) {
    const char *type;
    bool parsed = PyArg_Parse(name, "s", &t->name) && PyArg_Parse(value, "s", &type);
    if (parsed) t->type = type_named(type);
    if (t->type) continue;
    if (parsed) PyErr_Format(error_class, "%s can't be given the type %s", t->name, type);
    free(tensors);
    return NULL;
  }
  return tensors;
}

static bool report_progress(void *user, const char *step, int done, int total) {
  released *r = user;
  PyEval_RestoreThread(r->thread);
  PyObject *answer =
      PyErr_CheckSignals() ? NULL : PyObject_CallFunction(r->callback, "sii", step, done, total);
  Py_XDECREF(answer);
  r->thread = PyEval_SaveThread();
  return answer;
}

static PyObject *load_with(const char *path, PyObject *data, PyObject *progress,
                           pliant_options options) {
  const char *contents = PyBytes_AsString(data);
  size_t size = (size_t)PyBytes_Size(data);
  pliant_engine *engine;
  released r = {PyEval_SaveThread(), progress};
  options.progress = report_progress;
  options.user = &r;
  pliant_status *status = *path ? pliant_engine_load(path, &options, &engine)
                                : pliant_engine_load_bytes(contents, size, &options, &engine);
  PyEval_RestoreThread(r.thread);
  return status ? raise_status(status) : PyCapsule_New(engine, "engine", free_engine);
}

PyObject *load_engine(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *path;
  PyObject *data, *steady, *types, *outputs, *progress;
  unsigned long long memory_limit;
  pliant_options o = {0};
  if (!PyArg_ParseTuple(args, "ySzziO!O!O!zKO", &path, &data, &o.device, &o.precision, &o.threads,
                        &PyTuple_Type, &steady, &PyDict_Type, &types, &PyTuple_Type, &outputs,
                        &o.note, &memory_limit, &progress))
    return NULL;
  o.memory_limit = memory_limit;
  o.steady_inputs = read_names(steady);
  o.outputs = o.steady_inputs ? read_names(outputs) : NULL;
  o.types = o.outputs ? read_types(types) : NULL;
  o.type_count = (int)PyDict_Size(types);
  PyObject *result = o.types ? load_with(path, data, progress, o) : NULL;
  free((void *)o.steady_inputs);
  free((void *)o.outputs);
  free((void *)o.types);
  return result;
}

PyObject *save_engine(PyObject *Py_UNUSED(module), PyObject *args) {
  pliant_engine *engine;
  const char *path;
  if (!PyArg_ParseTuple(args, "O&y", to_engine, &engine, &path)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  pliant_status *status = pliant_engine_save(engine, path);
  PyEval_RestoreThread(thread);
  return status ? raise_status(status) : Py_NewRef(Py_None);
}

// A list of (name, type name, shape).
static PyObject *describe_tensors(const pliant_tensor *tensors, int count) {
  PyObject *list = PyList_New(count);
  for (int k = 0; list && k < count; k++) {
    const pliant_tensor *t = &tensors[k];
    PyList_SetItem(
        list, k, Py_BuildValue("NsN", to_string(t->name), pliant_type_name(t->type), to_shape(t)));
  }
  if (PyErr_Occurred()) Py_CLEAR(list);
  return list;
}

PyObject *get_info(PyObject *Py_UNUSED(module), PyObject *capsule) {
  pliant_engine *engine;
  if (!to_engine(capsule, &engine)) return NULL;
  const pliant_engine_info *i = pliant_engine_get_info(engine);
  return Py_BuildValue("szsNNN", i->device, i->fallback, i->precision, to_string(i->note),
                       describe_tensors(i->inputs, i->input_count),
                       describe_tensors(i->outputs, i->output_count));
}

PyObject *get_node(PyObject *Py_UNUSED(module), PyObject *args) {
  pliant_engine *engine;
  int index;
  pliant_node n;
  if (!PyArg_ParseTuple(args, "O&i", to_engine, &engine, &index)) return NULL;
  if (!pliant_engine_get_node(engine, index, &n)) return Py_NewRef(Py_None);
  return Py_BuildValue("NNNN", to_string(n.name), to_string(n.op),
                       to_strings(n.inputs, n.input_count), to_strings(n.outputs, n.output_count));
}

PyObject *get_variant_count(PyObject *Py_UNUSED(module), PyObject *capsule) {
  pliant_engine *engine;
  return to_engine(capsule, &engine) ? PyLong_FromLong(pliant_engine_variant_count(engine)) : NULL;
}

PyObject *describe_engine(PyObject *Py_UNUSED(module), PyObject *capsule) {
  pliant_engine *engine;
  char *report;
  if (!to_engine(capsule, &engine)) return NULL;
  pliant_status *status = pliant_engine_describe(engine, &report);
  if (status) return raise_status(status);
  PyObject *result = to_string(report);
  free(report);
  return result;
}

PyObject *get_output_shapes(PyObject *Py_UNUSED(module), PyObject *args) {
  pliant_engine *engine;
  PyObject *shapes;
  if (!PyArg_ParseTuple(args, "O&O!", to_engine, &engine, &PyDict_Type, &shapes)) return NULL;
  const pliant_engine_info *i = pliant_engine_get_info(engine);
  int count = (int)PyDict_Size(shapes);
  pliant_tensor *tensors = read_inputs(shapes, i, i->output_count);
  if (!tensors) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  pliant_status *status = pliant_engine_output_shapes(engine, tensors, count, tensors + count);
  PyEval_RestoreThread(thread);
  PyObject *result =
      status ? raise_status(status) : describe_tensors(tensors + count, i->output_count);
  free(tensors);
  return result;
}

PyObject *get_metadata(PyObject *Py_UNUSED(module), PyObject *capsule) {
  pliant_engine *engine;
  if (!to_engine(capsule, &engine)) return NULL;
  pliant_metadata m = pliant_engine_get_metadata(engine);
  const char *texts[] = {m.producer, m.graph_name, m.domain, m.description};
  return Py_BuildValue("NLNN", to_strings(texts, 4), (long long)m.version,
                       to_strings(m.keys, m.count), to_strings(m.values, m.count));
}

PyObject *get_axis_name(PyObject *Py_UNUSED(module), PyObject *args) {
  pliant_engine *engine;
  int tensor, axis;
  if (!PyArg_ParseTuple(args, "O&ii", to_engine, &engine, &tensor, &axis)) return NULL;
  return to_string(pliant_engine_get_axis_name(engine, tensor, axis));
}
