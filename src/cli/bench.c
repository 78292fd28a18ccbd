// pliant bench.
#include <stdlib.h>

#include "cli/cli.h"

enum { MOST_RUNS = 100000, LEAST_RUNS = 3, PROFILED_RUNS = 5, PROFILED_SECONDS = 5 };

static int slowest_first(const void *a, const void *b) {
  return by_value(&((const pliant_kernel_profile *)b)->seconds,
                  &((const pliant_kernel_profile *)a)->seconds);
}

static double time_run(pliant_context *context, tensor_list inputs,
                       const pliant_run_options *options) {
  const pliant_tensor *outputs;
  double start = now();
  check(pliant_run(context, inputs.tensors, inputs.count, options, &outputs));
  return now() - start;
}

// A rate in billions, and its share of the most that the device can do.
static const char *format_rate(int width, double rate, double ceiling) {
  return format_string("%*s %4s", width, rate > 0 ? format_string("%.0f", rate * 1e-9) : "",
                       rate > 0 && ceiling > 0 ? format_string("%.0f%%", 100 * rate / ceiling)
                                               : "");
}

static void print_kernel(const pliant_kernel_profile *k, double total) {
  printf("%10.1f %5.1f%% %s %s  %-9s  ", k->seconds * 1e6, 100 * k->seconds / total,
         format_rate(9, k->flops / k->seconds, k->most_flops),
         format_rate(7, k->bytes / k->seconds, k->most_bytes), k->kind);
  print_text(stdout, k->node);
  for (int at = 0; at < k->source_count; at++)
    if (k->sources[at] != k->node) print_text(stdout, format_string(", %s", k->sources[at]));
  printf("\n");
}

pliant_kernel_profile *best_kernel_times(pliant_context *context, tensor_list inputs,
                                         pliant_run_options options, int *count) {
  options.profile = true;
  pliant_kernel_profile *best = NULL;
  double start = now();
  for (int run = 0; run < PROFILED_RUNS && (!run || now() - start < PROFILED_SECONDS); run++) {
    time_run(context, inputs, &options);
    const pliant_kernel_profile *kernels;
    *count = pliant_context_profile(context, &kernels);
    if (!best) best = allocate((size_t)*count, sizeof *best);
    for (int k = 0; k < *count; k++)
      if (!run || kernels[k].seconds < best[k].seconds) best[k] = kernels[k];
  }
  return best;
}

static void print_profile(pliant_context *context, tensor_list inputs, pliant_run_options options) {
  int count;
  pliant_kernel_profile *best = best_kernel_times(context, inputs, options, &count);
  double total = 0, most_flops = 0;
  for (int k = 0; k < count; k++) {
    total += best[k].seconds;
    if (best[k].most_flops > most_flops) most_flops = best[k].most_flops;
  }
  qsort(best, (size_t)count, sizeof *best, slowest_first);
  if (count && best->most_bytes > 0)
    printf("ceilings:   %.0f GFLOP/s, %.0f GB/s\n", most_flops * 1e-9, best->most_bytes * 1e-9);
  printf("%10s %6s %9s %4s %7s %4s  %-9s  nodes\n", "us", "share", "GFLOP/s", "", "GB/s", "",
         "kernel");
  for (int k = 0; k < count && best[k].seconds > 0; k++) print_kernel(&best[k], total);
}

int command_bench(const arguments *args) {
  double start = now();
  pliant_engine *engine = load_engine(args);
  printf("load:       %.3f s\n", now() - start);
  pliant_context *context = create_context(engine);
  tensor_list inputs = read_inputs(args, engine);
  pliant_run_options options = args->run;
  options.seeded = true; // every run then does the same work
  printf("first run:  %.3f ms\n", time_run(context, inputs, &options) * 1e3);

  double *times = allocate(MOST_RUNS, sizeof *times);
  int runs = 0;
  for (start = now(); runs < MOST_RUNS && (runs < LEAST_RUNS || now() - start < args->seconds);
       runs++)
    times[runs] = time_run(context, inputs, &options) * 1e3;
  qsort(times, (size_t)runs, sizeof *times, by_value);
  printf("later runs: median %.3f ms, least %.3f ms, 99th percentile %.3f ms (%d runs)\n",
         times[runs / 2], times[0], times[runs * 99 / 100], runs);
  if (args->profile) print_profile(context, inputs, options);
  return 0;
}
