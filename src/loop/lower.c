// Turns each node into a kernel, or into one more store of the kernel that makes its input.
#include "loop/lowering.h"

// Bound the size of a kernel.
enum { MOST_STORES = 12, LARGEST_COST = 400, LARGEST_TRANSPOSE = 12 };
// Bounds the stack: a view that waits is lowered from within the node that reads it.
enum { MOST_WAITING = 8 };

static void lower_node(lowering *l, const ir_node *x);
static loop_program *lower_graph(const ir_graph *g, const loop_options *options, int *buffer_count);

loop_buffer *lower_buffer_of(lowering *l, const ir_node *x) {
  if (!map_get(&l->buffers, x)) lower_node(l, x);
  return map_get(&l->buffers, x);
}

static loop_kernel *new_kernel(lowering *l, const ir_node *x, ir_kind kind, const ir_axes *shape) {
  loop_kernel *k = NEW(l->arena, loop_kernel, 1);
  *k = (loop_kernel){kind, x, map_get_index(&l->stages, x), l->next_order++, *shape};
  PUSH(l->arena, l->kernels, k);
  return k;
}

static sym own_address(const loop_buffer *b) {
  ir_axes index = ir_positions(&b->shape, 0);
  return lower_address(b, &index);
}

static void add_store(lowering *l, loop_kernel *k, loop_buffer *b, sym address, sym value) {
  PUSH(l->arena, k->stores, (loop_store){b, address, value});
  if (b->writer && b->writer != k) map_put(&l->was_read, b->writer, k);
  b->writer = k;
  ir_collect_origins(b->node, &k->origins);
  loop_buffers reads = {0};
  loop_collect_reads(k, &reads);
  EACH(read, reads)
    if ((*read)->writer && (*read)->writer != k) map_put(&l->was_read, (*read)->writer, k);
}

// Replaces each load of what the kernel stores by the stored value.
static sym forward_store(sym_rewriter *rewriter, sym e) {
  if (e->kind != SYM_LOAD) return e->flags & SYM_HAS_DATA ? NULL : e;
  const loop_kernel *k = rewriter->context;
  EACH(store, k->stores)
    if (store->buffer == loop_source(e)) return store->value;
  return NULL;
}

static bool can_host(const loop_kernel *k, const loop_buffer *b, const sym_list *loads) {
  if (k->stage != b->stage || k->kind == IR_SCATTER || k->stores.count == MOST_STORES) return false;
  // A sum of narrow integers wraps only when it is stored.
  if (k->kind != IR_MAP && !dtype_is_float(k->node->type) && k->node->type != DTYPE_I64)
    return false;
  sym address = own_address(b);
  EACH(load, *loads) {
    const loop_buffer *source = loop_source(*load);
    if (source->writer != k) continue;
    if ((*load)->args[0] != address || source->length != b->length) return false;
    EACH(store, k->stores)
      if (store->buffer == source && store->address != k->stores.items[0].address) return false;
  }
  return true;
}

// The last kernel that `value` waits for, if it reads that kernel's results only at b's own
// address. Failing that, a product that nothing waits for yet, which can then run later.
static loop_kernel *find_host(const lowering *l, const loop_buffer *b, sym value, bool *is_last) {
  sym_list loads = {0};
  sym_collect(value, SYM_LOAD, &loads);
  loop_kernel *last = NULL, *movable = NULL;
  EACH(load, loads) {
    loop_kernel *writer = loop_source(*load)->writer;
    if (!writer || writer->stage != b->stage) continue;
    if (!last || writer->order > last->order) last = writer;
    if (writer->kind == IR_CONTRACT && !map_get(&l->was_read, writer) &&
        can_host(writer, b, &loads))
      movable = writer;
  }
  *is_last = last && can_host(last, b, &loads);
  return *is_last ? last : movable;
}

static void move_to_end(lowering *l, loop_kernel *k) {
  int at = l->kernels.count - 1;
  while (l->kernels.items[at] != k) at--;
  for (; at + 1 < l->kernels.count; at++) l->kernels.items[at] = l->kernels.items[at + 1];
  l->kernels.items[at] = k;
  k->order = l->next_order++;
}

