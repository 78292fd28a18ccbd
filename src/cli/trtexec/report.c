// trtexec's log lines and JSON files.
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/trtexec/trtexec.h"

enum { LATENCY, ENQUEUE, H2D, COMPUTE, D2H, PARTS, MOST_TRACE_LINES = 1000 };

void log_line(char level, const char *format, ...) {
  va_list args;
  va_start(args, format);
  char *message = format_list(format, args), stamp[32];
  va_end(args);
  struct tm parts;
  strftime(stamp, sizeof stamp, "%m/%d/%Y-%H:%M:%S", localtime_r(&(time_t){time(NULL)}, &parts));
  print_text(level == 'I' ? stdout : stderr,
             format_string("[%s] [%c] %s\n", stamp, level, message));
  fflush(stdout);
}

static FILE *start_json(const char *path, const char *opening) {
  FILE *file = fopen(path, "w");
  if (!file) die(EXIT_FAULT, "cannot write %s: %s", path, strerror(errno));
  fputs(opening, file);
  return file;
}

static void end_json(FILE *file, const char *path, const char *closing) {
  fprintf(file, "\n%s\n", closing);
  bool failed = ferror(file);
  if (fclose(file) || failed) die(EXIT_FAULT, "cannot write %s: %s", path, strerror(errno));
}

static void print_item(FILE *file, bool is_first, const char *before, const char *name) {
  fprintf(file, "%s\n  %s\"", is_first ? "" : ",", before);
  for (const unsigned char *c = (const unsigned char *)name; *c;) {
    int length = character_length(c);
    if (!length || *c < ' ' || *c == '"' || *c == '\\')
      fprintf(file, "\\u%04x", length ? *c : 0xFFFDU);
    else
      fwrite(c, 1, (size_t)length, file);
    c += length ? length : 1;
  }
  fputc('"', file);
}

static void start_named(FILE *file, bool is_first, const char *name) {
  print_item(file, is_first, "{\"name\": ", name);
}

void report_layers(const trtexec_flags *flags, const pliant_engine *engine) {
  const pliant_engine_info *info = pliant_engine_get_info(engine);
  FILE *file = start_json(flags->export_layers, "{\"Layers\": [");
  pliant_node node;
  for (int k = 0; pliant_engine_get_node(engine, k, &node); k++)
    print_item(file, !k, "", node.name);
  fputs("\n], \"Bindings\": [", file);
  for (int k = 0; k < info->input_count; k++) print_item(file, !k, "", info->inputs[k].name);
  for (int k = 0; k < info->output_count; k++)
    print_item(file, !k && !info->input_count, "", info->outputs[k].name);
  end_json(file, flags->export_layers, "]}");
}

const double *read_percentiles(const trtexec_flags *flags) {
  char *rest = format_string("%s", flags->percentiles), *end;
  double *values = allocate(strlen(rest) + 1, sizeof *values), *next = values;
  for (char *item; (item = strsep(&rest, ",")); next++) {
    *next = strtod(item, &end);
    if (end == item || *end || !(*next >= 0 && *next <= 100))
      die(EXIT_USAGE, "--percentile has \"%s\", where it takes numbers from 0 to 100", item);
  }
  *next = -1;
  return values;
}

static double part_of(const run_times *t, int part) {
  return (double[]){t->end - t->start, t->queued - t->uploaded, t->uploaded - t->start,
                    t->computed - t->uploaded, t->end - t->computed}[part];
}

static double total_of(const run_times *runs, int count, int part) {
  double total = 0;
  for (int k = 0; k < count; k++) total += part_of(&runs[k], part);
  return total;
}

