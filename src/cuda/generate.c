#include "cuda/generate.h"

#include <inttypes.h>

typedef struct {
  emitter e;
  const gpu_target *target;
  const loop_kernel *k;
  ir_axes extents;
  int last; // of the kernel's own axes
  const char *file, *function;
  generated_kernel result;
  int blocks_per_multiprocessor;
} generator;

static void define(generator *g, const char *name, int64_t value) {
  text_printf(&g->e.out, "  static constexpr int %s = %" PRId64 ";\n", name, value);
}

// Each thread takes 16 bytes of the narrowest store, if the last axis is sure to divide into such
// runs.
static int choose_lanes(const generator *g, int most) {
  int lanes = 1;
  EACH(store, g->k->stores)
    lanes = (int)max64(lanes, min64(16 / (int64_t)dtype_size(store->buffer->type), most));
  while (lanes > 1 && !sym_proves_multiple(g->extents.at[g->last], lanes)) lanes /= 2;
  return lanes;
}

// A kernel of static size needs no more blocks than its work fills.
static void limit_blocks(generator *g, int axes, int64_t points_per_block) {
  int64_t points = sym_product(g->extents.at[0]->pool, axes, g->extents.at)->hi;
  if (points < INT32_MAX) g->result.most_blocks = (int)max64(ceil_div(points, points_per_block), 1);
}

static void emit_body(generator *g, int lanes, int value_axis) {
  define(g, "LANES", lanes);
  if (g->k->value) emit_value(&g->e, g->k->value, value_axis, value_axis == g->last ? lanes : 1);
  emit_stores(&g->e, g->k, lanes);
}

static void generate_map(generator *g) {
  int lanes = g->k->kind == IR_SCATTER ? 1 : choose_lanes(g, 8);
  bool serial = g->k->kind == IR_SCATTER && g->k->node->op;
  define(g, "SERIAL", serial);
  emit_seek(&g->e, "results", g->extents.at, 0, g->last + 1, lanes);
  emit_body(g, lanes, g->last);
  limit_blocks(g, g->last + 1, (int64_t)lanes * g->result.threads);
  g->function = "run_map";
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
  int lanes = g->k->reduces_inner ? 1 : choose_lanes(g, 4);
  emit_combine(g);
  emit_seek(&g->e, "results", g->extents.at, 0, g->last + 1, lanes);
  emit_seek(&g->e, "terms", g->extents.at, g->last + 1, g->k->reduced.count, 1);
  emit_body(g, lanes, g->last);
  limit_blocks(g, g->last + 1, 1);
  g->function = g->k->reduces_inner ? "run_reduce_across" : "run_reduce_down";
}

static void emit_rows(generator *g, int lanes) {
  emit_seek(&g->e, "rows", g->extents.at, 0, g->last, 1);
  emit_size(&g->e, "length", g->extents.at[g->last]);
  emit_body(g, lanes, g->last);
  limit_blocks(g, g->last, 1);
}

static void generate_scan(generator *g) {
  text_printf(&g->e.out, "  typedef %s Wide;\n",
              g->k->value->type == DTYPE_I64 ? "int64_t" : "double");
  emit_combine(g);
  emit_rows(g, 1);
  g->function = "run_scan";
}

static void generate_normalize(generator *g) {
  enum { MOST_HELD = 32, WARP = 32 };
  const ir_node *x = g->k->node;
  sym length = g->extents.at[g->last];
  bool whole_block = length->lo > (int64_t)MOST_HELD * WARP;
  int lanes = choose_lanes(g, 4), team = whole_block ? g->result.threads : WARP;
  define(g, "WHOLE_BLOCK", whole_block);
  define(g, "HELD",
         length->hi <= (int64_t)MOST_HELD * team ? ceil_div(length->hi, (int64_t)team * lanes) : 0);
  define(g, "SOFTMAX", x->norm == NORM_SOFTMAX || x->norm == NORM_LOG_SOFTMAX);
  define(g, "PLAIN",
         x->norm == NORM_SOFTMAX || x->norm == NORM_LAYER); // neither RMS nor logarithmic
  emit_size(&g->e, "epsilon", sym_like(g->k->value, x->epsilon));
  emit_rows(g, lanes);
  g->file = "normalize";
  g->function = "run_normalize";
}

