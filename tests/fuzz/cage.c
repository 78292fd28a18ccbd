// Stands in for the command's files, model and runs, so that no input of a fuzzer can touch the
// machine. The build renames main, exit, fopen and pliant_engine_save.
#include <getopt.h>
#include <setjmp.h>

#include "cli/support.c" // NOLINT(bugprone-suspicious-include): to free what it holds
#include "cli/trtexec/trtexec.h"
#include "fuzz.h"
#include "onnx/model.h"

int caged_main(int argc, char **argv);

static jmp_buf way_out;
static bytes every_file;
static pliant_engine *only_engine;

static text field(uint32_t number, text inner) {
  text out = {.arena = inner.arena};
  wire_put_bytes(&out, number, inner.data, inner.size);
  return out;
}

// `sizes` has a digit for each axis, or ? for one that varies.
static void add_input(text *graph, const char *name, dtype type, const char *sizes) {
  text tensor = {.arena = graph->arena}, shape = tensor, value = tensor;
  for (; *sizes; sizes++)
    wire_put_bytes(&shape, 1, (char[]){8, (char)(*sizes - '0')}, *sizes == '?' ? 0 : 2);
  wire_put_varint(&tensor, 1, type);
  wire_put_bytes(&tensor, 2, shape.data, shape.size);
  tensor = field(1, tensor);
  wire_put_bytes(&value, 1, name, strlen(name));
  wire_put_bytes(&value, 2, tensor.data, tensor.size);
  wire_put_bytes(graph, GRAPH_INPUT, value.data, value.size);
  wire_put_bytes(graph, GRAPH_OUTPUT, value.data, value.size);
}

static void make_engine(void *a) {
  text graph = {.arena = a};
  add_input(&graph, "x", DTYPE_F32, "?3");
  add_input(&graph, "n", DTYPE_I64, "?");
  add_input(&graph, "gain", DTYPE_F16, "");
  add_input(&graph, "a=b:0", DTYPE_U64, "?2?");
  add_input(&graph, "on", DTYPE_BOOL, "");
  text model = field(MODEL_GRAPH, graph);
  wire_put_bytes(&model, 8, "\x10\x12", 2); // opset 18
  fail_on(pliant_engine_load_bytes(model.data, model.size, &(pliant_options){"cpu", .threads = 1},
                                   &only_engine));
}

void caged_exit(int exit_status) {
  if (exit_status < 0 || exit_status > EXIT_USAGE) abort();
  longjmp(way_out, 1);
}

void run_caged(int argc, char **argv, bytes file) {
  arena a = {0};
  if (!only_engine && arena_try(make_engine, &a)) abort();
  arena_free(&a);
  every_file = file;
  optind = 0;
  report_failure = NULL;
  if (!setjmp(way_out)) caged_main(argc, argv);
  for (struct held *next; held; held = next) {
    next = held->next;
    if (held->memory != only_engine) free(held->memory);
    free(held);
  }
}

// NOLINTBEGIN(misc-unused-parameters)
#pragma GCC diagnostic ignored "-Wunused-parameter"

pliant_status *load_with_progress(const char *path, pliant_options options,
                                  pliant_engine **engine) {
  *engine = only_engine;
  return NULL;
}

pliant_status *caged_save(const pliant_engine *engine, const char *path) { return NULL; }

char *read_file(const char *path, size_t *size) {
  *size = every_file.size;
  return memcpy(allocate(*size, 1), every_file.data, *size);
}

// A tensor that is written must be read back the same.
static const pliant_tensor *written;

void replace_file(const char *path, const void *head, size_t head_size, const void *rest,
                  size_t rest_size) {
  char *file = memcpy(allocate(head_size + rest_size, 1), head, head_size);
  memcpy(file + head_size, rest, rest_size);
  pliant_tensor t = npy_parse(path, file, head_size + rest_size);
  if (t.type != written->type || strcmp(shape_text(&t), shape_text(written)) != 0 ||
      memcmp(t.data, written->data, rest_size) != 0)
    abort();
}

FILE *caged_open(const char *path, const char *mode) { return fmemopen(NULL, 4096, "w+"); }
void preload_nvrtc(void) {}
bool file_exists(const char *path) { return false; }
bool same_file(const char *a, const char *b) { return false; }

int command_run(const arguments *args) {
  tensor_list inputs = read_inputs(args, only_engine);
  for (written = inputs.tensors; written < inputs.tensors + inputs.count; written++)
    if (written->data) npy_write("file", written);
  return 0;
}

int command_bench(const arguments *args) { return command_run(args); }
int command_build(const arguments *args) { return 0; }
int command_inspect(const arguments *args) { return 0; }

int command_check(const arguments *args) {
  for (int k = MIN; k <= MAX; k++) parse_shapes("shapes", args->profile_shapes[k]);
  return 0;
}

// An engine file's note is read here too, from a flag that is otherwise of no use.
pliant_status *measure(const trtexec_flags *flags, pliant_engine *engine,
                       const pliant_tensor *inputs) {
  if (flags->layer_types)
    choose_shapes(flags, pliant_engine_get_info(engine), flags->layer_types, &(bool){false});
  return NULL;
}
// NOLINTEND(misc-unused-parameters)
