// The extension behind the Python package: pliant.h, with NumPy arrays and DLPack tensors.
#include "native.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static PyObject *error_class, *shape_error_class, *out_of_memory_class, *stopped_class;

// The layout of DLPack's DLTensor, with which a DLManagedTensor starts.
typedef struct {
  char *data;
  int32_t device_type, device_id, rank;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
} dlpack_tensor;

enum { DLPACK_CUDA = 2 };

// NumPy has no bfloat16, so that travels as two opaque bytes, as it does in ml_dtypes.
static const struct {
  pliant_type type;
  int numpy, dlpack_code;
  char kind;
} TYPES[] = {
    {PLIANT_FLOAT32, NPY_FLOAT32, 2, 'f'}, {PLIANT_INT64, NPY_INT64, 0, 'i'},
    {PLIANT_FLOAT16, NPY_FLOAT16, 2, 'f'}, {PLIANT_FLOAT64, NPY_FLOAT64, 2, 'f'},
    {PLIANT_INT32, NPY_INT32, 0, 'i'},     {PLIANT_INT16, NPY_INT16, 0, 'i'},
    {PLIANT_INT8, NPY_INT8, 0, 'i'},       {PLIANT_UINT8, NPY_UINT8, 1, 'u'},
    {PLIANT_UINT16, NPY_UINT16, 1, 'u'},   {PLIANT_UINT32, NPY_UINT32, 1, 'u'},
    {PLIANT_UINT64, NPY_UINT64, 1, 'u'},   {PLIANT_BOOL, NPY_BOOL, 6, 'b'},
    {PLIANT_BFLOAT16, NPY_UINT16, 4, 'V'},
};

enum { TYPE_COUNT = sizeof TYPES / sizeof *TYPES };

