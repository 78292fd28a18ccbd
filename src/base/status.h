// Errors as values. NULL means success; whoever holds a status frees it or passes it up.
#ifndef PLIANT_BASE_STATUS_H
#define PLIANT_BASE_STATUS_H

#include <stdarg.h>

#define PRINTF_LIKE(format_arg, first_arg) __attribute__((format(printf, format_arg, first_arg)))

// The first nine match pliant_code. The rest never leave the library.
typedef enum {
  STATUS_ARGUMENT = 1,
  STATUS_IO,
  STATUS_MODEL,
  STATUS_UNSUPPORTED,
  STATUS_INPUT,
  STATUS_SHAPE,
  STATUS_DEVICE,
  STATUS_MEMORY,
  STATUS_STOPPED,
  STATUS_ASSUMPTION, // this variant of the model does not cover the call
} status_code;

typedef struct pliant_status {
  status_code code;
  const char *message;
} status;

// Never NULL: with no memory left, these give a static out-of-memory status.
status *status_new(status_code code, const char *format, ...) PRINTF_LIKE(2, 3)
    __attribute__((returns_nonnull));
status *status_newv(status_code code, const char *format, va_list args) PRINTF_LIKE(2, 0)
    __attribute__((returns_nonnull));
status *status_out_of_memory(void) __attribute__((returns_nonnull));

// Consumes `cause` and returns it as "<context>: <message>". NULL stays NULL.
status *status_within(status *cause, const char *format, ...) PRINTF_LIKE(2, 3);

void status_free(status *s);

#define TRY(call)                  \
  do {                             \
    status *failure_ = (call);     \
    if (failure_) return failure_; \
  } while (0)

#endif
