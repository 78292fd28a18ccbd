// Errors, the log, and tensors in Triton's terms.
#include <stdarg.h>
#include <string.h>

#include "triton/backend.h"

enum { LONGEST_LINE = 2048 };

triton_error *error_new(int code, const char *format, ...) {
  char text[LONGEST_LINE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  return TRITONSERVER_ErrorNew(code, text);
}

triton_error *error_out_of_memory(void) { return error_new(TRITON_UNAVAILABLE, "out of memory"); }

static int code_of(const pliant_status *status) {
  switch (pliant_status_code(status)) {
  case PLIANT_ERROR_DEVICE: return TRITON_INTERNAL;
  case PLIANT_ERROR_UNSUPPORTED: return TRITON_UNSUPPORTED;
  case PLIANT_ERROR_MEMORY:
  case PLIANT_ERROR_STOPPED: return TRITON_UNAVAILABLE;
  default: return TRITON_INVALID;
  }
}

triton_error *error_from(pliant_status *status) {
  if (!status) return NULL;
  triton_error *error = TRITONSERVER_ErrorNew(code_of(status), pliant_status_message(status));
  pliant_status_free(status);
  return error;
}

void log_line(int level, const char *format, ...) {
  char text[LONGEST_LINE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  triton_error *unlogged = TRITONSERVER_LogMessage(level, "pliant", 0, text);
  if (unlogged) TRITONSERVER_ErrorDelete(unlogged);
}

void error_log(triton_error *error) {
  if (!error) return;
  log_line(TRITON_LOG_ERROR, "%s", TRITONSERVER_ErrorMessage(error));
  TRITONSERVER_ErrorDelete(error);
}

const char *type_name(pliant_type type) {
  static const char *const names[] = {
      [PLIANT_BOOL] = "BOOL",     [PLIANT_UINT8] = "UINT8",   [PLIANT_UINT16] = "UINT16",
      [PLIANT_UINT32] = "UINT32", [PLIANT_UINT64] = "UINT64", [PLIANT_INT8] = "INT8",
      [PLIANT_INT16] = "INT16",   [PLIANT_INT32] = "INT32",   [PLIANT_INT64] = "INT64",
      [PLIANT_FLOAT16] = "FP16",  [PLIANT_FLOAT32] = "FP32",  [PLIANT_FLOAT64] = "FP64",
      [PLIANT_BFLOAT16] = "BF16"};
  return pliant_type_size(type) ? names[type] : "INVALID";
}

const pliant_tensor *tensor_named(const pliant_tensor *tensors, int count, const char *name) {
  for (int k = 0; k < count; k++)
    if (!strcmp(tensors[k].name, name)) return &tensors[k];
  return NULL;
}

size_t tensor_bytes(const pliant_tensor *t) {
  size_t size = pliant_type_size(t->type);
  for (int k = 0; k < t->rank; k++) size *= (size_t)t->shape[k];
  return size;
}
