// Tensors to and from NumPy arrays, DLPack capsules and tuples. Only this file uses NumPy.
#include "native.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>
#include <stdlib.h>
#include <string.h>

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

bool import_numpy(void) {
  import_array1(false);
  return true;
}

pliant_type type_named(const char *name) {
  for (int k = 0; k < TYPE_COUNT; k++)
    if (!strcmp(name, pliant_type_name(TYPES[k].type))) return TYPES[k].type;
  return 0;
}

bool refuse(const pliant_tensor *t, const char *problem) {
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

bool from_view(PyObject *view, int gpu, pliant_tensor *t) {
  return PyArray_Check(view) ? from_array((PyArrayObject *)view, t)
                             : from_dlpack(PyCapsule_GetPointer(view, "dltensor"), gpu, t);
}

bool from_shape(PyObject *shape, pliant_tensor *t) {
  t->rank = (int)PyTuple_Size(shape);
  for (int d = 0; d < t->rank && d < PLIANT_MAX_RANK; d++)
    t->shape[d] = PyLong_AsLongLong(PyTuple_GetItem(shape, d));
  return !PyErr_Occurred();
}

pliant_tensor *read_inputs(PyObject *inputs, const pliant_engine_info *i, int spare) {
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

PyObject *to_shape(const pliant_tensor *t) {
  PyObject *shape = t->rank < 0 ? Py_NewRef(Py_None) : PyTuple_New(t->rank);
  for (int d = 0; shape && d < t->rank; d++)
    PyTuple_SetItem(shape, d,
                    t->shape[d] < 0 ? Py_NewRef(Py_None) : PyLong_FromLongLong(t->shape[d]));
  return shape;
}

PyObject *to_array(const pliant_tensor *t, PyObject *owner) {
  int k = 0;
  while (TYPES[k].type != t->type) k++;
  PyObject *array =
      PyArray_SimpleNewFromData(t->rank, (npy_intp *)t->shape, TYPES[k].numpy, t->data);
  if (!array) Py_DECREF(owner);
  if (array && PyArray_SetBaseObject((PyArrayObject *)array, owner)) Py_CLEAR(array);
  return array;
}
