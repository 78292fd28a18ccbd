// A custom operator becomes a call. Its shape rule becomes rules and sizes like any other's.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "onnx/custom.h"
#include "onnx/ops/region.h"

enum { DEEPEST = 32 };

typedef struct {
  op_context *c;
  const char *whole, *at;
  map sizes;       // by name
  ir_axes leading; // what ... stands for
  bool has_leading;
  int depth;
} reader;

static _Noreturn void expected(const reader *r, const char *what) {
  fail(STATUS_ARGUMENT, "its shape rule, \"%s\", needs %s at character %d", r->whole, what,
       (int)(r->at - r->whole) + 1);
}

static bool take(reader *r, const char *token) {
  r->at += strspn(r->at, " ");
  if (strncmp(r->at, token, strlen(token)) != 0) return false;
  r->at += strlen(token);
  return true;
}

static void need(reader *r, const char *token) {
  if (!take(r, token)) expected(r, token);
}

// "" if there is none.
static const char *take_word(reader *r) {
  const char *start = r->at += strspn(r->at, " ");
  while (isalnum((unsigned char)*r->at) || *r->at == '_') r->at++;
  return arena_printf(r->c->arena, "%.*s", (int)(r->at - start), start);
}

static sym sum(reader *r);

// NULL if the word means nothing yet.
static sym meaning(const reader *r, const char *word) {
  if (*word && strlen(word) < 13 && !word[strspn(word, "0123456789")])
    return op_number(r->c, strtoll(word, NULL, 10));
  sym size = map_get_string(&r->sizes, word);
  const onnx_attribute *attribute = op_attribute(r->c, word);
  if (size || !attribute) return size;
  if (attribute->ints.count != 1)
    op_fail("its shape rule uses the attribute %s, which is not one integer", word);
  return op_number(r->c, attribute->ints.items[0]);
}

static sym factor(reader *r) {
  if (take(r, "(")) {
    if (++r->depth > DEEPEST) expected(r, "fewer brackets");
    sym inner = sum(r);
    need(r, ")");
    r->depth--;
    return inner;
  }
  const char *start = r->at;
  sym value = meaning(r, take_word(r));
  if (value) return value;
  r->at = start;
  expected(r, "a number, an attribute or the name of an input's axis");
}

static sym product(reader *r) {
  sym value = factor(r);
  for (bool times; (times = take(r, "*")) || take(r, "/");) {
    sym other = factor(r);
    if (!times) op_require(r->c, sym_le(op_number(r->c, 1), other), "divides by {}", other, NULL);
    value = times ? sym_mul(value, other) : sym_div(value, other);
  }
  return value;
}

static sym sum(reader *r) {
  sym value = product(r);
  for (bool plus; (plus = take(r, "+")) || take(r, "-");)
    value = plus ? sym_add(value, product(r)) : sym_sub(value, product(r));
  return value;
}

static dtype read_type(reader *r, dtype fallback) {
  const char *start = r->at, *word = take_word(r);
  if (!*word) return fallback;
  for (dtype type = 1; type <= DTYPE_BF16; type++)
    if (dtype_size(type) && !strcmp(word, dtype_name(type))) return type;
  r->at = start;
  expected(r, "a type or [");
}

// A new name takes the size. Anything else must equal it.
static void match_axis(reader *r, sym size) {
  const char *start = r->at, *word = take_word(r);
  if (*word && !isdigit((unsigned char)*word) && !meaning(r, word)) {
    map_put_string(&r->sizes, word, size);
    return;
  }
  r->at = start;
  op_same(r->c, size, sum(r), "needs the sizes {} and {} to be equal");
}

static void match_leading(reader *r, const ir_axes *axes) {
  if (!r->has_leading) r->leading = *axes;
  r->has_leading = true;
  if (r->leading.count != axes->count) op_fail("its inputs differ in the number of leading axes");
  for (int d = 0; d < axes->count; d++)
    op_same(r->c, axes->at[d], r->leading.at[d], "needs the sizes {} and {} to be equal");
}

static void match_input(reader *r, int k) {
  const ir_node *x = op_input(r->c, k);
  dtype type = read_type(r, x->type);
  if (type != x->type)
    op_fail("its input %d is %s, but must be %s", k, dtype_name(x->type), dtype_name(type));
  need(r, "[");
  bool open = take(r, "...");
  r->at += strspn(r->at, " ");
  int listed = !open && *r->at != ']';
  for (const char *c = r->at; *c && *c != ']'; c++) listed += *c == ',';
  int first = x->shape.count - listed;
  if (open ? first < 0 : first != 0)
    op_fail("its input %d has rank %d, but must have %d%s", k, x->shape.count, listed,
            open ? " or more" : "");
  ir_axes leading = op_slice_axes(&x->shape, 0, first);
  if (open) match_leading(r, &leading);
  for (int d = first; d < x->shape.count; d++) {
    if (open || d) need(r, ",");
    match_axis(r, x->shape.at[d]);
  }
  need(r, "]");
}

static ir_axes output_shape(reader *r) {
  need(r, "[");
  bool open = r->has_leading && take(r, "...");
  ir_axes shape = open ? r->leading : (ir_axes){0};
  for (bool first = !open; !take(r, "]"); first = false) {
    if (!first) need(r, ",");
    if (shape.count == MAX_RANK) expected(r, "fewer axes");
    ir_push(&shape, op_nonnegative(r->c, sum(r)));
  }
  return shape;
}

ir_node *op_custom(op_context *c) {
  const custom_op *op = custom_find(c->node);
  EACH(a, c->node->attributes)
    if (a->tensor || a->graph || a->strings.count)
      op_fail(
          "its attribute %s is neither numbers nor one string, so a custom operator can't get it",
          a->name);
  reader r = {c, op->shapes, op->shapes, {c->arena}};
  ir_node *node = region_start(c, IR_CALL);
  node->control->callee = arena_copy(c->arena, &(custom_call){op, c->node}, 1, sizeof(custom_call));
  while (!take(&r, "->")) {
    if (node->operands.count && !take(&r, ",")) expected(&r, ", or ->");
    match_input(&r, node->operands.count);
    ir_node *operand = c->inputs[node->operands.count];
    PUSH(c->arena, node->operands, operand);
  }
  dtype usual = node->operands.count ? node->operands.items[0]->type : DTYPE_F32;
  node = region_finish(c, node);
  const ir_nodes *yields = &node->control->yields;
  do {
    dtype type = read_type(&r, usual);
    region_yield(c, node, type, output_shape(&r));
  } while (take(&r, ","));
  if (*r.at) expected(&r, ", or its end");
  if (node->operands.count != c->node->inputs.count || yields->count != c->node->outputs.count)
    op_fail("it has %d inputs and %d outputs, but its shape rule has %d and %d",
            c->node->inputs.count, c->node->outputs.count, node->operands.count, yields->count);
  for (int k = 0; k < yields->count; k++) c->outputs[k] = yields->items[k];
  return c->outputs[0];
}
