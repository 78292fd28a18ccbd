// pliant: compiles an ONNX model once and runs it at any shape, on CUDA GPUs and CPUs.
//
// A function that can fail returns a status: NULL for success, or an error that the caller frees.
// The library never prints, aborts or exits.
#ifndef PLIANT_H
#define PLIANT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PLIANT_VERSION "0.1.0"
#define PLIANT_API __attribute__((visibility("default")))

// The most axes that a tensor may have.
#define PLIANT_MAX_RANK 12

// The version of the library that is loaded.
PLIANT_API const char *pliant_version(void);

// ---- Errors

typedef struct pliant_status pliant_status;

typedef enum {
  PLIANT_OK,
  PLIANT_ERROR_ARGUMENT,    // the call itself is wrong
  PLIANT_ERROR_IO,          // a file can't be read or written
  PLIANT_ERROR_MODEL,       // the file is damaged, or is not a valid model
  PLIANT_ERROR_UNSUPPORTED, // the model is valid, but uses what pliant lacks
  PLIANT_ERROR_INPUT,       // an input is missing, unknown or mistyped, or holds a bad index
  PLIANT_ERROR_SHAPE,       // the inputs' sizes don't fit the model
  PLIANT_ERROR_DEVICE,      // the GPU, its driver or NVRTC is missing or failed
  PLIANT_ERROR_MEMORY,
  PLIANT_ERROR_STOPPED, // by a timeout, or because the caller asked
} pliant_code;

// All three accept NULL.
PLIANT_API pliant_code pliant_status_code(const pliant_status *status);
PLIANT_API const char *pliant_status_message(const pliant_status *status);
PLIANT_API void pliant_status_free(pliant_status *status);

// ---- Tensors

// The numbers are ONNX's.
typedef enum {
  PLIANT_FLOAT32 = 1,
  PLIANT_UINT8 = 2,
  PLIANT_INT8 = 3,
  PLIANT_UINT16 = 4,
  PLIANT_INT16 = 5,
  PLIANT_INT32 = 6,
  PLIANT_INT64 = 7,
  PLIANT_BOOL = 9,
  PLIANT_FLOAT16 = 10,
  PLIANT_FLOAT64 = 11,
  PLIANT_UINT32 = 12,
  PLIANT_UINT64 = 13,
  PLIANT_BFLOAT16 = 16,
} pliant_type;

// 0 for a number that is none of the above.
PLIANT_API size_t pliant_type_size(pliant_type type);
PLIANT_API const char *pliant_type_name(pliant_type type);

typedef struct {
  const char *name;
  pliant_type type;
  int rank;
  int64_t shape[PLIANT_MAX_RANK];
  void *data;  // row-major with no gaps; a run never writes to an input's
  bool on_gpu; // whether `data` is on the engine's GPU
} pliant_tensor;

// One element as a double, and back. For checks and test data, not for speed.
PLIANT_API double pliant_element_get(pliant_type type, const void *data, int64_t index);
PLIANT_API void pliant_element_set(pliant_type type, void *data, int64_t index, double value);

// Reads a serialised ONNX TensorProto, as in a .pb file. The result is one block: free() it.
PLIANT_API pliant_status *pliant_tensor_parse(const void *data, size_t size,
                                              pliant_tensor **tensor);

// ---- Engines

// A compiled model. Any number of threads may use one at once.
typedef struct pliant_engine pliant_engine;

// Zeroed fields, or NULL for the whole, give the defaults.
typedef struct {
  // "auto" (the default) takes CUDA where it is usable. The others never fall back:
  // "cpu", "cuda", "cuda:N", "cuda:current" (the calling thread's context, or else "cuda"), and
  // "reference", a slow, unoptimised evaluator to check results with.
  const char *device;
  // "fp32", "tf32", "fp16" or "bf16". The default is an engine file's own, or else fp32.
  const char *precision;
  // For the CPU. The default is as many as the process may use.
  int threads;
  // Names of inputs that often stay the same from run to run, up to a NULL. See `steady_key`.
  const char *const *steady_inputs;
  // Inputs and outputs that are to have another type than in the model, which is cast to and from.
  // Only names and types are read. An engine file keeps them.
  const pliant_tensor *types;
  int type_count;
  // Names of any tensors of the main graph, up to a NULL, to be the outputs in place of the
  // model's. An engine file keeps them.
  const char *const *outputs;
  // Any text, for an engine file to keep. The default is an engine file's own.
  const char *note;
  // The most bytes on the device that the runs of all the engine's contexts may hold together,
  // outputs included. The weights are not counted. The default is all that the device has.
  uint64_t memory_limit;
  // Told how far loading has come, on the loading thread: `done` of a step's `total` parts.
  // Returning false stops it.
  bool (*progress)(void *user, const char *step, int done, int total);
  void *user;
} pliant_options;

// Loads an ONNX model or an engine file. Either is mapped, and may be deleted or replaced by a
// rename. An engine file must not be written to in place while it is in use. If an ONNX file is,
// the engine still runs, but can't be saved or compile another variant.
PLIANT_API pliant_status *pliant_engine_load(const char *path, const pliant_options *options,
                                             pliant_engine **engine);
