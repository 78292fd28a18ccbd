// The graph. A node is a tensor, defined by expressions for one of its elements.
//
// In a node's expressions, loop axes 0 to shape.count - 1 are its own axes, the next
// reduced.count are those that it reduces, and a load's source is another node of the same graph.
// All data movement and element-wise arithmetic is one kind, IR_MAP, so fusing is substituting.
// A load that falls outside its tensor gives an unspecified value and does no harm.
#ifndef PLIANT_IR_IR_H
#define PLIANT_IR_IR_H

#include "base/file.h"
#include "sym/rules.h"

// A shape, or an index into one. Starts zeroed.
typedef struct {
  int count;
  sym at[MAX_AXES];
} ir_axes;

typedef enum {
  IR_INPUT,
  IR_CONSTANT,
  IR_MAP,       // exprs: the value
  IR_REDUCE,    // exprs: the value, combined by `op` over the reduced axes
  IR_SPREAD,    // exprs: a load of a REDUCE with the same axes, which is a sum. Each of its terms
                // is the sum of some items: then their count, and their own spread. It gives the
                // items' squared distances from their mean, summed. Only passes make it
  IR_SCAN,      // exprs: the value, combined by `op` from the start of the last axis up to here
  IR_SCATTER,   // exprs: the first value; then, over the reduced axes alone, an update and its
                // index. `op` combines the two, or is OP_NONE. An index of -1 drops the update
  IR_NORMALIZE, // exprs: the value, normalised along the last axis
  IR_CONTRACT,  // exprs: loads A and B, whose product is summed. Only B uses the last axis. Matrix
                // products and convolutions are this. A is 0 outside its tensor on `padded` axes
  IR_ATTENTION, // exprs: the score in terms of SYM_RESULT = Q.K, then loads Q, K and V. The shape
                // is (..., query, value channel), and the reduced axes are (key, channel)
  IR_READ,      // reads operands[0] back into its `variables`; it has no value of its own
  IR_IF,        // runs regions[0] if `condition` holds, else regions[1]
  IR_LOOP,      // runs regions[0] up to `trips` times, while `condition` and then its own hold
  IR_CALL,      // has the program's own code, `callee`, make its yields from its operands
  IR_YIELD,     // one result of the control operands[0]; its unknown sizes are variables
} ir_kind;

typedef enum { NORM_LAYER, NORM_RMS, NORM_SOFTMAX, NORM_LOG_SOFTMAX } ir_norm;

typedef struct ir_node ir_node;
typedef struct ir_graph ir_graph;
typedef LIST(ir_node *) ir_nodes;
typedef LIST(const char *) ir_origins;

// The inputs of each region are the node's operands. A Loop's first `carried` operands are replaced
// by its region's first outputs on each trip; the region's other outputs are stacked.
typedef struct {
  ir_graph *regions[2];
  sym condition, trips;
  sym iteration; // the variable that counts a Loop's trips
  int carried;
  ir_nodes yields;
  const struct custom_call *callee;
} ir_control;

struct ir_node {
  ir_graph *graph;
  ir_kind kind;
  dtype type;
  const char *origin;  // the name of the ONNX node or tensor that it came from
  ir_origins absorbed; // those of the nodes that have been fused into it
  ir_axes shape, reduced;
  sym_list exprs;
  scalar_op op;
  ir_norm norm;
  double epsilon;
  uint32_t padded;
  const void *data;          // of a constant: row-major, and not always aligned
  bool owns_data;            // whether that data was made for this node alone
  const sym *elements;       // of a small tensor whose every element is a uniform expression
  const sym *variables;      // that hold its elements, once it has been read back
  const sym *size_variables; // of a yield or a carried input: per axis, one that it sets, or NULL
  sym after;                 // a late assumption that must be checked before it runs, or NULL
  ir_nodes operands;         // tensors that are used whole
  ir_control *control;
  bool may_collide;     // of a scatter: two updates may have one index, and then the last stands
  bool lists_positions; // of a scatter: it lists where a mask is true, and their count is its size
  bool clears_nan;      // of attention: a weight that is NaN counts as 0
  bool narrow;          // may be stored in 16 bits, or multiplied in less than float32
};

// Where an index that comes from data is checked.
typedef struct {
  const char *origin;
  const char *indices; // the name of the tensor that holds them
  sym size;            // of the axis
} ir_site;

// One variant of a model.
typedef struct {
  arena *arena;
  sym_pool *pool;
  sym seed;
  sym rows; // the first size of every input, or NULL if each has its own
  LIST(ir_site) sites;
  const mapped_files *files; // that constants may lie in
  ir_graph *main;
  double
      fold_credit; // what its weights have added to the folding of constants, less what that used
  map named;       // the main graph's nodes as imported, by their ONNX names
} ir_module;

struct ir_graph {
  ir_module *module;
  ir_nodes nodes; // each after those that it uses
  ir_nodes inputs, outputs;
  sym condition; // of a Loop's region: whether to go on
  rule_set *rules;
  const char *origin; // given to new nodes and rules
  map known;          // nodes by content, to share equal ones
};