static double sort_for_median(double *values, int count) {
  qsort(values, (size_t)count, sizeof *values, by_value);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static void export_times(const trtexec_flags *flags, const run_times *runs, int count) {
  FILE *file = start_json(flags->export_times, "[");
  for (const run_times *t = runs; t < runs + count; t++)
    fprintf(file,
            "%s\n  {\"startEnqMs\": %f, \"endEnqMs\": %f, \"startH2dMs\": %f, \"endH2dMs\": %f, "
            "\"startComputeMs\": %f, \"endComputeMs\": %f, \"startD2hMs\": %f, \"endD2hMs\": %f, "
            "\"h2dMs\": %f, \"computeMs\": %f, \"d2hMs\": %f, \"latencyMs\": %f}",
            t == runs ? "" : ",", t->uploaded, t->queued, t->start, t->uploaded, t->uploaded,
            t->computed, t->computed, t->end, part_of(t, H2D), part_of(t, COMPUTE), part_of(t, D2H),
            part_of(t, LATENCY));
  end_json(file, flags->export_times, "]");
}

void report_times(const trtexec_flags *flags, const run_times *runs, int count) {
  static const char *const NAMES[] = {"Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time",
                                      "D2H Latency"};
  double wall = (runs[count - 1].end - runs->start) / 1e3;
  log_line('I', "Timing trace has %d queries over %g s", count, wall);
  int group = (int)fmax(flags->average_runs, 1);
  for (int k = 0; k <= count - group && k / group < MOST_TRACE_LINES; k += group)
    log_line('I', "Average on %d runs - GPU latency: %g ms - Host latency: %g ms (enqueue %g ms)",
             group, total_of(runs + k, group, COMPUTE) / group,
             total_of(runs + k, group, LATENCY) / group,
             total_of(runs + k, group, ENQUEUE) / group);
  log_line('I', "=== Performance summary ===");
  log_line('I', "Throughput: %g qps", count / wall);
  double *values = allocate((size_t)count, sizeof *values);
  for (int part = 0; part < PARTS; part++) {
    for (int k = 0; k < count; k++) values[k] = part_of(&runs[k], part);
    double median = sort_for_median(values, count);
    const char *tail = "";
    for (const double *p = read_percentiles(flags); *p >= 0; p++)
      tail = format_string("%s, percentile(%g%%) = %g ms", tail, *p,
                           values[(int)fmax(ceil(*p * count / 100) - 1, 0)]);
    log_line('I', "%s: min = %g ms, max = %g ms, mean = %g ms, median = %g ms%s", NAMES[part],
             values[0], values[count - 1], total_of(runs, count, part) / count, median, tail);
  }
  log_line('I', "Total Host Walltime: %g s", wall);
  log_line('I', "Total GPU Compute Time: %g s", total_of(runs, count, COMPUTE) / 1e3);
  if (flags->export_times) export_times(flags, runs, count);
}

// JSON has no words for what is not finite. These are the ones that Python reads.
static void print_values(FILE *to, const pliant_tensor *t, const char *separator) {
  for (int64_t k = 0, count = element_count(t); k < count; k++) {
    double x = pliant_element_get(t->type, t->data, k);
    if (k) fputs(separator, to);
    if (t->type == PLIANT_INT64)
      fprintf(to, "%" PRId64, ((const int64_t *)t->data)[k]);
    else if (isfinite(x))
      fprintf(to, "%.*g", is_float(t->type) && t->type != PLIANT_FLOAT64 ? 9 : 17, x);
    else
      fputs(isnan(x) ? "NaN" : x < 0 ? "-Infinity" : "Infinity", to);
  }
}

void report_outputs(const trtexec_flags *flags, const pliant_tensor *outputs, int count) {
  if (flags->dump_output) log_line('I', "Output Tensors:");
  for (int k = 0; flags->dump_output && k < count; k++) {
    log_line('I', "%s: (%s)", outputs[k].name, shape_text(&outputs[k]));
    print_values(stdout, &outputs[k], " ");
    putchar('\n');
  }
  if (!flags->export_output) return;
  FILE *file = start_json(flags->export_output, "[");
  for (int k = 0; k < count; k++) {
    start_named(file, !k, outputs[k].name);
    fprintf(file, ", \"dimensions\": \"%s\", \"values\": [", shape_text(&outputs[k]));
    print_values(file, &outputs[k], ", ");
    fputs("]}", file);
  }
  end_json(file, flags->export_output, "]");
}

void report_kernels(const trtexec_flags *flags, const pliant_kernel_profile *kernels, int count,
                    double *seconds, int runs) {
  double total = 0;
  for (int k = 0; k < count * runs; k++) total += seconds[k] * 1e3;
  FILE *file = flags->export_profile ? start_json(flags->export_profile, "[") : NULL;
  if (file) fprintf(file, "\n  {\"count\": %d}", runs);
  if (flags->dump_profile) {
    log_line('I', "=== Profile (%d iterations ) ===", runs);
    log_line('I', "   Time(ms)     Avg.(ms)   Median(ms)   Time(%%)   Layer");
  }
  for (int k = 0; k < count; k++, seconds += runs) {
    double sum = 0, median = sort_for_median(seconds, runs) * 1e3;
    for (int run = 0; run < runs; run++) sum += seconds[run] * 1e3;
    double share = total > 0 ? 100 * sum / total : 0;
    if (flags->dump_profile)
      log_line('I', "%11.2f %12.4f %12.4f %9.1f   %s", sum, sum / runs, median, share,
               kernels[k].node);
    if (!file) continue;
    start_named(file, false, kernels[k].node);
    fprintf(file, ", \"timeMs\": %g, \"averageMs\": %g, \"medianMs\": %g, \"percentage\": %g}", sum,
            sum / runs, median, share);
  }
  if (file) end_json(file, flags->export_profile, "]");
}
