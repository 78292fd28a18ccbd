// What the lowering of one ONNX operator sees. Lowerings fail with a message about "it", the node.
#ifndef PLIANT_ONNX_OP_H
#define PLIANT_ONNX_OP_H

#include "onnx/import.h"

// The names that one ONNX graph defines. A branch that is inlined shares its parent's IR graph.
typedef struct scope {
  struct scope *parent;
  ir_graph *graph;
  const onnx_model *model;
  map values;
  sym random_key;
  ir_node *control; // of a region: the If or Loop whose operands its captures become
} scope;

typedef struct {
  scope *scope;
  ir_graph *graph;
  sym_pool *pool;
  arena *arena;
  const onnx_node *node;
  int64_t opset;
  int variant;       // from the operator's row in its table
  ir_node **inputs;  // NULL where absent
  ir_node **outputs; // a lowering returns the first, and sets any others here
  int *variables;    // how many it has made
} op_context;

typedef struct {
  const char *name;
  ir_node *(*lower)(op_context *c);
  int variant;
  unsigned takes; // what it can be given beside tensors of the plain types
} op_row;

enum { TAKES_CODED = 1, TAKES_BUNDLES = 2, TAKES_ANY = 3 };
// A lowering may set this many outputs beyond those that its node has.
enum { SPARE_OUTPUTS = 4 };
enum { OLDEST_OPSET = 7, NEWEST_OPSET = 27 };

// Each family's table ends with a row whose name is NULL. registry.c lists the families.
// Outside the default domain, a row's name starts with its domain and a dot.
const op_row *op_find(const onnx_node *node);
// The lowering of every custom operator.
ir_node *op_custom(op_context *c);
// For a node of an opset that pliant does not read. Fails, unless it means the same in one that it
// does.
void op_check_opset(const op_context *c);
// Fails with every operator of the model that has no row.
void op_check_all_known(arena *a, const onnx_model *model);

// Lowers a graph's nodes in `s`, where its inputs are already defined, and returns its outputs.
ir_nodes scope_import(scope *s, const onnx_graph *graph);
void scope_define(scope *s, const char *name, ir_node *x);
// A value of the enclosing graph, as seen inside the region of `s`.
ir_node *scope_capture(scope *s, ir_node *outer);
// Lowers a graph that is an attribute in place, on these inputs.
ir_nodes op_inline(op_context *c, const onnx_graph *graph, ir_node *const *inputs);
// The attribute `name`, which must be a graph with this many inputs.
const onnx_graph *op_body(const op_context *c, const char *name, int inputs);

// Lowers another operator of the newest opset as a part of this one, and returns its outputs.
// `attributes` is like "axis=1 perm=0,2,1 mode=edge", or NULL to hand on the node's own.
ir_node **op_call(op_context *c, const char *op, const char *attributes, int count,
                  ir_node *const *inputs);
// The same with the inputs spelled out, and then for just the first output.
#define OP_ALL(c, op, attributes, ...) \
  op_call(c, op, attributes, COUNT_OF(((ir_node *[]){__VA_ARGS__})), (ir_node *[]){__VA_ARGS__})
#define OP(...) (*OP_ALL(__VA_ARGS__))

// A shape or an index from its parts, and the element of x at such an index.
#define AXES(...) (&(ir_axes){COUNT_OF(((sym[]){__VA_ARGS__})), {__VA_ARGS__}})
#define AT(x, ...) ir_at(x, AXES(__VA_ARGS__))

ir_node *op_constant(ir_graph *g, const onnx_tensor *t);

#define op_fail(...) fail(STATUS_MODEL, __VA_ARGS__)
#define op_unsupported(...) fail(STATUS_UNSUPPORTED, __VA_ARGS__)

// Inputs.
ir_node *op_input(const op_context *c, int k);
ir_node *op_optional(const op_context *c, int k);
// An input that must have at least this rank.
ir_node *op_input_of_rank(const op_context *c, int k, int least);
ir_node *op_float_input(const op_context *c, int k, int least_rank);
ir_node *op_index_input(const op_context *c, int k);
// An input that must have the type of `like`.
ir_node *op_input_like(const op_context *c, int k, const ir_node *like);
// Input k, if it is given, must have this shape. A size that is NULL may be anything.
ir_node *op_shaped(const op_context *c, int k, const ir_axes *shape);
// Input k must be given, and have exactly this rank.
ir_node *op_ranked(const op_context *c, int k, int rank);
bool op_wants_output(const op_context *c, int k);

