// The extension behind the Python package: its table of functions, its strings and its exceptions.
#include "native.h"

#include <string.h>

PyObject *error_class;
static PyObject *shape_error_class, *out_of_memory_class, *stopped_class;

// Names in a model need not be valid UTF-8.
PyObject *to_string(const char *text) {
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *to_strings(const char *const *texts, int count) {
  PyObject *list = PyList_New(count);
  for (int k = 0; list && k < count; k++) PyList_SetItem(list, k, to_string(texts[k]));
  if (PyErr_Occurred()) Py_CLEAR(list);
  return list;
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

static PyMethodDef methods[] = {
    {"load", load_engine, METH_VARARGS},
    {"save", save_engine, METH_VARARGS},
    {"info", get_info, METH_O},
    {"metadata", get_metadata, METH_O},
    {"axis_name", get_axis_name, METH_VARARGS},
    {"node", get_node, METH_VARARGS},
    {"variant_count", get_variant_count, METH_O},
    {"describe", describe_engine, METH_O},
    {"new_context", new_context, METH_O},
    {"output_shapes", get_output_shapes, METH_VARARGS},
    {"run", run_context, METH_VARARGS},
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
  if (!import_numpy()) return NULL;
  PyObject *module = PyModule_Create(&definition);
  if (module &&
      (!add_classes(module) || PyModule_AddStringConstant(module, "version", pliant_version())))
    Py_CLEAR(module);
  return module;
}
