// Maps, reductions, scans and norms, and what surrounds every kernel.
#include "cuda/generate.h"

#include <stdlib.h>

enum { WARP = 32, WARPS = KERNEL_THREADS / WARP };

static void widen_lanes(int *lanes, dtype type) {
  *lanes = (int)max64(*lanes, min64(16 / (int64_t)dtype_size(type), 8));
}

// Each thread takes 16 bytes of the narrowest tensor, if the last axis is sure to divide into such
// runs.
static int choose_lanes(const generator *g) {
  int lanes = 1;
  sym_list loads = {0};
  if (g->k->value) sym_collect(g->k->value, SYM_LOAD, &loads);
  EACH(load, loads) widen_lanes(&lanes, loop_source(*load)->type);
  EACH(store, g->k->stores) widen_lanes(&lanes, store->buffer->type);
  while (lanes > 1 && !sym_proves_multiple(g->extents.at[g->last], lanes)) lanes /= 2;
  return lanes;
}

// A kernel of static size needs no more blocks than its work fills.
static void limit_blocks(generator *g, int axes, int64_t points_per_block) {
  int64_t points = sym_product(g->extents.at[0]->pool, axes, g->extents.at)->hi;
  if (points < INT32_MAX) g->result.most_blocks = (int)max64(ceil_div(points, points_per_block), 1);
}

static uint32_t innermost_row(const generator *g) {
  return sym_is_int(g->extents.at[g->last - 1], 1) ? ~0U : 1U << (g->last - 1);
}

static void generate_map(generator *g) {
  bool scatter = g->k->kind == IR_SCATTER;
  int lanes = scatter ? 1 : choose_lanes(g);
  sym length = g->extents.at[g->last];
  emit_constant(&g->e, "SERIAL", scatter && g->k->node->op && !emit_is_atomic(g->k));
  emit_seek(&g->e, "results", g->extents.at, 0, g->last + 1, lanes);
  emit_size(&g->e, "row_runs", sym_div(length, sym_int(length->pool, lanes)));
  emit_stores(&g->e, (call_form){g->last, lanes, innermost_row(g), 16}, g->k);
  limit_blocks(g, g->last + 1, (int64_t)lanes * KERNEL_THREADS);
  g->name = "map";
}

static void emit_combine(generator *g) {
  scalar_op op = g->k->node->op;
  emit_size(&g->e, "identity",
            sym_constant(g->k->value->pool, g->k->value->type, scalar_identity(op)));
  text_printf(&g->e.out,
              "  template <class U> static INLINE U combine(U a, U b) { return op_%s(a, b); }\n",
              scalar_op_name(op));
}

static void generate_reduce(generator *g) {
  const loop_kernel *k = g->k;
  // The second level of a split reduction has few results, and they must fill the GPU.
  bool is_second = k->items && k->items->hi > 1;
  int lanes = k->reduces_inner || is_second ? 1 : choose_lanes(g),
      words = k->items ? 2 * lanes + 1 : lanes;
  emit_combine(g);
  emit_constant(&g->e, "LANES", lanes);
  emit_constant(&g->e, "TERMS_ADJOIN", k->reduces_inner);
  emit_constant(&g->e, "SINGLE_ITEMS", k->items && k->items->hi <= 1 && sym_is_const(k->spread));
  text_printf(&g->e.out, "  template <class U> using State = %s<U>;\n",
              k->items ? "moments" : "total");
  emit_seek(&g->e, "results", g->extents.at, 0, g->last + 1, lanes);
  emit_seek(&g->e, "terms", g->extents.at, g->last + 1, k->reduced.count, 1);
  sym values[] = {k->value, k->spread, k->items ? sym_cast(k->items, k->value->type) : NULL};
  emit_values(&g->e, "Value", (call_form){g->last, lanes, ~0U << (g->last + 1), 16}, values,
              k->items ? 3 : 1, false);
  emit_stores(&g->e, (call_form){g->last, lanes, ~0U}, k);
  limit_blocks(g, g->last + 1, 1);
  g->result.shared_bytes = KERNEL_THREADS * words * (int)dtype_size(k->value->type);
  g->name = "reduce";
}

