// The `pliant` command. It is a client of pliant.h like any other.
#ifndef PLIANT_CLI_CLI_H
#define PLIANT_CLI_CLI_H

#include <stdarg.h>
#include <stdio.h>

#include "pliant.h"

enum { EXIT_FAULT = 1, EXIT_USAGE = 2 };

// Tensors with their data.
typedef pliant_shapes tensor_list;

typedef struct {
  const char *model;
  pliant_options engine;
  pliant_run_options run;
  const char **inputs;
  int input_count;
  const char *output, *expect, *html;
  double rtol, atol, seconds;
  bool profile, json, compare;
  const char *profile_shapes[3], *fix; // min, opt and max
} arguments;

// Each returns the exit status.
int command_run(const arguments *args);
int command_build(const arguments *args);
int command_check(const arguments *args);
int command_inspect(const arguments *args);
int command_bench(const arguments *args);
int command_trtexec(int argc, char **argv);

// compare.c: `run --compare`, for outputs that `engine` has given.
int compare_with_cpu(const arguments *args, const pliant_engine *engine, tensor_list inputs,
                     const pliant_tensor *outputs);

// bench.c: each kernel's best time over a few runs. Sets `*count`.
pliant_kernel_profile *best_kernel_times(pliant_context *context, tensor_list inputs,
                                         pliant_run_options options, int *count);

// nvrtc.c: lets the library find an NVRTC that pip installed beside the command.
void preload_nvrtc(void);

// support.c. The command ends on any error, so these print it and exit.
_Noreturn void die(int exit_status, const char *format, ...) __attribute__((format(printf, 2, 3)));
void check(pliant_status *status);
// Replaces how `die` reports. It must exit.
extern void (*report_failure)(const char *message);
// Zeroed memory, and a formatted string. Both last until the command ends.
void *allocate(size_t count, size_t size);
char *format_string(const char *format, ...) __attribute__((format(printf, 1, 2)));
char *format_list(const char *format, va_list args);
// Makes memory from malloc last as long.
void *hold(void *memory);
// Gives the new number of arguments.
int drop_line_ends(int argc, char **argv);
// A path as it was typed, or with / for \ unless there is a file of that very name.
const char *native_path(const char *path);
bool starts_with_drive(const char *path);
// The length of the valid UTF-8 sequence that starts here, or 0.
int character_length(const unsigned char *c);
// Prints text from a model, with control characters made harmless.
void print_text(FILE *to, const char *text);
pliant_engine *open_engine(const char *path, const pliant_options *options);
// Loads the model and says which device it is on.
pliant_engine *load_engine(const arguments *args);
pliant_context *create_context(pliant_engine *engine);
bool is_float(pliant_type type);
int64_t element_count(const pliant_tensor *t);
const char *shape_text(const pliant_tensor *t);
// Orders doubles, for qsort.
int by_value(const void *a, const void *b);
double now(void);

// files.c
char *read_file(const char *path, size_t *size);
// Writes a new file in two pieces, and renames it. A link of that name is not followed.
void replace_file(const char *path, const void *head, size_t head_size, const void *rest,
                  size_t rest_size);
void make_folders(const char *path);
bool file_exists(const char *path);
bool same_file(const char *a, const char *b);

// inputs.c: the tensors that -i names.
tensor_list read_inputs(const arguments *args, const pliant_engine *engine);
// Whether read_inputs has read this file.
bool is_input_file(const char *path);
// 1x80x200, 1,80,200, (1, 80, 200) or scalar.
bool parse_shape(const char *text, pliant_tensor *t);
// trtexec's syntax: name:1x3x224,other:scalar. `given` may be NULL.
pliant_shapes parse_shapes(const char *option, const char *given);
// Takes off the quotes that a name may sit in.
const char *unquoted(const char *name, int length);
void fill_randomly(pliant_tensor *t, unsigned short state[3]);
// A .npy or .pb file. Of a .npz file, the array of this name, or else the only one.
pliant_tensor read_tensor(const char *path, const char *name);
// Gives the tensor memory for its shape.
void allocate_data(pliant_tensor *t);

// progress.c
pliant_status *load_with_progress(const char *path, pliant_options options, pliant_engine **engine);

// npy.c
bool npy_detect(const char *data, size_t size);
pliant_tensor npy_parse(const char *path, const char *data, size_t size);
void npy_write(const char *path, const pliant_tensor *t);

// npz.c
typedef struct {
  const char *archive, *name, *packed;
  uint64_t packed_size, size;
  uint32_t crc;
  int method;
} npz_member;

bool npz_detect(const char *data, size_t size);
// One or more arrays, up to one with no name.
npz_member *npz_list(const char *path, const char *data, size_t size);
pliant_tensor npz_read(const npz_member *m);

#endif