// `as_read` is b, or b with its axes in the order in which a product has them.
static bool try_attach(lowering *l, loop_buffer *b, const loop_buffer *as_read, sym value) {
  bool is_last;
  loop_kernel *host = find_host(l, as_read, value, &is_last);
  if (!host || (as_read != b && host->kind != IR_CONTRACT)) return false;
  sym address = host->stores.items[0].address;
  ir_axes in_memory = {0}, index = {0};
  for (int k = 0; k < b->shape.count; k++) ir_push(&in_memory, b->shape.at[as_read->order[k]]);
  ir_axes position = ir_unflatten_index(&in_memory, address);
  for (int k = 0; k < b->shape.count; k++) index.at[as_read->order[k]] = position.at[k];
  value = lower_tidy_loads(sym_substitute(value, index.at));
  value = sym_rewrite(value, forward_store, host);
  if (as_read != b) address = lower_address(b, &index);
  if (sym_cost(value) > LARGEST_COST || (as_read != b && sym_cost(address) > LARGEST_TRANSPOSE))
    return false;
  add_store(l, host, b, address, value);
  if (!is_last) move_to_end(l, host);
  return true;
}

// An output is row-major, and a convolution's channels come last.
static bool try_attach_transposed(lowering *l, loop_buffer *b, sym value) {
  sym load = lower_main_load(value, ~0U);
  if (!l->options->products_transpose || b->role != BUFFER_OUTPUT || !load) return false;
  loop_buffer as_read = *b;
  lower_sort_axes(load->args[0], b->shape.at, 0, b->shape.count, as_read.order);
  return try_attach(l, b, &as_read, value);
}

void lower_fill(lowering *l, loop_buffer *b, sym value) {
  if (try_attach(l, b, b, value) || try_attach_transposed(l, b, value)) return;
  loop_kernel *k = new_kernel(l, b->node, IR_MAP, &b->shape);
  k->stage = b->stage;
  add_store(l, k, b, own_address(b), value);
}

static void move_last(loop_buffer *b, int axis) {
  for (int k = 0; k + 1 < b->shape.count; k++) {
    if (b->order[k] != axis) continue;
    b->order[k] = b->order[k + 1];
    b->order[k + 1] = axis;
  }
}

static bool is_output(const lowering *l, const ir_node *x) {
  EACH(output, l->program->graph->outputs)
    if (*output == x) return true;
  return false;
}

// Whether only a map that makes an output reads x, so that rounding it would gain little.
static bool is_only_shown(const lowering *l, const ir_node *x) {
  const ir_node *reader = map_get(&l->readers, x);
  return reader && reader != x && reader->kind == IR_MAP && is_output(l, reader);
}

static bool keeps_last_axis(ir_kind kind) {
  return kind == IR_SCAN || kind == IR_NORMALIZE || kind == IR_ATTENTION;
}

// The buffer of a computed node, laid out as `guide`, an address over its axes, is.
static loop_buffer *result_buffer(lowering *l, const ir_node *x, sym guide) {
  bool whole = l->options->plain || map_get(&l->whole, x);
  dtype type = x->type;
  if (!whole && dtype_widened(type) == DTYPE_F32)
    type = x->narrow && !is_only_shown(l, x) ? l->options->narrow_type : DTYPE_F32;
  loop_buffer *b =
      lower_new_buffer(l, x, is_output(l, x) ? BUFFER_OUTPUT : BUFFER_TEMPORARY, type, &x->shape);
  map_put(&l->buffers, x, b);
  if (whole) return b;
  if (guide)
    lower_sort_axes(guide, x->shape.at, 0, x->shape.count - keeps_last_axis(x->kind), b->order);
  if (x->kind == IR_MAP || x->kind == IR_REDUCE) move_last(b, map_get_index(&l->inner_axes, x));
  return b;
}

static sym guide_of(const ir_node *x, sym value) {
  sym load = lower_main_load(value, (1U << x->shape.count) - 1);
  return load ? load->args[0] : NULL;
}

static void lower_scatter(lowering *l, const ir_node *x) {
  ir_axes shift = {0}, index = {0};
  for (int k = 0; k < x->reduced.count; k++)
    shift.at[x->shape.count + k] = sym_index(k, x->reduced.at[k]);
  sym base = lower_expression(l, x->exprs.items[0]), inside = sym_int(l->pool, 1);
  sym update = sym_substitute(lower_expression(l, x->exprs.items[1]), shift.at);
  for (int k = 0; k < x->shape.count; k++) {
    ir_push(&index, sym_substitute(lower_expression(l, x->exprs.items[2 + k]), shift.at));
    inside = sym_and(inside, sym_within(index.at[k], x->shape.at[k]));
  }
  loop_buffer *b = result_buffer(l, x, NULL);
  lower_fill(l, b, base);
  add_store(l, new_kernel(l, x, IR_SCATTER, &x->reduced), b,
            sym_select(inside, lower_address(b, &index), sym_int(l->pool, -1)), update);
}

