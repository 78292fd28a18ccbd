// Einsum, as matrix products from left to right.
#include <string.h>

#include "onnx/op.h"

// A label is a bit: first the axes that an ellipsis stands for, then A to Z, then a to z.
enum { LABELS = MAX_RANK + 52 };

typedef struct {
  int count, at[MAX_AXES];
} labels;

typedef struct {
  op_context *c;
  sym sizes[LABELS];
} einsum;

typedef struct {
  ir_node *x;
  labels axes;
} operand;

static uint64_t bit(int label) { return (uint64_t)1 << label; }

static uint64_t set_of(const labels *l) {
  uint64_t set = 0;
  for (int k = 0; k < l->count; k++) set |= bit(l->at[k]);
  return set;
}

static void add_label(labels *l, int label) {
  if (l->count == MAX_RANK) op_unsupported("it needs a tensor of a rank above %d", MAX_RANK);
  l->at[l->count++] = label;
}

// Appends those of `from` that are in `set`, once each.
static void add_labels(labels *l, const labels *from, uint64_t set) {
  for (int k = 0; k < from->count; k++)
    if (set & ~set_of(l) & bit(from->at[k])) add_label(l, from->at[k]);
}

// Reads one term, in which an ellipsis stands for `spread` axes.
static labels read_term(const char *term, int spread) {
  labels l = {0};
  for (const char *p = term; *p; p++) {
    if (spread >= 0 && !strncmp(p, "...", 3)) {
      for (; spread > 0; spread--) add_label(&l, MAX_RANK - spread);
      spread = -1;
      p += 2;
    } else if ((*p >= 'A' && *p <= 'Z') || (*p >= 'a' && *p <= 'z')) {
      add_label(&l, MAX_RANK + (*p <= 'Z' ? *p - 'A' : *p - 'a' + 26));
    } else {
      op_fail("its term \"%s\" does not fit its tensor", term);
    }
  }
  return l;
}

static ir_axes shape_of(const einsum *e, const labels *l) {
  ir_axes shape = {0};
  for (int k = 0; k < l->count; k++) ir_push(&shape, e->sizes[l->at[k]]);
  return shape;
}

// The operand with just the axes `kept`, in that order. Its others are summed.
static operand arranged(const einsum *e, operand o, labels kept) {
  labels all = kept;
  add_labels(&all, &o.axes, ~(uint64_t)0);
  ir_axes loops = shape_of(e, &all), index = {0};
  for (int k = 0; k < o.axes.count; k++) {
    int axis = 0;
    while (all.at[axis] != o.axes.at[k]) axis++;
    ir_axes front = op_slice_axes(&loops, 0, axis + 1);
    ir_push(&index, op_broadcast_index(e->c, AXES(o.x->shape.at[k]), &front).at[0]);
  }
  ir_axes shape = op_slice_axes(&loops, 0, kept.count),
          summed = op_slice_axes(&loops, kept.count, loops.count);
  sym value = ir_at(o.x, &index);
  ir_node *x = ir_reduce(e->c->graph, summed.count ? value->type : o.x->type,
                         op_for_type(OP_ADD, o.x->type), &shape, &summed, value);
  return (operand){op_cast(x, o.x->type), kept};
}

// The operand as (batch..., rows, columns).
static ir_node *as_matrices(const einsum *e, operand o, const labels *batch, const labels *rows,
                            const labels *columns) {
  labels order = *batch;
  ir_axes shape = shape_of(e, batch);
  for (int side = 0; side < 2; side++) {
    ir_axes merged = shape_of(e, side ? columns : rows);
    add_labels(&order, side ? columns : rows, ~(uint64_t)0);
    ir_push(&shape, ir_size(e->c->pool, &merged));
  }
  return ir_reshape(arranged(e, o, order).x, &shape);
}

static operand multiplied(const einsum *e, operand a, operand b, uint64_t needed) {
  uint64_t both = set_of(&a.axes) & set_of(&b.axes);
  labels batch = {0}, rows = {0}, inner = {0}, columns = {0};
  add_labels(&batch, &a.axes, both & needed);
  add_labels(&rows, &a.axes, ~both & needed);
  add_labels(&inner, &a.axes, both & ~needed);
  add_labels(&columns, &b.axes, ~both & needed);
  ir_node *y = op_matmul(e->c, as_matrices(e, a, &batch, &rows, &inner),
                         as_matrices(e, b, &batch, &inner, &columns));
  add_labels(&batch, &rows, needed);
  add_labels(&batch, &columns, needed);
  ir_axes shape = shape_of(e, &batch);
  return (operand){ir_reshape(y, &shape), batch};
}

static operand read_operand(einsum *e, int k, const char *term) {
  ir_node *x = op_input_like(e->c, k, op_input(e->c, 0));
  if (!term) op_fail("its equation has fewer terms than it has inputs");
  operand o = {x, read_term(term, x->shape.count + 3 - (int)strlen(term))};
  if (o.axes.count != x->shape.count) op_fail("its term \"%s\" does not fit its tensor", term);
  for (int d = 0; d < o.axes.count; d++) {
    sym *size = &e->sizes[o.axes.at[d]];
    ir_axes merged = {*size != NULL, {*size}};
    op_broadcast(e->c, &merged, AXES(x->shape.at[d]));
    *size = merged.at[0];
  }
  return o;
}

static ir_node *lower_einsum(op_context *c) {
  const onnx_attribute *equation = op_attribute(c, "equation");
  if (!equation || !c->node->inputs.count) op_fail("it needs an equation and an input");
  char *terms = NEW(c->arena, char, strlen(equation->string) + 1), *end = terms;
  for (const char *p = equation->string; *p; p++)
    if (*p != ' ') *end++ = *p;
  char *arrow = strstr(terms, "->");
  if (arrow) *arrow = 0;
  einsum e = {c};
  int count = c->node->inputs.count, uses[LABELS] = {0}, spread = 0;
  operand *operands = NEW(c->arena, operand, count);
  for (int k = 0; k < count; k++) {
    operands[k] = read_operand(&e, k, strsep(&terms, ","));
    for (int d = 0; d < operands[k].axes.count; d++) uses[operands[k].axes.at[d]]++;
  }
  if (terms) op_fail("its equation has more terms than it has inputs");
  for (int k = 0; k < MAX_RANK; k++) spread += uses[k] > 0;
  labels result = arrow ? read_term(arrow + 2, spread) : (labels){0};
  for (int k = 0; !arrow && k < LABELS; k++)
    if (k < MAX_RANK ? uses[k] : uses[k] == 1) add_label(&result, k);
  for (int k = 0; k < result.count; k++) {
    if (!uses[result.at[k]]) op_fail("its result repeats a label, or has one that no input has");
    uses[result.at[k]] = 0;
  }
  operand total = operands[0];
  for (int k = 1; k < count; k++) {
    uint64_t needed = set_of(&result);
    for (int later = k + 1; later < count; later++) needed |= set_of(&operands[later].axes);
    total = multiplied(&e, total, operands[k], needed);
  }
  return arranged(&e, total, result).x;
}

const op_row einsum_ops[] = {{"Einsum", lower_einsum}, {NULL}};