static void emit_math(generator *g, bool tf32_too) {
  dtype type = g->k->a.buffer->type;
  const char *math = type == DTYPE_F16 ? "F16" : type == DTYPE_BF16 ? "BF16" : "PLAIN";
  if (tf32_too && g->k->node->narrow && g->target->precision == PRECISION_TF32) math = "TF32";
  text_printf(&g->e.out, "  typedef as_%s Operand;\n  static constexpr math MATH = MATH_%s;\n",
              dtype_name(type), g->target->level >= 80 ? math : "PLAIN");
  define(g, "COLUMN", g->last);
  define(g, "SHARED_BYTES", g->result.shared_bytes);
  emit_seek(&g->e, "batches", g->extents.at, 0, g->k->batch_axes, 1);
}

// `name_data()`, and `name_start(i)`: the address with the axes from `first_shifted` on at 0.
static sym emit_operand(generator *g, const char *name, const char *data, sym address,
                        int first_shifted) {
  sym start = loop_origin(address, ~0U << first_shifted);
  text_printf(&g->e.out, "  static INLINE const void *%s_data() { return global_pointer(%s); }\n",
              name, data);
  emit_function(&g->e, arena_printf(g->e.arena, "%s_start", name), start);
  return sym_sub(address, start);
}

static void emit_bounds(generator *g) {
  const loop_kernel *k = g->k;
  sym *starts = NEW(g->e.arena, sym, k->bounds.count),
      *shifts = NEW(g->e.arena, sym, k->bounds.count);
  text limits = {.arena = g->e.arena};
  bool small = true;
  for (int d = 0; d < k->bounds.count; d++) {
    const loop_bound *bound = &k->bounds.items[d];
    starts[d] = loop_origin(bound->position, ~0U << g->last);
    shifts[d] = sym_sub(bound->position, starts[d]);
    small &= bound->position->lo > INT32_MIN && bound->position->hi < INT32_MAX &&
             bound->limit->hi < INT32_MAX;
    text_printf(&limits, "d == %d ? %s : ", d, emit_uniform(&g->e, bound->limit));
  }
  define(g, "BOUNDS", k->bounds.count);
  text_printf(
      &g->e.out,
      "  typedef %s Bound;\n  static INLINE Bound bound_limit(int d) { return (Bound)(%s0); }\n",
      small ? "uint32_t" : "uint64_t", text_string(&limits));
  emit_list(&g->e, "bound_starts", starts, k->bounds.count);
  emit_list(&g->e, "bound_shifts", shifts, k->bounds.count);
}

static sym packed_address(const generator *g) {
  ir_axes position = ir_positions(&g->extents, 0), shape = {0}, index = {0};
  for (int axis = 0; axis < g->extents.count; axis++) {
    if (axis >= g->k->batch_axes && axis < g->last) continue;
    ir_push(&shape, g->extents.at[axis]);
    ir_push(&index, position.at[axis]);
  }
  return ir_flatten_index(g->extents.at[0]->pool, &shape, &index);
}

static void generate_contract(generator *g, const void *weights) {
  enum { ROOMY = 96 << 10, CRAMPED = 48 << 10 };
  const loop_kernel *k = g->k;
  int64_t columns = g->extents.at[g->last]->hi;
  g->result.shared_bytes = g->target->shared_bytes > ROOMY + 2048 ? ROOMY : CRAMPED;
  // Tiles of 64 columns waste less than tiles of 128 on 192.
  bool wide = g->result.shared_bytes == ROOMY &&
              (columns > 448 || round_up(columns, 128) == round_up(columns, 64));
  define(g, "WIDEST", columns <= 32 ? 32 : wide ? 128 : 64);
  emit_math(g, true);
  emit_seek(&g->e, "rows", g->extents.at, k->batch_axes, g->last - k->batch_axes, 1);
  emit_seek(&g->e, "terms", g->extents.at, g->last + 1, k->reduced.count,
            OPERAND_BYTES / (int64_t)dtype_size(k->a.buffer->type));
  emit_size(&g->e, "columns", g->extents.at[g->last]);
  emit_function(&g->e, "a_shift",
                emit_operand(g, "a", emit_entry(&g->e, ENTRY_BUFFER, k->a.buffer->id), k->a.address,
                             g->last + 1));
  const char *b = weights ? emit_entry(&g->e, ENTRY_LITERAL, (int64_t)(uintptr_t)weights)
                          : emit_entry(&g->e, ENTRY_BUFFER, k->b.buffer->id);
  emit_function(&g->e, "b_shift",
                emit_operand(g, "b", b, weights ? packed_address(g) : k->b.address, g->last + 1));
  emit_bounds(g);
  emit_body(g, choose_lanes(g, 8), g->last);
  g->blocks_per_multiprocessor = 2;
  g->file = "contract";
  g->function = "run_contract";
}