// The same from memory, which is copied.
PLIANT_API pliant_status *pliant_engine_load_bytes(const void *data, size_t size,
                                                   const pliant_options *options,
                                                   pliant_engine **engine);
// Writes an engine file, whole or not at all. Refuses to overwrite the model that it came from.
PLIANT_API pliant_status *pliant_engine_save(const pliant_engine *engine, const char *path);
// Whether `path` leads to the file that the engine was loaded from, or to its external data.
PLIANT_API bool pliant_engine_came_from(const pliant_engine *engine, const char *path);
// Free its contexts first. Accepts NULL.
PLIANT_API void pliant_engine_free(pliant_engine *engine);

// What an engine returns lives as long as it does.
typedef struct {
  const char *device;   // for people, such as "cuda:0 (NVIDIA H100 80GB HBM3)"
  int gpu;              // the CUDA ordinal, or -1
  const char *fallback; // why "auto" did not take a GPU, or NULL
  const char *precision;
  int input_count, output_count;
  // In the model's order, with no data. A size that varies is -1; so is a rank that does.
  const pliant_tensor *inputs, *outputs;
  const char *note; // from pliant_options, or ""
} pliant_engine_info;

PLIANT_API const pliant_engine_info *pliant_engine_get_info(const pliant_engine *engine);

// What the model says about itself. A text that it leaves out is "".
typedef struct {
  const char *producer, *graph_name, *domain, *description;
  int64_t version;
  const char *const *keys, *const *values;
  int count;
} pliant_metadata;

PLIANT_API pliant_metadata pliant_engine_get_metadata(const pliant_engine *engine);

// The model's name for an axis, or "". `tensor` counts the inputs, then the outputs.
PLIANT_API const char *pliant_engine_get_axis_name(const pliant_engine *engine, int tensor,
                                                   int axis);

typedef struct {
  const char *name, *op;
  const char *const *inputs, *const *outputs; // "" for one that is left out
  int input_count, output_count;
} pliant_node;

// Sets `*node` to a node of the main graph, in an order in which they can run. False past the last.
PLIANT_API bool pliant_engine_get_node(const pliant_engine *engine, int index, pliant_node *node);

// How many times the model has been compiled. It is 1 after loading, or 2 if an axis of size 1
// would change the graph. It grows only when a call changes the graph itself: a rank, the branch of
// an If on sizes, a broadcast that was not foreseen.
PLIANT_API int pliant_engine_variant_count(const pliant_engine *engine);

// The inputs, each output's shape as a formula, the rules, and the kernels. free() the result.
PLIANT_API pliant_status *pliant_engine_describe(const pliant_engine *engine, char **report);

// The outputs' types and shapes for these inputs, of which only names and shapes are read.
// A size that depends on data is -1. `outputs` has room for output_count.
PLIANT_API pliant_status *pliant_engine_output_shapes(pliant_engine *engine,
                                                      const pliant_tensor *inputs, int count,
                                                      pliant_tensor *outputs);

// ---- Checking a model's shapes

// Only names and shapes are read. A name may hold one *, which stands for any text.
typedef struct {
  const pliant_tensor *tensors;
  int count;
} pliant_shapes;

// Zeroed fields, or NULL for the whole, give the defaults.
typedef struct {
  pliant_shapes min, opt, max; // a profile to try
  bool json;
  const char *fix; // where to write the model with true declarations
} pliant_check_options;

typedef struct {
  bool ok;      // whether the model runs, and at the given shapes
  char *report; // free() it
} pliant_check_result;

// What `pliant check` does. It needs no data and no GPU. A model that can't be loaded is a finding.
PLIANT_API pliant_status *pliant_check(const char *path, const pliant_check_options *options,
                                       pliant_check_result *result);

// ---- Running

// The memory of runs, which grows to the largest so far. One thread at a time may use it.
typedef struct pliant_context pliant_context;

PLIANT_API pliant_status *pliant_context_create(pliant_engine *engine, pliant_context **context);
// Accepts NULL.
PLIANT_API void pliant_context_free(pliant_context *context);

// Zeroed fields, or NULL for the whole, give the defaults.
typedef struct {
  // Random operators give the same numbers for one seed. With none, each run takes a new one.
  bool seeded;
  uint64_t seed;
  // Leaves the outputs on the engine's GPU.
  bool outputs_on_gpu;
  // Gives the memory of an output once its shape is known, or NULL to fail the run. It may overlap
  // an input. If it is called again for an output in one run, the later call stands. Memory on
  // the GPU is written after the work that is queued on CUDA's legacy default stream by then.
  void *(*allocate)(void *user, int output, size_t size);
  void *user;
  // Runs the kernels one at a time, and times each for pliant_context_profile.
  bool profile;
  // Unless it is 0, a promise that the steady inputs hold the same values as in every other run of
  // this context with this key. What depends only on them is then kept from one run to the next.
  uint64_t steady_key;
  // Queues the run on `stream`, a CUstream or cudaStream_t, and returns without waiting for it. It
  // still waits for sizes that depend on data, and for outputs on the host. Nothing is ordered
  // after the legacy default stream. A bad index is reported by pliant_context_wait, or else by a
  // later run. The stream may be capturing a graph if nothing has to be waited for: that graph is
  // valid as long as the context, and must not run beside the context's other work.
  // On the CPU, both are ignored.
  bool on_stream;
  void *stream;
  // The run fails with PLIANT_ERROR_STOPPED after this many seconds, or once `should_stop(user)`,
  // which the running thread calls about ten times a second, is true. Kernels that have been
  // queued on a GPU still finish.
  double timeout;
  bool (*should_stop)(void *user);
} pliant_run_options;