static void lower_computed(lowering *l, const ir_node *x) {
  sym value = x->kind == IR_CONTRACT ? NULL : lower_expression(l, x->exprs.items[0]);
  if (x->kind == IR_MAP) {
    lower_fill(l, result_buffer(l, x, guide_of(x, value)), value);
    return;
  }
  // The operands come first, since they may need kernels of their own.
  loop_kernel draft = {x->kind, x, map_get_index(&l->stages, x), 0, x->shape, x->reduced, value};
  if (x->kind == IR_CONTRACT || x->kind == IR_ATTENTION) lower_operands(l, &draft);
  loop_kernel *k = new_kernel(l, x, x->kind, &x->shape);
  draft.order = k->order;
  *k = draft;
  loop_buffer *b = result_buffer(l, x,
                                 x->kind == IR_ATTENTION ? k->a.address
                                 : value                 ? guide_of(x, value)
                                                         : NULL);
  add_store(l, k, b, own_address(b), sym_result(l->pool, x->type, 0));
}

// A spread is one more result of the kernel of its sum.
static void lower_spread(lowering *l, const ir_node *x) {
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a spread has an expression
  const loop_buffer *sum = lower_buffer_of(l, x->exprs.items[0]->source);
  loop_buffer *b = result_buffer(l, x, NULL);
  memcpy(b->order, sum->order, sizeof b->order);
  sum->writer->items = x->exprs.items[1];
  sum->writer->spread = lower_expression(l, x->exprs.items[2]);
  add_store(l, sum->writer, b, own_address(b), sym_result(l->pool, x->type, 1));
}

static void lower_plain(lowering *l, const ir_node *x) {
  ir_nodes sources = {0};
  ir_collect_sources(x, &sources);
  // The evaluator works from the node. The kernel only says what that reads and writes.
  sym reads = sym_int(l->pool, 0);
  loop_kernel *k = new_kernel(l, x, x->kind, &x->shape);
  loop_buffer *result = result_buffer(l, x, NULL);
  add_store(l, k, result, reads, reads);
  EACH(source, sources) {
    const loop_buffer *b = lower_buffer_of(l, *source);
    add_store(l, k, result, reads, sym_load(l->pool, b, b->type, 1, &reads));
  }
}

static void lower_control(lowering *l, const ir_node *x) {
  loop_control control = {x};
  EACH(operand, x->operands) PUSH(l->arena, control.operands, lower_buffer_of(l, *operand));
  if (x->control) {
    EACH(y, x->control->yields) PUSH(l->arena, control.yields, lower_buffer_of(l, *y));
    for (int k = 0; k < 2 && x->control->regions[k]; k++)
      control.regions[k] = lower_graph(x->control->regions[k], l->options, l->buffer_count);
  }
  PUSH(l->arena, l->program->stages.items[map_get_index(&l->stages, x)].controls, control);
}

static void lower_node(lowering *l, const ir_node *x) {
  if (x->kind == IR_INPUT || x->kind == IR_CONSTANT || x->kind == IR_YIELD) {
    buffer_role role = x->kind == IR_INPUT      ? BUFFER_INPUT
                       : x->kind == IR_CONSTANT ? BUFFER_CONSTANT
                                                : BUFFER_YIELD;
    map_put(&l->buffers, x, lower_new_buffer(l, x, role, x->type, &x->shape));
  } else if (x->kind >= IR_READ) {
    lower_control(l, x);
  } else if (l->options->plain) {
    lower_plain(l, x);
  } else if (x->kind == IR_SCATTER) {
    lower_scatter(l, x);
  } else if (x->kind == IR_SPREAD) {
    lower_spread(l, x);
  } else {
    lower_computed(l, x);
  }
}

