// pliant run and build.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

// An output's name as a file name. Bytes that could mean something in a path become %XX, so two
// names never share a file. One that is too long for that goes by its position.
static const char *file_name(const char *name, int position) {
  const char *result = "";
  for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
    bool plain = (*c | 32U) - 'a' < 26 || (*c >= '0' && *c <= '9') || *c == '_' ||
                 (*result && strchr(".-", *c));
    result = format_string(plain ? "%s%c" : "%s%%%02X", result, *c);
    if (strlen(result) > 200) return format_string("%%output_%d", position);
  }
  return result;
}

static void write_outputs(const arguments *args, const pliant_engine *engine,
                          const pliant_tensor *outputs, int count) {
  make_folders(args->output);
  const char **paths = allocate((size_t)count, sizeof *paths);
  for (int k = 0; k < count; k++) {
    paths[k] = format_string("%s/%s.npy", args->output, file_name(outputs[k].name, k));
    if (pliant_engine_came_from(engine, paths[k]) || is_input_file(paths[k]))
      die(EXIT_FAULT, "cannot write %s: this run reads that file; choose another folder", paths[k]);
  }
  for (int k = 0; k < count; k++) npy_write(paths[k], &outputs[k]);
}

static pliant_tensor read_expected(const char *folder, const char *name, int position) {
  const char *stems[] = {file_name(name, position), format_string("output_%d", position)};
  for (int k = 0; k < 4; k++) {
    const char *path = format_string("%s/%s.%s", folder, stems[k / 2], k % 2 ? "pb" : "npy");
    if (file_exists(path)) return read_tensor(path, name);
  }
  die(EXIT_FAULT, "%s has no %s.npy or %s.pb to compare %s with", folder, stems[0], stems[1], name);
}

// NULL if they agree.
static const char *difference(const arguments *args, const pliant_tensor *got,
                              const pliant_tensor *wanted) {
  if (got->type != wanted->type || strcmp(shape_text(got), shape_text(wanted)) != 0)
    return format_string("%s holds %s %s", wanted->name, pliant_type_name(wanted->type),
                         shape_text(wanted));
  int64_t count = element_count(got), wrong = 0, first = 0;
  size_t width = pliant_type_size(got->type);
  bool exact = !is_float(got->type);
  for (int64_t k = 0; k < count; k++) {
    double x = pliant_element_get(got->type, got->data, k),
           y = pliant_element_get(got->type, wanted->data, k);
    bool close = x == y || (isnan(x) && isnan(y)) ||
                 (isfinite(y) && fabs(x - y) <= args->atol + args->rtol * fabs(y));
    if (exact)
      close = !memcmp((char *)got->data + (size_t)k * width,
                      (char *)wanted->data + (size_t)k * width, width);
    if (!close && !wrong++) first = k;
  }
  if (!wrong) return NULL;
  return format_string(
      "%" PRId64 " of %" PRId64 " elements differ from %s; element %" PRId64 " is %.9g, not %.9g",
      wrong, count, wanted->name, first, pliant_element_get(got->type, got->data, first),
      pliant_element_get(got->type, wanted->data, first));
}

static void print_output(const pliant_tensor *t) {
  enum { SHOWN = 6 };
  print_text(stdout,
             format_string("%s: %s %s [", t->name, pliant_type_name(t->type), shape_text(t)));
  for (int64_t k = 0; k < element_count(t) && k < SHOWN; k++) {
    if (k) printf(", ");
    if (t->type == PLIANT_INT64)
      printf("%" PRId64, ((const int64_t *)t->data)[k]);
    else
      printf(is_float(t->type) ? "%g" : "%.0f", pliant_element_get(t->type, t->data, k));
  }
  printf("%s]\n", element_count(t) > SHOWN ? ", ..." : "");
}

int command_run(const arguments *args) {
  pliant_engine *engine = load_engine(args);
  int count = pliant_engine_get_info(engine)->output_count;
  tensor_list inputs = read_inputs(args, engine);
  const pliant_tensor *outputs;
  check(pliant_run(create_context(engine), inputs.tensors, inputs.count, &args->run, &outputs));
  const char *report = "";
  for (int k = 0; k < count; k++) {
    print_output(&outputs[k]);
    if (!args->expect) continue;
    pliant_tensor wanted = read_expected(args->expect, outputs[k].name, k);
    const char *problem = difference(args, &outputs[k], &wanted);
    if (problem) report = format_string("%s\n  %s: %s", report, outputs[k].name, problem);
  }
  if (*report && args->output && same_file(args->output, args->expect))
    die(EXIT_FAULT, "the outputs are not as expected, and were not written%s", report);
  if (args->output) write_outputs(args, engine, outputs, count);
  if (*report) die(EXIT_FAULT, "the outputs are not as expected%s", report);
  if (args->expect) printf("all outputs match %s\n", args->expect);
  return args->compare ? compare_with_cpu(args, engine, inputs, outputs) : 0;
}

int command_build(const arguments *args) {
  if (!args->output) die(EXIT_USAGE, "build needs -o ENGINE");
  double start = now();
  check(pliant_engine_save(load_engine(args), args->output));
  printf("wrote %s in %.2f s\n", args->output, now() - start);
  return 0;
}