// Tensors of at most this many elements are followed element by element.
enum { MAX_TRACKED = 64 };
// The most elements that a run reads back from one tensor.
enum { MAX_READ = 1024 };

ir_module *ir_module_new(arena *a);
ir_graph *ir_graph_new(ir_module *module, rule_set *rules);

void ir_push(ir_axes *axes, sym e);
// The positions on loop axes first, first + 1, ... with these extents.
ir_axes ir_positions(const ir_axes *shape, int first);
sym ir_size(sym_pool *pool, const ir_axes *shape);
// The number of elements, or -1 if it is not a constant.
int64_t ir_static_size(const ir_axes *shape);
// Whether every size is a constant. A shape of 0 elements need not be.
bool ir_is_static(const ir_axes *shape);
bool ir_same_axes(const ir_axes *a, const ir_axes *b);
// Row-major position of `index` in `shape`, and its inverse.
sym ir_flatten_index(sym_pool *pool, const ir_axes *shape, const ir_axes *index);
ir_axes ir_unflatten_index(const ir_axes *shape, sym flat);

static inline ir_node *ir_source(sym load) { return (ir_node *)load->source; }
ir_axes ir_load_index(sym load);
// A load of x, as it stands.
sym ir_load(ir_node *x, const ir_axes *index);
// The value of x at `index`: a load, or something cheaper that is known to equal it.
sym ir_at(ir_node *x, const ir_axes *index);
// The same, or `fill` outside x.
sym ir_at_padded(ir_node *x, const ir_axes *index, sym fill);
// Whether `value`, put for a load at `index`, would leave an index from data unchecked.
bool ir_drops_checks(sym value, const ir_axes *index);
// The value of a map with `index` put in for its axes.
sym ir_expand(const ir_node *x, const ir_axes *index);
// If e is a load of a map, the map's value there. Else e.
sym ir_one_level(sym e);
// e with the same done, up to `most` times in all, to each load whose index uses all of `axes`.
sym ir_opened(sym e, uint32_t axes, int most);

// Builders. Each may return an existing node that has the same value.
ir_node *ir_add(ir_graph *g, ir_node node);
ir_node *ir_input(ir_graph *g, dtype type, const ir_axes *shape);
// `data` must outlive the module.
ir_node *ir_constant(ir_graph *g, dtype type, const ir_axes *shape, const void *data);
ir_node *ir_from_elements(ir_graph *g, dtype type, const ir_axes *shape, const sym *elements);
ir_node *ir_map(ir_graph *g, dtype type, const ir_axes *shape, sym value);
ir_node *ir_reduce(ir_graph *g, dtype type, scalar_op op, const ir_axes *shape,
                   const ir_axes *reduced, sym value);
ir_node *ir_spread(ir_node *sum, sym items, sym spread);
ir_node *ir_scan(scalar_op op, ir_node *x);
ir_node *ir_scatter(ir_node *base, scalar_op op, const ir_axes *domain, const ir_axes *index,
                    sym update);
ir_node *ir_normalize(ir_node *x, int axis, ir_norm norm, double epsilon);
ir_node *ir_contract(const ir_axes *shape, const ir_axes *reduced, sym a, sym b, uint32_t padded);

// A reduction over a few elements as one expression. `first` is its first loop axis.
sym ir_unroll(scalar_op op, const ir_axes *reduced, int first, sym value);

// Gives back the memory of a constant whose data has been copied or used up. What lies in a file
// can still be read. Its own data is let go only if this was its `last_use`.
void ir_let_go(const ir_node *constant, bool last_use);

// The terms of a pool or a depthwise convolution: a load, perhaps padded, and perhaps weighted.
typedef struct {
  sym load, weight;
  ir_axes margins;
  float fill;
} ir_window;

bool ir_match_window(scalar_op op, sym value, ir_window *w);

// Views. Axis k of a transpose is axis order[k] of x. A reshape needs equal sizes.
ir_node *ir_transpose(ir_node *x, const int *order);
ir_node *ir_move_axis(ir_node *x, int from, int to);
ir_node *ir_reshape(ir_node *x, const ir_axes *shape);
// Whether the node only moves data: it is one load, whose index reads no tensor.
bool ir_is_view(const ir_node *x);
// If the node is a view, but 0 wherever one of some margins is negative, its load. Else NULL.
// Adds those to `margins` unless that is NULL.
sym ir_zero_padded_load(const ir_node *x, ir_axes *margins);

// Adds to `origins` each of x's that it does not yet hold.
void ir_collect_origins(const ir_node *x, ir_origins *origins);
// Adds to `sources` each node that x uses and that it does not yet hold.
void ir_collect_sources(const ir_node *x, ir_nodes *sources);
// Calls `visit` on each region of the graph, innermost first, and then on the graph.
void ir_each_graph(ir_graph *g, void (*visit)(ir_graph *, void *), void *argument);

#endif