// Attributes.
const onnx_attribute *op_attribute(const op_context *c, const char *name);
int64_t op_int(const op_context *c, const char *name, int64_t fallback);
double op_float(const op_context *c, const char *name, double fallback);
// The position of a string attribute in `choices`, which ends with NULL. The first is the default.
int op_choice(const op_context *c, const char *name, const char *const *choices);
// An integer that must be from 1 to 2^31.
int64_t op_positive(const op_context *c, const char *name, int64_t fallback);
dtype op_dtype(const op_context *c, const char *name, dtype fallback);
// `axis` counted from the front.
static inline int op_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    op_fail("it names axis %lld of a tensor of rank %d", (long long)axis, rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

// The elements of a small tensor. If they are not known from sizes, the run reads them back.
sym_list op_values(op_context *c, ir_node *x);
// The only element of input k.
sym op_scalar(op_context *c, int k);
// Integers that newer opsets take as input k and older ones as an attribute. Empty if neither.
sym_list op_ints(op_context *c, int k, const char *attribute);
// The same as axes of a tensor of this rank, fixed for this variant. Returns them as bits.
uint32_t op_axes(op_context *c, int k, int rank, int_list *in_order);
int64_t op_fix(const op_context *c, sym e);
// A new variable that a run sets.
sym op_variable(op_context *c, dtype type, int64_t least, const char *name);
// The element of a tensor that must have just one, as an expression that may load it.
sym op_only_element(const op_context *c, ir_node *x);

// Rules. `reason` completes "which ...", with {} for each of a and b, which may be NULL.
void op_require(const op_context *c, sym holds, const char *reason, sym a, sym b);
// Requires two sizes to be equal, and returns the simpler.
sym op_same(const op_context *c, sym a, sym b, const char *reason);
// size / parts, which must be whole.
sym op_divide(const op_context *c, sym size, sym parts);
sym op_nonnegative(const op_context *c, sym size);
// An index from the data of input k, checked against `size`.
sym op_checked(const op_context *c, int k, sym index, sym size, sym uses);

// Broadcasting. A shape is merged into `result`, and then indexed by the result's positions.
void op_broadcast(const op_context *c, ir_axes *result, const ir_axes *shape);
ir_axes op_broadcast_index(const op_context *c, const ir_axes *shape, const ir_axes *result);
// The element of x at the positions of `shape`, to which it must broadcast.
sym op_at_broadcast(const op_context *c, ir_node *x, const ir_axes *shape);

// x at its own positions, and a tensor of the type and shape of x.
sym op_element(ir_node *x);
ir_node *op_like(const ir_node *x, sym value);
// The same with x's shape and another type, and x converted to a type.
ir_node *op_typed(const ir_node *x, dtype type, sym value);
ir_node *op_cast(ir_node *x, dtype type);
ir_node *op_zeros(const op_context *c, dtype type, const ir_axes *shape);
// x as one axis, and x at one position of an axis, which is dropped.
ir_node *op_flat(ir_node *x);
ir_node *op_pick(ir_node *x, int axis, sym position);
// `size` positions of an axis, from `start`.
ir_node *op_part(ir_node *x, int axis, sym start, sym size);
// Reads back a count, which is the only element of an expression over no axes.
sym op_read_count(op_context *c, sym count);
// The flat positions of the elements of x that are not zero.
ir_node *op_nonzero(op_context *c, ir_node *x);
// The same along the last axis of a bool tensor. Rows are filled up with -1 to the length of the
// longest, or to `least`.
ir_node *op_nonzero_by_row(op_context *c, ir_node *mask, sym least);
sym op_convert(sym value, dtype from, dtype to);
// The twin of ADD, MUL, MIN or MAX for this type.
scalar_op op_for_type(scalar_op op, dtype type);
// Reduces `value`, an expression over `shape`, along `axes`. They stay, with size 1.
ir_node *op_reduce(const op_context *c, dtype type, scalar_op op, const ir_axes *shape,
                   uint32_t axes, sym value);
sym op_count(const op_context *c, const ir_axes *shape, uint32_t axes);
// x with the axes from `axis` on merged into one.
ir_node *op_merge_from(const op_context *c, ir_node *x, int axis);
// The batched product of two tensors of rank 2 or more.
ir_node *op_matmul(const op_context *c, ir_node *a, ir_node *b);
ir_axes op_drop_axes(const ir_axes *shape, uint32_t axes);
ir_axes op_slice_axes(const ir_axes *axes, int from, int to);
void op_append_axes(ir_axes *axes, const ir_axes *more);

static inline sym op_number(const op_context *c, int64_t value) { return sym_int(c->pool, value); }

#endif
