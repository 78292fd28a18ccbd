#include "passes/slide.h"

enum { FEWEST_CHANNELS = 8 };

static bool find_slide(ir_node *x, int axis, slide *s) {
  sym a = x->exprs.items[0], position = a->args[axis];
  uint32_t rows = position->axes & ((1U << x->shape.count) - 1), taps = position->axes & ~rows;
  if (!(x->padded >> axis & 1) || !rows || rows & x->exprs.items[1]->axes) return false;
  *s = (slide){x, axis, __builtin_ctz(rows), taps ? __builtin_ctz(taps) : -1, 1};
  position = sym_sub(position, sym_index(s->row, x->shape.at[s->row]));
  if (taps) {
    sym extent = x->reduced.at[s->tap - x->shape.count];
    s->taps = extent->hi;
    position = sym_sub(position, sym_index(s->tap, extent));
  }
  s->offset = position->lo;
  return sym_is_const(position);
}

slide_loops slide_split_rows(const slide *s, sym rows, int64_t extra, int64_t taps) {
  const ir_node *x = s->conv;
  sym_pool *pool = rows->pool;
  slide_loops l = {.reduced = x->reduced, .tap = sym_int(pool, 0)};
  for (int k = 0; k < x->shape.count; k++) {
    ir_push(&l.shape, k == s->row ? rows : x->shape.at[k]);
    ir_push(&l.moved, sym_index(l.shape.count - 1, l.shape.at[l.shape.count - 1]));
    if (k == s->row) ir_push(&l.shape, sym_int(pool, extra));
  }
  if (s->tap >= 0) l.reduced.at[s->tap - x->shape.count] = sym_int(pool, taps);
  ir_axes terms = ir_positions(&l.reduced, l.shape.count);
  for (int k = 0; k < terms.count; k++) ir_push(&l.moved, terms.at[k]);
  l.row = l.moved.at[s->row];
  l.extra = sym_index(s->row + 1, l.shape.at[s->row + 1]);
  if (s->tap >= 0) l.tap = l.moved.at[s->tap];
  return l;
}

void slide_contract(slide *s, const slide_loops *loops, ir_node *input, sym position, sym b) {
  ir_axes index = ir_load_index(sym_substitute(s->conv->exprs.items[0], loops->moved.at));
  index.at[s->axis] = position;
  s->made = ir_contract(&loops->shape, &loops->reduced, ir_load(input, &index), b, s->conv->padded);
}

sym slide_result(const slide *s, sym row, sym extra) {
  ir_axes own = ir_positions(&s->conv->shape, 0), index = {0};
  for (int k = 0; k < own.count; k++) {
    ir_push(&index, k == s->row ? row : own.at[k]);
    if (k == s->row) ir_push(&index, extra);
  }
  return ir_load(s->made, &index);
}

typedef struct {
  slide_rule *rewrite;
  const pass_options *options;
  const ir_node *replaced; // by `value`
  sym value;
} rewriter;

static sym put_value(sym_rewriter *r, sym e) {
  const rewriter *job = r->context;
  if (e->kind != SYM_LOAD || ir_source(e) != job->replaced) return NULL;
  return sym_substitute(job->value, ir_load_index(e).at);
}

static void visit(ir_node *x, void *argument) {
  rewriter *job = argument;
  if (x->kind != IR_CONTRACT || !x->padded || dtype_widened(x->type) != DTYPE_F32 ||
      x->reduced.at[x->reduced.count - 1]->lo < FEWEST_CHANNELS)
    return;
  ir_node *conv = x;
  sym value = NULL;
  for (int axis = x->exprs.items[0]->count - 1; axis >= 0; axis--) {
    slide s;
    if (ir_source(conv->exprs.items[0])->kind != IR_MAP || conv->shape.count == MAX_RANK) break;
    job->value = find_slide(conv, axis, &s) ? job->rewrite(&s, job->options) : NULL;
    if (!job->value) continue;
    job->replaced = conv;
    value = value ? sym_rewrite(value, put_value, job) : job->value;
    conv = s.made;
  }
  if (!value) return;
  ir_collect_origins(ir_source(x->exprs.items[0]), &conv->absorbed);
  x->padded = 0;
  pass_become_map(x, value);
}

void slide_rewrite(ir_graph *g, slide_rule *rewrite, const pass_options *options) {
  pass_visit(g, visit, &(rewriter){rewrite, options});
}