// Runs the model on named inputs, in any order, and waits for it. Sets `*outputs` to output_count
// tensors. They, and their data unless `allocate` gave it, last until the context's next run.
// Inputs on the GPU are read after the work that is queued on CUDA's legacy default stream.
// After an error the context and the engine still work.
PLIANT_API pliant_status *pliant_run(pliant_context *context, const pliant_tensor *inputs,
                                     int count, const pliant_run_options *options,
                                     const pliant_tensor **outputs);

// Stops the context's run, as a timeout does. Any thread or a signal handler may call it. It has no
// effect on a run that starts later.
PLIANT_API void pliant_context_cancel(pliant_context *context);

// Waits for the context's runs on a stream, and reports a bad index in them.
PLIANT_API pliant_status *pliant_context_wait(pliant_context *context);

// Memory on the engine's device, for a program that has no CUDA calls of its own. Free it before
// the context. The copy is between the host and such memory, and is complete when it returns.
PLIANT_API pliant_status *pliant_memory_allocate(pliant_context *context, size_t size,
                                                 void **memory);
PLIANT_API void pliant_memory_free(pliant_context *context, void *memory);
PLIANT_API pliant_status *pliant_memory_copy(pliant_context *context, void *to, const void *from,
                                             size_t size, bool to_device);

// For `allocate` to call: the name, type, shape and place of the output that it is asked for.
PLIANT_API pliant_tensor pliant_context_pending_output(const pliant_context *context, int output);

typedef struct {
  const char *kind; // "conv", "matmul", "attention", "map" and so on
  const char *node; // the ONNX node at its heart
  double seconds, flops;
  double bytes;                  // of the tensors that it reads and writes, each counted once
  double most_flops, most_bytes; // that the device can do in a second, or 0 if not known
  const char *const *sources;    // the ONNX nodes whose arithmetic it does
  int source_count;
} pliant_kernel_profile;

// The kernels of the last run, if that was profiled. They last until the context's next run.
PLIANT_API int pliant_context_profile(const pliant_context *context,
                                      const pliant_kernel_profile **kernels);

// The kernels and the tensors between them as JSON, with the sizes of the last run if there was
// one. docs/c.md has the keys. free() the result.
PLIANT_API pliant_status *pliant_context_describe_graph(const pliant_context *context, char **json);

// ---- Batching

// A proof that calls can be joined along the first axis of every input, and cut apart along that of
// every output, so that each gets what it would get alone, but for rounding. Any number of threads
// may use one at once.
typedef struct pliant_batching pliant_batching;

// If there is no such proof, fails with PLIANT_ERROR_UNSUPPORTED and names what stands in the way.
PLIANT_API pliant_status *pliant_batching_prove(const pliant_engine *engine,
                                                pliant_batching **proof);
// Whether the proof holds for these inputs, of which only names and shapes are read. It must hold
// for each of the calls, and for the joined one.
PLIANT_API bool pliant_batching_covers(const pliant_batching *proof, const pliant_tensor *inputs,
                                       int count);
// Free it before its engine. Accepts NULL.
PLIANT_API void pliant_batching_free(pliant_batching *proof);

// ---- Custom operators

// A single number is a list of one.
typedef struct {
  const char *name, *string; // `string` may be NULL
  const int64_t *ints;
  const float *floats;
  int int_count, float_count;
} pliant_attribute;

// One run of one node. It lasts until the operator returns.
typedef struct {
  const pliant_tensor *inputs, *outputs; // the outputs have their shapes and their memory
  const pliant_attribute *attributes;
  int input_count, output_count, attribute_count;
  void *stream; // to queue the work on, if the tensors are on a GPU
} pliant_operator_call;

typedef struct {
  const char *domain, *name; // as in the model's nodes
  // The inputs' and outputs' shapes, such as "[N, T], [K] -> [N, T - K + 1], int64[N]".
  // docs/custom-operators.md has the syntax.
  const char *shapes;
  // Fills the outputs, and returns NULL or why it failed. Many threads may call it at once.
  const char *(*run)(void *user, const pliant_operator_call *call);
  void *user;
  // Whether it takes tensors on the engine's GPU. If not, they are copied to the host and back.
  bool takes_gpu_tensors;
} pliant_operator;

// Adds an operator for as long as the process lives. The strings are copied. Fails if there is one
// of that name.
PLIANT_API pliant_status *pliant_register_operator(const pliant_operator *definition);

#ifdef __cplusplus
}
#endif

#endif
