// Errors, memory and text for the command.
#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/cli.h"

// Everything that the command allocates stays reachable from here until it exits.
static struct held {
  struct held *next;
  void *memory;
} *held;

void *hold(void *memory) {
  struct held *link = malloc(sizeof *link);
  if (!link || !memory) {
    fputs("error: out of memory\n", stderr);
    exit(EXIT_FAULT);
  }
  *link = (struct held){held, memory};
  held = link;
  return memory;
}

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  if (!memory)
    die(EXIT_FAULT, "out of memory: could not allocate %.0f bytes", (double)count * (double)size);
  return hold(memory);
}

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

int character_length(const unsigned char *c) {
  int length = *c < 0x80 ? 1 : *c < 0xC2 ? 0 : *c < 0xE0 ? 2 : *c < 0xF0 ? 3 : *c < 0xF5 ? 4 : 0;
  for (int k = 1; k < length; k++)
    if ((c[k] & 0xC0) != 0x80) return 0;
  bool out_of_range = (*c == 0xE0 && c[1] < 0xA0) || (*c == 0xED && c[1] >= 0xA0) ||
                      (*c == 0xF0 && c[1] < 0x90) || (*c == 0xF4 && c[1] >= 0x90);
  return out_of_range ? 0 : length;
}

void print_text(FILE *to, const char *text) {
  for (const unsigned char *c = (const unsigned char *)text; *c;) {
    int length = character_length(c);
    bool controls = (*c < ' ' && *c != '\n') || *c == 127 || (*c == 0xC2 && c[1] < 0xA0);
    if (length && !controls)
      fwrite(c, 1, (size_t)length, to);
    else
      fputc('?', to);
    c += length ? length : 1;
  }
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

// A script that was saved on Windows leaves a carriage return on the last word of each line.
int drop_line_ends(int argc, char **argv) {
  int kept = 0;
  for (int k = 0; k < argc; k++) {
    size_t length = strlen(argv[k]);
    bool ends_line = length && argv[k][length - 1] == '\r';
    if (ends_line) argv[k][length - 1] = 0;
    if (!ends_line || length > 1) argv[kept++] = argv[k];
  }
  argv[kept] = NULL;
  return kept;
}

bool starts_with_drive(const char *path) {
  return isalpha((unsigned char)*path) && path[1] == ':' && (path[2] == '\\' || path[2] == '/');
}

const char *native_path(const char *path) {
  if (file_exists(path)) return path;
  if (starts_with_drive(path) || *path == '\\')
    die(EXIT_FAULT, "%s is a path of Windows; give the one that Linux knows the file by", path);
  char *result = format_string("%s", path);
  for (char *c = result; (c = strchr(c, '\\'));) *c = '/';
  return result;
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
