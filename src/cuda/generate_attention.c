// Describes attention to kernels/attention.cuh.
#include "cuda/generate.h"

enum { QUERIES = 64, POSITION_BITS = 30, MOST_PER_KEY = 4 };

typedef struct {
  int query, key;
  sym_list per_key;
} score_parts;

// Each part of the score that loads by the key alone is computed once for all queries, and reaches
// the score as one more result.
static sym take_per_key(sym_rewriter *rewriter, sym e) {
  score_parts *parts = rewriter->context;
  if (!(e->flags & SYM_HAS_DATA) || !sym_uses_axis(e, parts->key)) return e;
  bool is_truth = e->type == DTYPE_I64 && e->lo >= 0 && e->hi <= 1;
  if (sym_uses_axis(e, parts->query) || e->flags & SYM_HAS_RESULT || (e->type != DTYPE_F32 && !is_truth))
    return e->kind == SYM_LOAD ? e : NULL;
  sym value = sym_cast(e, DTYPE_F32);
  int at = 0;
  while (at < parts->per_key.count && parts->per_key.items[at] != value) at++;
  if (at == MOST_PER_KEY) return e;
  if (at == parts->per_key.count) PUSH(e->pool->arena, parts->per_key, value);
  sym result = sym_result(e->pool, DTYPE_F32, 1 + at);
  return is_truth ? sym_lt(sym_like(result, 0), result) : result;
}

// If the score is the product times a positive constant, that constant. Else NULL.
static sym bare_scale(sym score) {
  if (score->kind == SYM_RESULT) return sym_like(score, 1);
  if ((!sym_is_op(score, OP_MUL) && !sym_is_op(score, OP_DIV)) || !sym_is_const(score->args[1])) return NULL;
  sym inner = bare_scale(score->args[0]), scale = inner ? sym_apply(score->op, inner, score->args[1]) : NULL;
  return scale && scale->value.f > 1e-30 && scale->value.f < 1e30 ? scale : NULL;
}

static int emit_score(generator *g) {
  score_parts parts = {g->last - 1, g->last + 1};
  sym scale = bare_scale(g->k->value), limit = sym_int(g->k->value->pool, 1 << POSITION_BITS);
  // Positions that are known to be small are compared in 32 bits.
  ir_axes small = {0};
  for (int axis = parts.query; axis <= parts.key; axis += 2) {
    generate_limit(g, g->extents.at[axis], POSITION_BITS);
    small.at[axis] = sym_index(axis, sym_min(g->extents.at[axis], limit));
  }
  sym score = sym_rewrite(sym_substitute(g->k->value, small.at), take_per_key, &parts);
  emit_constant(&g->e, "IS_BARE", scale != NULL);
  emit_constant(&g->e, "PER_KEY", parts.per_key.count);
  emit_size(&g->e, "scale", scale ? scale : sym_like(score, 1));
  emit_values(&g->e, "PerKey", (call_form){parts.key, 1, ~0U, 8}, parts.per_key.items, parts.per_key.count, false);
  emit_values(&g->e, "Value", (call_form){parts.key, 1, 1U << parts.key, 64}, &score, !scale, dtype_size(g->k->a.buffer->type) == 2);
  return parts.per_key.count;
}

// The size of a rows_tile.
static int64_t tile_bytes(const generator *g, int64_t rows, int axis) {
  int64_t used = g->extents.at[axis]->value.i * (int64_t)dtype_size(g->k->a.buffer->type);
  return round_up(rows * round_up(used, used <= 32 ? 32 : used <= 64 ? 64 : 128), 1024);
}

static int64_t shared_bytes(const generator *g, int64_t keys, int per_key) {
  return tile_bytes(g, QUERIES, g->last + 2) + 2 * (tile_bytes(g, keys, g->last + 2) + tile_bytes(g, keys, g->last) + keys * per_key * 4);
}

void generate_attention(generator *g) {
  const loop_kernel *k = g->k;
  int query = g->last - 1, key = g->last + 1;
  product_math math = generate_math(g);
  int per_key = emit_score(g), budget = tiling_budget(g->target, g->e.entries.count);
  int64_t columns = g->extents.at[g->last]->value.i, padded = columns, keys = g->extents.at[key]->hi <= 32 ? 32 : 64;
  if (math == MATH_WARPGROUP && columns > 16) padded = round_up(columns, 32);
  if (math == MATH_PLAIN) keys = 32;
  while (keys > 16 && shared_bytes(g, keys, per_key) > budget) keys /= 2;
  g->result.threads = 2 * QUERIES;
  g->result.shared_bytes = (int)shared_bytes(g, keys, per_key);
  g->blocks_each = math != MATH_WARPGROUP ? 2 : padded <= 64 ? 5 : 3;
  emit_constant(&g->e, "SHARED_BYTES", g->result.shared_bytes);
  emit_constant(&g->e, "KEYS", keys);
  emit_constant(&g->e, "CLEARS_NAN", k->node->clears_nan);
  emit_constant(&g->e, "INNER", g->extents.at[g->last + 2]->value.i);
  emit_constant(&g->e, "COLUMNS", columns);
  emit_constant(&g->e, "PADDED_COLUMNS", padded);
  emit_size(&g->e, "queries", g->extents.at[query]);
  emit_size(&g->e, "keys", g->extents.at[key]);
  generate_limit(g, sym_product(k->value->pool, g->last, g->extents.at), 32);
  const loop_operand operands[] = {k->a, k->b, k->v};
  static const char *const names[] = {"a", "b", "v"};
  for (int at = 0; at < 3; at++) {
    generate_operand(g, names[at], operands[at], query);
    emit_size(&g->e, arena_printf(g->e.arena, "%s_stride", names[at]), loop_stride(operands[at].address, at ? key : query));
  }
  emit_stores(&g->e, (call_form){g->last, 2, ~0U}, k);
  g->name = "attention";
}
