// Takes a file through the public interface, from loading to a run.
#include "base/hash.h"
#include "fuzz.h"

enum { MOST_ELEMENTS = 1 << 14, MEMORY_LIMIT = 8 << 20, RUNS = 2 };

bool succeeded(pliant_status *s) {
  if (s && (pliant_status_code(s) > PLIANT_ERROR_STOPPED || !*pliant_status_message(s))) abort();
  pliant_status_free(s);
  return !s;
}

static int64_t pick(uint64_t *choice, int64_t count) {
  *choice = hash_mix(*choice, 1);
  return (int64_t)(*choice >> 8) % count;
}

// False if the input is too large to be worth the time.
static bool make_input(pliant_tensor *t, int64_t usual, uint64_t *choice) {
  double count = 1;
  for (int d = 0; d < t->rank; d++) {
    // A tensor with no elements may have any other sizes. Errors about those are slow to word.
    int64_t unusual = count || pick(choice, 16) ? pick(choice, 7) : (int64_t)1 << pick(choice, 41);
    if (t->shape[d] < 0) t->shape[d] = pick(choice, 8) ? usual : unusual;
    count *= (double)t->shape[d];
  }
  if (count > MOST_ELEMENTS) return false;
  t->data = malloc((size_t)count * pliant_type_size(t->type) + !count);
  int64_t kind = pick(choice, 8);
  for (int64_t k = 0; t->data && k < (int64_t)count; k++) {
    int64_t value = kind < 3 ? kind : pick(choice, 4) - (kind == 6);
    if (kind == 7 && !pick(choice, 4)) value *= (int64_t)1 << pick(choice, 62);
    pliant_element_set(t->type, t->data, k, (double)value);
  }
  return t->data;
}

// Reads the last byte of each, which the sanitizer checks.
static void touch(const pliant_tensor *outputs, int count) {
  for (const pliant_tensor *t = outputs; t < outputs + count; t++) {
    size_t size = pliant_type_size(t->type);
    for (int d = 0; d < t->rank; d++) {
      if (t->shape[d] < 0) abort();
      size *= (size_t)t->shape[d];
    }
    if (size) (void)((volatile const char *)t->data)[size - 1];
  }
}

static void run(pliant_engine *engine, pliant_context *context, uint64_t *choice) {
  const pliant_engine_info *info = pliant_engine_get_info(engine);
  pliant_tensor *inputs =
      calloc((size_t)info->input_count + (size_t)info->output_count, sizeof *inputs);
  bool made = inputs;
  int64_t usual = 1 + pick(choice, pick(choice, 8) ? 5 : 70);
  for (int k = 0; made && k < info->input_count; k++) {
    inputs[k] = info->inputs[k];
    made = make_input(&inputs[k], usual, choice);
  }
  const pliant_tensor *outputs;
  pliant_run_options options = {.seeded = true, .profile = !pick(choice, 8), .timeout = 0.05};
  if (made) {
    succeeded(
        pliant_engine_output_shapes(engine, inputs, info->input_count, inputs + info->input_count));
    if (succeeded(pliant_run(context, inputs, info->input_count, &options, &outputs)))
      touch(outputs, info->output_count);
  }
  for (int k = 0; inputs && k < info->input_count; k++) free(inputs[k].data);
  free(inputs);
}

bool exercise(bytes file, uint64_t choice) {
  static const char *const devices[] = {"reference", "cpu", "cpu", "cpu", "cuda", "cuda"},
                           *const precisions[] = {NULL, "fp32", "tf32", "fp16", "bf16"};
  pliant_options options = {devices[pick(&choice, COUNT_OF(devices))], .threads = 1,
                            .memory_limit = MEMORY_LIMIT};
  options.precision = precisions[pick(&choice, COUNT_OF(precisions))];
  idle_gpu_capability = 70 + 10 * (int)pick(&choice, 3);
  pliant_engine *engine;
  if (!succeeded(pliant_engine_load_bytes(file.data, file.size, &options, &engine))) return false;
  char *report;
  if (succeeded(pliant_engine_describe(engine, &report))) free(report);
  pliant_context *context;
  if (succeeded(pliant_context_create(engine, &context))) {
    for (int k = 0; k < RUNS; k++) run(engine, context, &choice);
    pliant_context_free(context);
  }
  pliant_engine_free(engine);
  return true;
}