static void emit_rows(generator *g, int rows_per_block) {
  emit_seek(&g->e, "rows", g->extents.at, 0, g->last, 1);
  emit_size(&g->e, "length", g->extents.at[g->last]);
  limit_blocks(g, g->last, rows_per_block);
}

static void generate_scan(generator *g) {
  call_form form = {g->last, 1, ~0U, 32};
  text_printf(&g->e.out, "  typedef %s Wide;\n",
              g->k->value->type == DTYPE_I64 ? "int64_t" : "double");
  emit_combine(g);
  emit_rows(g, WARPS);
  emit_values(&g->e, "Value", form, &g->k->value, 1, false);
  emit_stores(&g->e, form, g->k);
  g->name = "scan";
}

static void generate_normalize(generator *g) {
  enum { MOST_HELD = 32, SPARE_REGISTERS = 100 };
  const ir_node *x = g->k->node;
  sym length = g->extents.at[g->last];
  bool whole_block = length->lo > (int64_t)MOST_HELD * WARP;
  int lanes = choose_lanes(g), team = whole_block ? KERNEL_THREADS : WARP;
  while (lanes > 4 && length->hi <= (int64_t)team * lanes / 2) lanes /= 2;
  int64_t held =
      length->hi <= (int64_t)MOST_HELD * team ? ceil_div(length->hi, (int64_t)team * lanes) : 0;
  emit_constant(&g->e, "LANES", lanes);
  emit_constant(&g->e, "WHOLE_BLOCK", whole_block);
  emit_constant(&g->e, "HELD", held);
  emit_constant(&g->e, "SOFTMAX", x->norm == NORM_SOFTMAX || x->norm == NORM_LOG_SOFTMAX);
  // Neither RMS nor logarithmic.
  emit_constant(&g->e, "PLAIN", x->norm == NORM_SOFTMAX || x->norm == NORM_LAYER);
  emit_size(&g->e, "epsilon", sym_like(g->k->value, x->epsilon));
  emit_rows(g, KERNEL_THREADS / team);
  emit_values(&g->e, "Value", (call_form){g->last, lanes, ~0U, 32}, &g->k->value, 1, false);
  function_needs stores =
      emit_stores(&g->e, (call_form){g->last, lanes, innermost_row(g), 32}, g->k);
  emit_constant(&g->e, "STORES_EARLY",
                held && held * (lanes + stores.fixed_bytes / 4 + stores.loaded_words) <=
                            SPARE_REGISTERS);
  g->name = "normalize";
}

generated_kernel generate_kernel(const gpu_target *target, size_table *sizes,
                                 const loop_kernel *k) {
  arena *a = sizes->slots.arena;
  generator g = {{a, sizes, .out.arena = a},
                 target,
                 k,
                 k->shape,
                 k->shape.count - 1,
                 .result = {.threads = KERNEL_THREADS, .most_blocks = INT32_MAX},
                 .blocks_each = 2};
  for (int d = 0; d < k->reduced.count; d++) ir_push(&g.extents, k->reduced.at[d]);
  emit_constant(&g.e, "AXES", g.extents.count);
  text_printf(&g.e.out, "  typedef %s T;\n", emit_type(k->value ? k->value->type : DTYPE_F32));
  switch (k->kind) {
  case IR_REDUCE: generate_reduce(&g); break;
  case IR_SCAN: generate_scan(&g); break;
  case IR_NORMALIZE: generate_normalize(&g); break;
  case IR_CONTRACT: generate_contract(&g); break;
  case IR_ATTENTION: generate_attention(&g); break;
  default: generate_map(&g);
  }
  emit_constant(&g.e, "IS_LIGHT", !k->a.buffer);
  emit_prefetch(&g.e);
  g.result.entries = g.e.entries;
  g.result.source = arena_printf(
      a,
      "#define LEVEL %d\n#define THREADS %d\n#include \"cuda/kernels/%s.cuh\"\n\n"
      "struct K {\n%s};\n\n"
      "extern \"C\" __global__ void __launch_bounds__(THREADS, %d) kernel(IN_PLACE arguments a) {\n"
      "  start_kernel<K>(a);\n  run_%s<K>();\n  end_kernel(a);\n}\n",
      target->level, g.result.threads, g.name, text_string(&g.e.out), g.blocks_each, g.name);
  return g.result;
}