// Names in a model need not be valid UTF-8.
PyObject *to_string(const char *text) {
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *raise_status(pliant_status *status) {
  PyObject *message = PyErr_Occurred() ? NULL : to_string(pliant_status_message(status));
  pliant_code code = pliant_status_code(status);
  if (message)
    PyErr_SetObject(code == PLIANT_ERROR_SHAPE     ? shape_error_class
                    : code == PLIANT_ERROR_MEMORY  ? out_of_memory_class
                    : code == PLIANT_ERROR_STOPPED ? stopped_class
                                                   : error_class,
                    message);
  Py_XDECREF(message);
  pliant_status_free(status);
  return NULL;
}

static void free_engine(PyObject *capsule) {
  pliant_engine_free(PyCapsule_GetPointer(capsule, "engine"));
}

static void free_context(PyObject *capsule) {
  pliant_context_free(PyCapsule_GetPointer(capsule, "context"));
  Py_XDECREF(PyCapsule_GetContext(capsule));
}

static void free_data(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, NULL)); }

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
    for (int k = 0; parsed && k < TYPE_COUNT; k++)
      if (!strcmp(type, pliant_type_name(TYPES[k].type))) t->type = TYPES[k].type;
    if (t->type) continue;
    if (parsed) PyErr_Format(error_class, "%s can't be given the type %s", t->name, type);
    free(tensors);
    return NULL;
  }
  return tensors;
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

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *args) {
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

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *args) {
  pliant_engine *engine;
  const char *path;
  if (!PyArg_ParseTuple(args, "O&y", to_engine, &engine, &path)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  pliant_status *status = pliant_engine_save(engine, path);
  PyEval_RestoreThread(thread);
  return status ? raise_status(status) : Py_NewRef(Py_None);
}

// A tuple, with None for what is not known.
PyObject *to_shape(const pliant_tensor *t) {
  PyObject *shape = t->rank < 0 ? Py_NewRef(Py_None) : PyTuple_New(t->rank);
  for (int d = 0; shape && d < t->rank; d++)
    PyTuple_SetItem(shape, d,
                    t->shape[d] < 0 ? Py_NewRef(Py_None) : PyLong_FromLongLong(t->shape[d]));
  return shape;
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

static PyObject *info(PyObject *Py_UNUSED(module), PyObject *capsule) {
  pliant_engine *engine;
  if (!to_engine(capsule, &engine)) return NULL;
  const pliant_engine_info *i = pliant_engine_get_info(engine);
  return Py_BuildValue("szsNNN", i->device, i->fallback, i->precision, to_string(i->note),
                       describe_tensors(i->inputs, i->input_count),
                       describe_tensors(i->outputs, i->output_count));
}

PyObject *to_strings(const char *const *texts, int count) {
  PyObject *list = PyList_New(count);
  for (int k = 0; list && k < count; k++) PyList_SetItem(list, k, to_string(texts[k]));
  if (PyErr_Occurred()) Py_CLEAR(list);
  return list;
}

static PyObject *node(PyObject *Py_UNUSED(module), PyObject *args) {
  pliant_engine *engine;
  int index;
  pliant_node n;
  if (!PyArg_ParseTuple(args, "O&i", to_engine, &engine, &index)) return NULL;
  if (!pliant_engine_get_node(engine, index, &n)) return Py_NewRef(Py_None);
  return Py_BuildValue("NNNN", to_string(n.name), to_string(n.op),
                       to_strings(n.inputs, n.input_count), to_strings(n.outputs, n.output_count));
}

static PyObject *variant_count(PyObject *Py_UNUSED(module), PyObject *capsule) {
  pliant_engine *engine;
  return to_engine(capsule, &engine) ? PyLong_FromLong(pliant_engine_variant_count(engine)) : NULL;
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *capsule) {
  pliant_engine *engine;
  char *report;
  if (!to_engine(capsule, &engine)) return NULL;
  pliant_status *status = pliant_engine_describe(engine, &report);
  if (status) return raise_status(status);
  PyObject *result = to_string(report);
  free(report);
  return result;
}

static PyObject *new_context(PyObject *Py_UNUSED(module), PyObject *capsule) {
  pliant_engine *engine;
  pliant_context *context;
  if (!to_engine(capsule, &engine)) return NULL;
  pliant_status *status = pliant_context_create(engine, &context);
  if (status) return raise_status(status);
  PyObject *result = PyCapsule_New(context, "context", free_context);
  if (result) PyCapsule_SetContext(result, Py_NewRef(capsule));
  return result;
}

static bool refuse(const pliant_tensor *t, const char *problem) {
  PyErr_Format(error_class, "%s %s", t->name, problem);
  return false;
}

static bool set_shape(pliant_tensor *t, int rank, const void *shape) {
  t->rank = rank; // the library refuses one that is too high
  if (rank > 0 && rank <= PLIANT_MAX_RANK) memcpy(t->shape, shape, (size_t)rank * sizeof *t->shape);
  return true;
}

// The package has made the array contiguous and native.
static bool from_array(PyArrayObject *array, pliant_tensor *t) {
  const PyArray_Descr *descr = PyArray_DESCR(array);
  for (int k = 0; k < TYPE_COUNT && !t->type; k++)
    if (descr->kind == TYPES[k].kind &&
        (size_t)PyArray_ITEMSIZE(array) == pliant_type_size(TYPES[k].type))
      t->type = TYPES[k].type;
  if (!t->type) {
    PyErr_Format(error_class, "%s has the type %S, which pliant does not support", t->name, descr);
    return false;
  }
  t->data = PyArray_DATA(array);
  return set_shape(t, PyArray_NDIM(array), PyArray_DIMS(array));
}

static bool from_dlpack(const dlpack_tensor *dl, int gpu, pliant_tensor *t) {
  if (!dl) return false;
  for (int k = 0; k < TYPE_COUNT && !t->type; k++)
    if (dl->type_code == TYPES[k].dlpack_code &&
        dl->type_bits == 8 * pliant_type_size(TYPES[k].type))
      t->type = TYPES[k].type;
  if (!t->type || dl->type_lanes != 1) return refuse(t, "has a type that pliant does not support");
  t->on_gpu = dl->device_type == DLPACK_CUDA;
  if (t->on_gpu && gpu >= 0 && dl->device_id != gpu)
    return refuse(t, "is on another GPU than the engine");
  int64_t stride = 1;
  bool contiguous = true;
  for (int d = dl->rank - 1; dl->strides && d >= 0; stride *= dl->shape[d--])
    contiguous &= dl->shape[d] == 1 || dl->strides[d] == stride;
  if (!contiguous && stride) return refuse(t, "is not contiguous, and must be");
  t->data = dl->data ? dl->data + dl->byte_offset : NULL;
  return set_shape(t, dl->rank, dl->shape);
}

static bool from_view(PyObject *view, int gpu, pliant_tensor *t) {
  return PyArray_Check(view) ? from_array((PyArrayObject *)view, t)
                             : from_dlpack(PyCapsule_GetPointer(view, "dltensor"), gpu, t);
}

bool from_shape(PyObject *shape, pliant_tensor *t) {
  t->rank = (int)PyTuple_Size(shape);
  for (int d = 0; d < t->rank && d < PLIANT_MAX_RANK; d++)
    t->shape[d] = PyLong_AsLongLong(PyTuple_GetItem(shape, d));
  return !PyErr_Occurred();
}

// The values are arrays, DLPack capsules or shapes. The dictionary keeps them alive. free() the
// result.
static pliant_tensor *read_inputs(PyObject *inputs, const pliant_engine_info *i, int spare) {
  pliant_tensor *tensors = calloc((size_t)(PyDict_Size(inputs) + spare + 1), sizeof *tensors),
                *t = tensors;
  if (!tensors) return (pliant_tensor *)PyErr_NoMemory();
  PyObject *name, *value;
  for (Py_ssize_t at = 0; PyDict_Next(inputs, &at, &name, &value); t++) {
    t->name = PyUnicode_AsUTF8AndSize(name, NULL);
    if (t->name && (PyTuple_Check(value) ? from_shape(value, t) : from_view(value, i->gpu, t)))
      continue;
    free(tensors);
    return NULL;
  }
  return tensors;
}

static PyObject *output_shapes(PyObject *Py_UNUSED(module), PyObject *args) {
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

// Takes over `*data`.
static PyObject *to_array(const pliant_tensor *t, void **data) {
  int k = 0;
  while (TYPES[k].type != t->type) k++;
  PyObject *owner = PyCapsule_New(*data, NULL, free_data);
  if (!owner) return NULL;
  *data = NULL;
  PyObject *array =
      PyArray_SimpleNewFromData(t->rank, (npy_intp *)t->shape, TYPES[k].numpy, t->data);
  if (!array) Py_DECREF(owner);
  if (array && PyArray_SetBaseObject((PyArrayObject *)array, owner)) Py_CLEAR(array);
  return array;
}

// One call of `run`.
typedef struct {
  released gil;
  pliant_context *context;
  const pliant_engine_info *info;
  pliant_tensor *tensors; // the inputs, then room for the outputs
  int input_count;
  pliant_run_options options;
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
  return held->data = malloc(size + 1);
}

static PyObject *run_into_arrays(call *c) {
  pliant_tensor *held = c->tensors + c->input_count;
  c->options.allocate = allocate_output;
  const pliant_tensor *outputs = run_without_gil(c);
  PyObject *result = outputs ? PyList_New(c->info->output_count) : NULL;
  for (int k = 0; k < c->info->output_count; k++) {
    PyObject *array = result ? to_array(&outputs[k], &held[k].data) : NULL;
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

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *capsule, *inputs, *cancelled;
  double timeout;
  int seeded;
  unsigned long long seed, steady_key;
  call c = {0};
  if (!PyArg_ParseTuple(args, "OO!pKKOOdO", &capsule, &PyDict_Type, &inputs, &seeded, &seed,
                        &steady_key, &c.allocate, &c.expose, &timeout, &cancelled))
    return NULL;
  c.context = PyCapsule_GetPointer(capsule, "context");
  pliant_engine *engine;
  if (!c.context || !to_engine(PyCapsule_GetContext(capsule), &engine)) return NULL;
  c.info = pliant_engine_get_info(engine);
  c.input_count = (int)PyDict_Size(inputs);
  c.options =
      (pliant_run_options){seeded, seed, .user = &c, .steady_key = steady_key, .timeout = timeout};
  c.gil.callback = cancelled == Py_None ? NULL : cancelled;
  c.options.should_stop = should_stop;
  c.tensors = read_inputs(inputs, c.info, c.info->output_count);
  if (!c.tensors) return NULL;
  PyObject *result = c.allocate == Py_None ? run_into_arrays(&c) : run_into_given(&c);
  free(c.tensors);
  return result;
}

static PyMethodDef methods[] = {
    {"load", load, METH_VARARGS},
    {"save", save, METH_VARARGS},
    {"info", info, METH_O},
    {"metadata", metadata, METH_O},
    {"axis_name", axis_name, METH_VARARGS},
    {"node", node, METH_VARARGS},
    {"variant_count", variant_count, METH_O},
    {"describe", describe, METH_O},
    {"new_context", new_context, METH_O},
    {"output_shapes", output_shapes, METH_VARARGS},
    {"run", run, METH_VARARGS},
    {"register_operator", register_operator, METH_VARARGS},
    {"enqueue", enqueue, METH_VARARGS},
    {"wait", wait_for_context, METH_O},
    {NULL},
};

// Takes over `bases`.
static PyObject *add_class(PyObject *module, const char *name, PyObject *bases, const char *doc) {
  PyObject *made = bases ? PyErr_NewExceptionWithDoc(name, doc, bases, NULL) : NULL;
  Py_XDECREF(bases);
  return made && !PyModule_AddObjectRef(module, strchr(name, '.') + 1, made) ? made : NULL;
}

static bool add_classes(PyObject *m) {
  error_class = add_class(m, "pliant.Error", Py_NewRef(PyExc_Exception),
                          "The model, the inputs or the device is at fault.");
  if (!error_class) return false;
  shape_error_class = add_class(m, "pliant.ShapeError", Py_NewRef(error_class),
                                "The inputs' sizes don't fit the model.");
  if (!shape_error_class) return false;
  out_of_memory_class =
      add_class(m, "pliant.OutOfMemory", PyTuple_Pack(2, error_class, PyExc_MemoryError),
                "The host or the GPU has too little memory, or the limit allows too little.");
  if (!out_of_memory_class) return false;
  stopped_class = add_class(m, "pliant.Stopped", Py_NewRef(error_class),
                            "The run met its timeout, or was cancelled.");
  return stopped_class;
}

PyMODINIT_FUNC PyInit__native(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "pliant._native", .m_size = -1,
                                   .m_methods = methods};
  import_array();
  PyObject *module = PyModule_Create(&definition);
  if (module &&
      (!add_classes(module) || PyModule_AddStringConstant(module, "version", pliant_version())))
    Py_CLEAR(module);
  return module;
}
