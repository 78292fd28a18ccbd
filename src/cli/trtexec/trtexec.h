// `pliant trtexec`: TensorRT's command line, on pliant.
#ifndef PLIANT_CLI_TRTEXEC_TRTEXEC_H
#define PLIANT_CLI_TRTEXEC_TRTEXEC_H

#include "cli/cli.h"

enum { MIN, OPT, MAX };

typedef struct {
  pliant_shapes shapes[3];
} profile_flags;

typedef struct {
  const char *onnx, *load_engine, *save_engine, *device, *shapes, *load_inputs, *percentiles;
  const char *input_formats, *output_formats, *layer_precisions, *layer_types;
  const char *export_output, *export_times, *export_profile, *export_layers;
  bool help, skip_inference, fp16, bf16, no_tf32, strongly_typed, no_transfers;
  bool dump_output, dump_profile, dump_layers;
  double warm_up, duration, iterations, average_runs, use_profile, idle_time, sleep_time;
  profile_flags *profiles;
  int profile_count;
} trtexec_flags;

// flags.c
trtexec_flags read_flags(int argc, char **argv);
void print_flags(void);

// shapes.c
// The input's entry, by its exact name or else by a name with a *. NULL if it has none.
const pliant_tensor *find_named(pliant_shapes given, const char *name);
void require_inputs(pliant_shapes given, const pliant_engine_info *info, const char *flag);
// The profiles as the note that an engine file keeps. `pliant.trt` reads and writes it too.
const char *profiles_note(const trtexec_flags *flags, const pliant_engine_info *info);
// The inputs to run, with data only where a shape gave their values. Sets `guessed` if nothing gave
// the size of some axis.
pliant_tensor *choose_shapes(const trtexec_flags *flags, const pliant_engine_info *info,
                             const char *note, bool *guessed);

// One run, in ms since the first began.
typedef struct {
  double start, uploaded, queued, computed, end;
} run_times;

// measure.c
// Gives the error of the first run, if that fails.
pliant_status *measure(const trtexec_flags *flags, pliant_engine *engine,
                       const pliant_tensor *inputs);

// report.c
// `level` is I, W or E.
void log_line(char level, const char *format, ...) __attribute__((format(printf, 2, 3)));
void report_times(const trtexec_flags *flags, const run_times *runs, int count);
void report_outputs(const trtexec_flags *flags, const pliant_tensor *outputs, int count);
void report_layers(const trtexec_flags *flags, const pliant_engine *engine);
// `seconds` has `runs` values for each kernel.
void report_kernels(const trtexec_flags *flags, const pliant_kernel_profile *kernels, int count,
                    double *seconds, int runs);
// The numbers of --percentile, up to a negative one.
const double *read_percentiles(const trtexec_flags *flags);

#endif
