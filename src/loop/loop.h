// The loop IR that every device compiles: kernels over buffers, in stages.
//
// A kernel's expressions are those of the graph, but each load has a loop_buffer as its source and
// a flat address as its index. A second argument, if there is one, is the buffer's length: the
// address may then be out of range, which must do no harm.
#ifndef PLIANT_LOOP_LOOP_H
#define PLIANT_LOOP_LOOP_H

#include "ir/ir.h"

typedef enum {
  BUFFER_TEMPORARY,
  BUFFER_CONSTANT,
  BUFFER_INPUT,
  BUFFER_OUTPUT,
  BUFFER_YIELD, // filled by an If or a Loop
} buffer_role;

typedef struct {
  int id; // unique in the module
  buffer_role role;
  dtype type;
  ir_axes shape;
  int order[MAX_AXES]; // its axes from the outermost; in order unless it is a temporary
  sym length;          // in elements
  const ir_node *node;
  int stage;
  struct loop_kernel *writer;
} loop_buffer;

typedef LIST(loop_buffer *) loop_buffers;

typedef struct {
  loop_buffer *buffer;
  sym address, value;
} loop_store;

// An operand of a matrix product. Its address is affine in every axis but the batch axes.
typedef struct {
  loop_buffer *buffer;
  sym address;
} loop_operand;

// Operand A is 0 unless 0 <= position < limit. The position is affine as its address is.
typedef struct {
  sym position, limit;
} loop_bound;

// The bound that holds where `margin` is 0 or more.
static inline loop_bound loop_margin_bound(sym margin) {
  return (loop_bound){margin,
                      sym_int(margin->pool, min64(max64(margin->hi, 0), INT64_MAX / 4) + 1)};
}

// Axes that have extent 1 are dropped, and neighbours are merged where the addresses allow it.
// What is left is, with the axes in memory order and at least two of them in `shape`:
//
// clang-format off
//   kind       shape                    reduced          SYM_RESULT in the stores
//   MAP        any                      -                -
//   SCATTER    the updates              -                -  (one store; a negative address drops it)
//   REDUCE     any                      one or more      `value` combined by `op`
//   SCAN       rows..., along           -                the running combination of `value`
//   NORMALIZE  rows..., along           -                the normalised `value`
//   CONTRACT   batch..., rows..., col   taps..., inner   the sum of A * B; A is contiguous in inner
//   ATTENTION  batch..., query, col     key, inner       softmax(`value`) * V, where A is Q, B is K,
//                                                        and `value` has Q.K as its own SYM_RESULT
// clang-format on
typedef struct loop_kernel {
  ir_kind kind;
  const ir_node *node; // has its op, norm, epsilon and origin
  int stage, order;
  ir_axes shape, reduced;
  sym value;
  sym items, spread; // REDUCE: if set, it is also an IR_SPREAD, whose value is SYM_RESULT 1
  ir_origins origins;
  LIST(loop_store) stores;
  bool reduces_inner; // REDUCE: consecutive terms are nearer in memory than consecutive results
  uint32_t batched;   // CONTRACT: the node's axes that become batch axes
  int batch_axes;
  loop_operand a, b, v;
  LIST(loop_bound) bounds;
  bool weights; // CONTRACT: B is a constant of static shape, to be packed once
  sym b_inner;  // B is 0 from here on along inner
} loop_kernel;

// What happens between two stages: a read-back, an If or a Loop.
typedef struct {
  const ir_node *node;
  loop_buffers operands, yields;
  struct loop_program *regions[2];
} loop_control;

// Kernels whose sizes are all known when the first starts.
typedef struct {
  rule_list rules;
  LIST(loop_kernel *) kernels;
  LIST(loop_control) controls;
} loop_stage;

typedef struct loop_program {
  const ir_graph *graph;
  loop_buffers inputs, outputs, buffers;
  LIST(loop_stage) stages;
} loop_program;

typedef struct {
  bool plain; // one unfused kernel per node, over row-major buffers, for the reference evaluator
  dtype narrow_type; // what narrow tensors are stored as
  // Operands of products must have the type that they are multiplied in, and rows of whole, aligned
  // runs of this many bytes. With 0, A need only be contiguous, and B may have any strides.
  int operand_bytes;
  // Whether narrow operands are multiplied in pairs of terms, and only by weights or in attention.
  bool pairs_terms;
  bool products_transpose; // whether a contraction stores in any order at little cost
  bool queries_adjoin;     // whether attention would read a mask along its queries
  // Per input of the main graph, or NULL. If set, the first stage has only what follows from these
  // and from the inputs' sizes, and makes no output.
  const bool *steady_inputs;
} loop_options;

// Runs under arena_try.
loop_program *loop_lower(const ir_module *module, const loop_options *options);

static inline loop_buffer *loop_source(sym load) { return (loop_buffer *)load->source; }

// Whether what is stored in it may come from quick forms of the functions.
static inline bool loop_may_be_rough(const loop_buffer *b) {
  return b->node->narrow && dtype_size(b->type) == 2;
}
// Whether a small error in its arguments could change it by much.
bool loop_needs_exact_arguments(sym x);

// Adds to `buffers` each one that the kernel reads and that it does not yet hold.
void loop_collect_reads(const loop_kernel *k, loop_buffers *buffers);
// The stride of an affine expression along an axis, and its value at position 0 of `axes`.
sym loop_stride(sym e, int axis);
sym loop_origin(sym e, uint32_t axes);
// How many steps along a product's row axis do to A what one along the tap axis does, or 0.
int64_t loop_tap_shift(const loop_kernel *k, int tap, int row);
// The floating-point operations of a product; 0 for any other kernel.
sym loop_flops(const loop_kernel *k);
// The bytes that it must read and write, if it moves each just once.
sym loop_bytes(const loop_kernel *k);
const char *loop_kernel_name(const loop_kernel *k);

// A CONTRACT's constant B as numbers: `batches` matrices of `taps` * `inner` by `columns`.
typedef struct {
  const void *data;
  dtype type;
  int64_t batches, taps, inner, columns;
  int64_t inner_stride, column_stride;
  const int64_t *batch_offsets, *tap_offsets;
  int64_t length; // of the data, in elements
} loop_weights;

// A view can repeat a constant without end. What does is left to the run, and its memory limit.
static inline bool loop_may_pack(const loop_buffer *constant, double elements) {
  return elements <= 0x1p16 + 16 * (double)constant->length->value.i;
}

loop_weights loop_describe_weights(const loop_kernel *k);
// Bytes that are equal only if the weights are. They hold the data's address.
text loop_weights_key(arena *a, const loop_weights *w);

static inline float loop_weight(const loop_weights *w, int64_t batch, int64_t tap, int64_t inner,
                                int64_t column) {
  int64_t at = w->batch_offsets[batch] + w->tap_offsets[tap] + inner * w->inner_stride +
               column * w->column_stride;
  // They are packed before any call is checked, also in a branch whose sizes can never fit.
  if ((uint64_t)at >= (uint64_t)w->length) return 0;
  if (w->type != DTYPE_F32) return (float)dtype_load(w->type, w->data, at).f;
  float value;
  memcpy(&value, (const char *)w->data + at * 4, sizeof value);
  return value;
}

#endif