// Each output needs a buffer of its own, which a kernel writes. One of 16-bit floats is a copy, so
// that all the nodes that use it see the same value.
static void separate_outputs(ir_graph *g) {
  map seen = {.arena = g->module->arena};
  EACH(output, g->outputs) {
    ir_node *x = *output;
    bool is_rounded = dtype_is_float(x->type) && dtype_size(x->type) == 2;
    if (x->kind < IR_MAP || x->kind > IR_ATTENTION || x->kind == IR_SPREAD || is_rounded ||
        map_get(&seen, x)) {
      ir_axes index = ir_positions(&x->shape, 0);
      sym value = ir_at(x, &index);
      g->known = (map){.arena = g->module->arena};
      g->origin = x->origin;
      *output = ir_add(
          g, (ir_node){.kind = IR_MAP, .type = x->type, .shape = x->shape, .exprs = {&value, 1}});
    }
    map_put(&seen, x, x);
  }
}

static void finish_stage(const lowering *l, loop_stage *stage, map *needed) {
  for (int at = stage->kernels.count - 1; at >= 0; at--) {
    loop_kernel *k = stage->kernels.items[at];
    int kept = 0;
    EACH(store, k->stores)
      if (map_get(needed, store->buffer)) k->stores.items[kept++] = *store;
    k->stores.count = kept;
    loop_buffers reads = {0};
    if (kept) loop_collect_reads(k, &reads);
    EACH(b, reads) map_put(needed, *b, *b);
    if (kept && !l->options->plain) lower_arrange_axes(k);
  }
  int kept = 0;
  EACH(k, stage->kernels)
    if ((*k)->stores.count) stage->kernels.items[kept++] = *k;
  stage->kernels.count = kept;
  if (!l->options->plain) lower_order_kernels(l->arena, stage);
}

// Hands each kernel to its stage, and drops the stores that nothing reads, from the last to run
// back.
static void finish(lowering *l) {
  map needed = {.arena = l->arena};
  EACH(b, l->program->outputs) map_put(&needed, *b, *b);
  EACH(stage, l->program->stages)
    EACH(control, stage->controls)
      EACH(b, control->operands) map_put(&needed, *b, *b);
  EACH(k, l->kernels) PUSH(l->arena, l->program->stages.items[(*k)->stage].kernels, *k);
  for (int stage = l->program->stages.count - 1; stage >= 0; stage--)
    finish_stage(l, &l->program->stages.items[stage], &needed);
  int kept = 0;
  EACH(b, l->program->buffers)
    if ((*b)->role != BUFFER_TEMPORARY || map_get(&needed, *b))
      l->program->buffers.items[kept++] = *b;
  l->program->buffers.count = kept;
}

static loop_program *lower_graph(const ir_graph *g, const loop_options *options,
                                 int *buffer_count) {
  arena *a = g->module->arena;
  map empty = {.arena = a};
  lowering l = {options, buffer_count, a,     g->module->pool, NEW(a, loop_program, 1),
                {0},     empty,        empty, empty,           empty,
                empty,   empty,        empty};
  l.program->graph = g;
  separate_outputs((ir_graph *)g);
  lower_find_stages(&l);
  EACH(output, g->outputs) map_put(&l.whole, *output, *output);
  EACH(x, g->nodes) {
    EACH(operand, (*x)->operands) map_put(&l.whole, *operand, *operand);
    lower_note_operands(&l, *x);
    ir_nodes sources = {0};
    ir_collect_sources(*x, &sources);
    EACH(source, sources) map_put(&l.readers, *source, map_get(&l.readers, *source) ? *source : *x);
  }
  // A view that only products read is lowered when, and if, one of them can't read through it.
  map waiting = empty; // by view: how many others wait behind it
  EACH(x, g->nodes) {
    sym load = ir_zero_padded_load(*x, NULL);
    if (ir_is_view(*x)) load = (*x)->exprs.items[0];
    int behind = load ? map_get_index(&waiting, ir_source(load)) + 1 : 0;
    if (load && !options->plain && behind < MOST_WAITING)
      map_put_index(&waiting, *x, behind);
    else
      lower_buffer_of(&l, *x);
  }
  EACH(input, g->inputs) PUSH(a, l.program->inputs, lower_buffer_of(&l, *input));
  EACH(output, g->outputs) PUSH(a, l.program->outputs, lower_buffer_of(&l, *output));
  finish(&l);
  return l.program;
}

loop_program *loop_lower(const ir_module *module, const loop_options *options) {
  int buffer_count = 0;
  return lower_graph(module->main, options, &buffer_count);
}
