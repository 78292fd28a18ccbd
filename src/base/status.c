#include "base/status.h"

#include <stdio.h>
#include <stdlib.h>

static status out_of_memory = {STATUS_MEMORY, "out of memory"};

status *status_out_of_memory(void) { return &out_of_memory; }

status *status_newv(status_code code, const char *format, va_list args) {
  char *message = NULL;
  status *s = malloc(sizeof *s);
  if (!s || vasprintf(&message, format, args) < 0) {
    free(s);
    return &out_of_memory;
  }
  *s = (status){code, message};
  return s;
}

status *status_new(status_code code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  status *s = status_newv(code, format, args);
  va_end(args);
  return s;
}

status *status_within(status *cause, const char *format, ...) {
  if (!cause) return NULL;
  va_list args;
  va_start(args, format);
  status *context = status_newv(cause->code, format, args);
  va_end(args);
  status *joined = status_new(cause->code, "%s: %s", context->message, cause->message);
  status_free(context);
  status_free(cause);
  return joined;
}

void status_free(status *s) {
  if (!s || s == &out_of_memory) return;
  free((void *)s->message);
  free(s);
}
