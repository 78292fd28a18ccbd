// pliant bench.
#include <stdlib.h>

#include "cli/cli.h"

enum { MOST_RUNS = 100000, LEAST_RUNS = 3, PROFILED_RUNS = 5 };

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int slowest_first(const void *a, const void *b) {
  return by_value(&((const pliant_kernel_profile *)b)->seconds,
                  &((const pliant_kernel_profile *)a)->seconds);
}

static double time_run(pliant_context *context, const pliant_tensor *inputs, int count,
                       const pliant_run_options *options) {
  const pliant_tensor *outputs;
  double start = now();
  check(pliant_run(context, inputs, count, options, &outputs));
  return now() - start;
}

// Each kernel's best time over a few runs.
static void print_profile(pliant_context *context, const pliant_tensor *inputs, int input_count,
                          pliant_run_options options) {
  options.profile = true;
  pliant_kernel_profile *best = NULL;
  int count = 0;
  for (int run = 0; run < PROFILED_RUNS; run++) {
    time_run(context, inputs, input_count, &options);
    const pliant_kernel_profile *kernels;
    count = pliant_context_profile(context, &kernels);
    if (!best) best = allocate((size_t)count, sizeof *best);
    for (int k = 0; k < count; k++)
      if (!run || kernels[k].seconds < best[k].seconds) best[k] = kernels[k];
  }
  double total = 0;
  for (int k = 0; k < count; k++) total += best[k].seconds;
  qsort(best, (size_t)count, sizeof *best, slowest_first);
  printf("%10s %6s %9s  %-9s  node\n", "us", "share", "GFLOP/s", "kernel");
  for (int k = 0; k < count && best[k].seconds > 0; k++) {
    const char *rate =
        best[k].flops > 0 ? format_string("%.0f", best[k].flops / best[k].seconds * 1e-9) : "";
    print_text(stdout,
               format_string("%10.1f %5.1f%% %9s  %-9s  %s\n", best[k].seconds * 1e6,
                             100 * best[k].seconds / total, rate, best[k].kind, best[k].node));
  }
}

int command_bench(const arguments *args) {
  double start = now();
  pliant_engine *engine = load_engine(args);
  printf("load:       %.3f s\n", now() - start);
  pliant_context *context = create_context(engine);
  const pliant_tensor *inputs = read_inputs(args, engine);
  pliant_run_options options = args->run;
  options.seeded = true; // every run then does the same work
  printf("first run:  %.3f ms\n", time_run(context, inputs, args->input_count, &options) * 1e3);

  double *times = allocate(MOST_RUNS, sizeof *times);
  int runs = 0;
  for (start = now(); runs < MOST_RUNS && (runs < LEAST_RUNS || now() - start < args->seconds);
       runs++)
    times[runs] = time_run(context, inputs, args->input_count, &options) * 1e3;
  qsort(times, (size_t)runs, sizeof *times, by_value);
  printf("later runs: median %.3f ms, least %.3f ms, 99th percentile %.3f ms (%d runs)\n",
         times[runs / 2], times[0], times[runs * 99 / 100], runs);
  if (args->profile) print_profile(context, inputs, args->input_count, options);
  return 0;
}
