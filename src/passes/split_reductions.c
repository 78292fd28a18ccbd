// A long reduction -> partial results over pieces of it, and a reduction of those.
// A few outputs then still fill every core, and float32 sums stay accurate. The pieces depend on
// the shape alone, so results do not change with the number of threads.
#include "passes/passes.h"
#include "sym/table.h"

enum { PIECE = 512, LONG = 16 * PIECE, MOST_CHANNELS = 64, MANY_OUTPUTS = 1 << 16 };
enum { WIDE_PIECE = 128, WIDE_LONG = 8 * WIDE_PIECE, MOST_WIDE_PIECES = 512 };

typedef struct {
  ir_node *partial;
  sym exists;      // whether a term of the first level does
  sym read, items; // at the second level: a piece's partial result, and its count of terms
} split;

typedef struct {
  const pass_options *options;
  map splits; // by node
} splitter;

// A reshape before the reduction may have merged axes that are far apart in memory, as exporters do
// for a group norm. Reducing over them separately needs no division.
static void separate_merged_axis(ir_node *x) {
  int last = x->reduced.count - 1, axis = x->shape.count + last;
  sym position = sym_index(axis, x->reduced.at[last]), outer = NULL, inner = NULL;
  sym_list operations = {0};
  sym_collect(x->exprs.items[0], SYM_APPLY, &operations);
  EACH(e, operations) {
    if (!sym_is_op(*e, OP_FLOOR_DIV) || (*e)->args[0] != position || !sym_is_uniform((*e)->args[1]))
      continue;
    sym count = sym_exact_div(x->reduced.at[last], (*e)->args[1]);
    if (!count || !sym_is_const(count) || (outer && outer->value.i <= count->value.i)) continue;
    outer = count;
    inner = (*e)->args[1];
  }
  if (!outer || axis + 2 >= MAX_AXES) return;
  x->reduced.at[last] = outer;
  ir_push(&x->reduced, inner);
  x->exprs.items[0] =
      sym_replace(x->exprs.items[0], position,
                  sym_add(sym_mul(sym_index(axis, outer), inner), sym_index(axis + 1, inner)));
}

// On a CPU, pieces of about the square root keep both levels short, up to hundreds of millions of
// terms. On a GPU a piece has a block of threads, so there need only be enough to fill it.
static sym piece_length(const pass_options *options, sym total) {
  sym_pool *pool = total->pool;
  sym length =
      options->is_wide
          ? sym_max(sym_ceil_div(total, sym_int(pool, MOST_WIDE_PIECES)), sym_int(pool, WIDE_PIECE))
          : sym_max(sym_cast(sym_apply(OP_SQRT, sym_cast(total, DTYPE_F64), NULL), DTYPE_I64),
                    sym_int(pool, PIECE));
  return sym_max(sym_min(total, length), sym_int(pool, 1));
}

// A spread is split as its sum has been.
static void split_spread(ir_node *x, const split *s) {
  ir_axes index = ir_load_index(s->read);
  x->reduced = ir_source(x->exprs.items[0])->reduced;
  x->exprs.items[1] = s->items;
  x->exprs.items[2] = ir_load(ir_spread(s->partial, s->exists, x->exprs.items[2]), &index);
}

static void visit(ir_node *x, void *argument) {
  splitter *s = argument;
  const split *of_sum =
      x->kind == IR_SPREAD ? map_get(&s->splits, x->exprs.items[0]->source) : NULL;
  if (of_sum) split_spread(x, of_sum);
  if (x->kind != IR_REDUCE || x->exprs.items[0]->flags & SYM_HAS_CHECK) return;
  sym_pool *pool = x->graph->module->pool;
  sym total = ir_size(pool, &x->reduced);
  if (total->hi < (s->options->is_wide ? WIDE_LONG : LONG) || x->shape.count + 2 > MAX_RANK) return;
  // A dynamic length is taken to be long only if there are few outputs to spread it over.
  if (!sym_is_const(total) && sym_estimate(ir_size(pool, &x->shape), NULL) > MANY_OUTPUTS) return;
  separate_merged_axis(x);

  // A short first axis is left to the second level: it is the channels of a group, which lie beside
  // the groups in memory.
  int late = x->reduced.count > 1 && x->reduced.at[0]->hi <= MOST_CHANNELS;
  ir_axes early = {0};
  for (int k = late; k < x->reduced.count; k++) ir_push(&early, x->reduced.at[k]);
  total = ir_size(pool, &early);
  sym length = piece_length(s->options, total);
  ir_axes shape = {1, {sym_ceil_div(total, length)}}, second = shape;
  for (int k = 0; k < x->shape.count; k++) ir_push(&shape, x->shape.at[k]);
  if (late) ir_push(&shape, x->reduced.at[0]);
  if (late) ir_push(&second, x->reduced.at[0]);

  sym flat = sym_add(sym_mul(sym_index(0, shape.at[0]), length), sym_index(shape.count, length));
  ir_axes index = {0}, terms = ir_unflatten_index(&early, flat);
  for (int k = 1; k < shape.count; k++) ir_push(&index, sym_index(k, shape.at[k]));
  for (int k = 0; k < terms.count; k++) ir_push(&index, terms.at[k]);
  sym value = ir_expand(x, &index);
  value = sym_select(sym_lt(flat, total), value,
                     sym_constant(pool, value->type, scalar_identity(x->op)));
  ir_node *partial =
      ir_reduce(x->graph, value->type, x->op, &shape, &(ir_axes){1, {length}}, value);

  ir_axes reduced = ir_positions(&second, x->shape.count), own = ir_positions(&x->shape, 0),
          from = {1, {reduced.at[0]}};
  for (int k = 0; k < own.count; k++) ir_push(&from, own.at[k]);
  if (late) ir_push(&from, reduced.at[1]);
  x->reduced = second;
  x->exprs.items[0] = ir_at(partial, &from);
  split made = {partial, sym_lt(flat, total), x->exprs.items[0],
                sym_min(length, sym_sub(total, sym_mul(reduced.at[0], length)))};
  map_put(&s->splits, x, arena_copy(pool->arena, &made, 1, sizeof made));
}

void pass_split_reductions(ir_graph *g, const pass_options *options) {
  pass_visit(g, visit, &(splitter){options, {.arena = g->module->arena}});
}