// The bytes of one row of a rows_tile in kernels/attention.cuh.
static int64_t padded_row(const generator *g, int axis) {
  return round_up(g->extents.at[axis]->value.i * (int64_t)dtype_size(g->k->a.buffer->type), 64) +
         OPERAND_BYTES;
}

static void generate_attention(generator *g) {
  const loop_kernel *k = g->k;
  int query = g->last - 1, key = g->last + 1, inner = g->last + 2;
  int64_t keys = 64, query_bytes = 64 * padded_row(g, inner),
          key_bytes = 2 * (padded_row(g, inner) + padded_row(g, g->last));
  while (keys > 16 &&
         query_bytes + keys * key_bytes > min64(g->target->shared_bytes - 2048, 96 << 10))
    keys /= 2;
  g->result.threads = 128;
  g->result.shared_bytes = (int)(query_bytes + keys * key_bytes);
  define(g, "KEYS", keys);
  define(g, "INNER", g->extents.at[inner]->value.i);
  define(g, "COLUMNS", g->extents.at[g->last]->value.i);
  emit_math(g, false);
  emit_size(&g->e, "queries", g->extents.at[query]);
  emit_size(&g->e, "keys", g->extents.at[key]);
  const loop_operand *operands[] = {&k->a, &k->b, &k->v};
  static const char *const names[] = {"a", "b", "v"};
  for (int at = 0; at < 3; at++) {
    emit_operand(g, names[at], emit_entry(&g->e, ENTRY_BUFFER, operands[at]->buffer->id),
                 operands[at]->address, query);
    emit_size(&g->e, arena_printf(g->e.arena, "%s_stride", names[at]),
              loop_stride(operands[at]->address, at ? key : query));
  }
  emit_body(g, 2, key);
  g->file = "attention";
  g->function = "run_attention";
}

generated_kernel generate_kernel(const gpu_target *target, size_table *sizes, const loop_kernel *k,
                                 const void *weights) {
  arena *a = sizes->slots.arena;
  generator g = {{a, sizes, .out.arena = a},
                 target,
                 k,
                 k->shape,
                 k->shape.count - 1,
                 "simple",
                 .result = {.threads = 256, .most_blocks = INT32_MAX},
                 .blocks_per_multiprocessor = 1};
  for (int d = 0; d < k->reduced.count; d++) ir_push(&g.extents, k->reduced.at[d]);
  define(&g, "AXES", g.extents.count);
  text_printf(&g.e.out, "  typedef %s T;\n", emit_type(k->value ? k->value->type : DTYPE_F32));
  switch (k->kind) {
  case IR_REDUCE: generate_reduce(&g); break;
  case IR_SCAN: generate_scan(&g); break;
  case IR_NORMALIZE: generate_normalize(&g); break;
  case IR_CONTRACT: generate_contract(&g, weights); break;
  case IR_ATTENTION: generate_attention(&g); break;
  default: generate_map(&g);
  }
  g.result.entries = g.e.entries;
  g.result.source = arena_printf(
      a,
      "#define LEVEL %d\n#define MULTIPROCESSORS %d\n#define THREADS %d\n#define ENTRIES %d\n"
      "#include \"cuda/kernels/%s.cuh\"\n\n"
      "struct K {\n%s};\n\n"
      "extern \"C\" __global__ void __launch_bounds__(THREADS, %d) kernel(arguments a) {\n"
      "  start_kernel(a);\n  %s<K>();\n}\n",
      target->level, target->multiprocessors, g.result.threads, g.e.entries.count, g.file,
      text_string(&g.e.out), g.blocks_per_multiprocessor, g.function);
  return g.result;
}
