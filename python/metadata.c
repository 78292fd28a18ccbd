// The names and remarks in a model.
#include "native.h"

PyObject *metadata(PyObject *Py_UNUSED(module), PyObject *capsule) {
  pliant_engine *engine;
  if (!to_engine(capsule, &engine)) return NULL;
  pliant_metadata m = pliant_engine_get_metadata(engine);
  const char *texts[] = {m.producer, m.graph_name, m.domain, m.description};
  return Py_BuildValue("NLNN", to_strings(texts, 4), (long long)m.version,
                       to_strings(m.keys, m.count), to_strings(m.values, m.count));
}

PyObject *axis_name(PyObject *Py_UNUSED(module), PyObject *args) {
  pliant_engine *engine;
  int tensor, axis;
  if (!PyArg_ParseTuple(args, "O&ii", to_engine, &engine, &tensor, &axis)) return NULL;
  return to_string(pliant_engine_get_axis_name(engine, tensor, axis));
}
