// Errors, memory and files for the command.
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "cli/cli.h"

// Everything that the command allocates stays reachable from here until it exits.
static struct held {
  struct held *next;
  void *memory;
} *held;

static void *hold(void *memory) {
  struct held *link = malloc(sizeof *link);
  if (!link || !memory) {
    fputs("error: out of memory\n", stderr);
    exit(EXIT_FAULT);
  }
  *link = (struct held){held, memory};
  held = link;
  return memory;
}

void *allocate(size_t count, size_t size) { return hold(calloc(count + 1, size)); }

char *format_list(const char *format, va_list args) {
  char *result;
  return hold(vasprintf(&result, format, args) < 0 ? NULL : result);
}

char *format_string(const char *format, ...) {
  va_list args;
  va_start(args, format);
  char *result = format_list(format, args);
  va_end(args);
  return result;
}

void print_text(FILE *to, const char *text) {
  for (const unsigned char *c = (const unsigned char *)text; *c; c++)
    fputc((*c < ' ' && *c != '\n') || *c == 127 ? '?' : *c, to);
}

void (*report_failure)(const char *message);

void die(int exit_status, const char *format, ...) {
  va_list args;
  va_start(args, format);
  char *message = format_list(format, args);
  va_end(args);
  fflush(stdout);
  if (report_failure) report_failure(message);
  print_text(stderr, format_string("error: %s\n", message));
  exit(exit_status);
}

void check(pliant_status *status) {
  if (!status) return;
  const char *message = format_string("%s", pliant_status_message(status));
  bool usage = pliant_status_code(status) == PLIANT_ERROR_ARGUMENT;
  pliant_status_free(status);
  die(usage ? EXIT_USAGE : EXIT_FAULT, "%s", message);
}

char *read_file(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  struct stat info;
  if (!file || fstat(fileno(file), &info))
    die(EXIT_FAULT, "cannot open %s: %s", path, strerror(errno));
  if (!S_ISREG(info.st_mode)) die(EXIT_FAULT, "cannot read %s: it is not a regular file", path);
  char *data = allocate((size_t)info.st_size, 1);
  *size = fread(data, 1, (size_t)info.st_size, file);
  if (ferror(file)) die(EXIT_FAULT, "cannot read %s: %s", path, strerror(errno));
  fclose(file);
  return data;
}

bool file_exists(const char *path) {
  struct stat info;
  return !stat(path, &info);
}

bool same_file(const char *a, const char *b) {
  struct stat x, y;
  return !stat(a, &x) && !stat(b, &y) && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

pliant_engine *open_engine(const char *path, const pliant_options *options) {
  pliant_engine *engine;
  if (!options->device || strcmp(options->device, "cpu") != 0) preload_nvrtc();
  check(load_with_progress(path, *options, &engine));
  return hold(engine);
}

pliant_engine *load_engine(const arguments *args) {
  pliant_engine *engine = open_engine(args->model, &args->engine);
  const pliant_engine_info *info = pliant_engine_get_info(engine);
  fprintf(stderr, "device: %s, %s\n", info->device, info->precision);
  if (info->fallback) fprintf(stderr, "  %s\n", info->fallback);
  return engine;
}

pliant_context *create_context(pliant_engine *engine) {
  pliant_context *context;
  check(pliant_context_create(engine, &context));
  return hold(context);
}

bool is_float(pliant_type type) { return strstr(pliant_type_name(type), "float"); }

int64_t element_count(const pliant_tensor *t) {
  int64_t count = 1;
  for (int k = 0; k < t->rank; k++)
    if (t->shape[k] < 0 || __builtin_mul_overflow(count, t->shape[k], &count) ||
        count > INT64_MAX / 16)
      die(EXIT_FAULT, "%s has the shape %s, which is too large", t->name, shape_text(t));
  return count;
}

const char *shape_text(const pliant_tensor *t) {
  const char *text = t->rank ? "" : "scalar";
  for (int k = 0; k < t->rank; k++)
    text = format_string("%s%s%" PRId64, text, k ? "x" : "", t->shape[k]);
  return text;
}

int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}
