// Runs the engine, and times the copies and the work by the host's clock.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/trtexec/trtexec.h"

enum { PROFILED_RUNS = 5 };

typedef struct {
  pliant_context *context;
  const pliant_engine_info *info;
  const pliant_tensor *host_inputs;
  pliant_tensor *inputs, *host_outputs;
  size_t *capacities; // of the host's outputs
  pliant_run_options options;
  double origin;
} bench;

static size_t bytes_of(const pliant_tensor *t) {
  return (size_t)element_count(t) * pliant_type_size(t->type);
}

static double milliseconds(const bench *b) { return (now() - b->origin) * 1e3; }

static void pause_for(double ms) {
  if (ms > 0)
    nanosleep(&(struct timespec){(time_t)(ms / 1e3), (long)(ms * 1e6) % 1000000000}, NULL);
}

static void download(bench *b, const pliant_tensor *outputs) {
  for (int k = 0; k < b->info->output_count; k++) {
    void *memory = b->host_outputs[k].data;
    size_t size = bytes_of(&outputs[k]);
    if (size > b->capacities[k]) memory = allocate(b->capacities[k] = size, 1);
    b->host_outputs[k] = outputs[k];
    b->host_outputs[k].data = memory;
    check(pliant_memory_copy(b->context, memory, outputs[k].data, size, false));
  }
}

static void upload(const bench *b) {
  for (int k = 0; k < b->info->input_count; k++)
    check(pliant_memory_copy(b->context, b->inputs[k].data, b->host_inputs[k].data,
                             bytes_of(&b->inputs[k]), true));
}

static run_times run_once(bench *b, bool transfers) {
  run_times t = {milliseconds(b)};
  if (transfers) upload(b);
  t.uploaded = transfers ? milliseconds(b) : t.start;
  const pliant_tensor *outputs;
  check(pliant_run(b->context, b->inputs, b->info->input_count, &b->options, &outputs));
  t.queued = milliseconds(b);
  check(pliant_context_wait(b->context));
  t.computed = milliseconds(b);
  if (transfers) download(b, outputs);
  t.end = transfers ? milliseconds(b) : t.computed;
  return t;
}

static void time_runs(const trtexec_flags *flags, bench *b) {
  pause_for(flags->sleep_time);
  b->origin = now();
  while (milliseconds(b) < flags->warm_up) run_once(b, !flags->no_transfers);
  run_times *runs = NULL;
  int count = 0, capacity = 0;
  do {
    if (count == capacity) {
      run_times *more = allocate((size_t)(capacity = 2 * capacity + 1024), sizeof *runs);
      runs = count ? memcpy(more, runs, (size_t)count * sizeof *runs) : more;
    }
    runs[count++] = run_once(b, !flags->no_transfers);
    pause_for(flags->idle_time);
  } while (count < 1 << 24 &&
           (count < flags->iterations || milliseconds(b) - runs->start < flags->duration * 1e3));
  report_times(flags, runs, count);
}

static void profile_kernels(const trtexec_flags *flags, bench *b) {
  b->options.profile = true;
  b->options.on_stream = false;
  const pliant_kernel_profile *kernels = NULL;
  double *seconds = NULL;
  int count = 0;
  for (int run = 0; run < PROFILED_RUNS; run++) {
    run_once(b, false);
    count = pliant_context_profile(b->context, &kernels);
    if (!seconds) seconds = allocate((size_t)count * PROFILED_RUNS, sizeof *seconds);
    for (int k = 0; k < count; k++) seconds[k * PROFILED_RUNS + run] = kernels[k].seconds;
  }
  report_kernels(flags, kernels, count, seconds, PROFILED_RUNS);
}

pliant_status *measure(const trtexec_flags *flags, pliant_engine *engine,
                       const pliant_tensor *inputs) {
  const pliant_engine_info *info = pliant_engine_get_info(engine);
  bench b = {create_context(engine),
             info,
             inputs,
             allocate((size_t)info->input_count, sizeof *inputs),
             allocate((size_t)info->output_count, sizeof *inputs),
             allocate((size_t)info->output_count, sizeof(size_t)),
             {.seeded = true, .outputs_on_gpu = info->gpu >= 0}};
  for (int k = 0; k < info->input_count; k++) {
    b.inputs[k] = inputs[k];
    b.inputs[k].on_gpu = info->gpu >= 0;
    check(pliant_memory_allocate(b.context, bytes_of(&inputs[k]), &b.inputs[k].data));
  }
  // The first run waits, so that it can name a bad index.
  upload(&b);
  const pliant_tensor *outputs;
  pliant_status *status = pliant_run(b.context, b.inputs, info->input_count, &b.options, &outputs);
  if (!status) {
    download(&b, outputs);
    b.options.on_stream = true;
    time_runs(flags, &b);
    report_outputs(flags, b.host_outputs, info->output_count);
    if (flags->dump_profile || flags->export_profile) profile_kernels(flags, &b);
  }
  for (int k = 0; k < info->input_count; k++) pliant_memory_free(b.context, b.inputs[k].data);
  return status;
}
