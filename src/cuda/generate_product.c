// Describes a contraction to kernels/contract.cuh.
#include "cuda/generate.h"

product_math generate_math(generator *g) {
  static const char *const names[] = {"PLAIN", "TF32", "SPLIT", "MMA", "WARPGROUP"};
  const gpu_target *target = g->target;
  dtype type = g->k->a.buffer->type;
  product_math math = target->level == 90 ? MATH_WARPGROUP : MATH_MMA;
  if (type == DTYPE_F32)
    math = g->k->node->narrow && g->k->kind == IR_CONTRACT ? MATH_TF32 : MATH_SPLIT;
  if (target->level < 80 || target->precision == PRECISION_FP32) math = MATH_PLAIN;
  text_printf(&g->e.out, "  typedef as_%s Operand;\n  static constexpr math MATH = MATH_%s;\n",
              dtype_name(type), names[math]);
  emit_constant(&g->e, "BFLOAT", type == DTYPE_BF16);
  emit_constant(&g->e, "COLUMN", g->last);
  emit_seek(&g->e, "batches", g->extents.at, 0, g->k->batch_axes, 1);
  return math;
}

static void emit_pointer(generator *g, const char *name, entry_kind kind, int64_t number) {
  text_printf(&g->e.out, "  static INLINE void *%s() { return global_pointer(%s); }\n", name,
              emit_entry(&g->e, kind, number));
}

sym generate_operand(generator *g, const char *name, loop_operand operand, int first_shifted) {
  sym start = loop_origin(operand.address, ~0U << first_shifted);
  emit_pointer(g, arena_printf(g->e.arena, "%s_data", name), ENTRY_BUFFER, operand.buffer->id);
  emit_function(&g->e, arena_printf(g->e.arena, "%s_start", name), start);
  return sym_sub(operand.address, start);
}

void generate_limit(generator *g, sym size, int bits) {
  sym fits = sym_lt(size, sym_int(size->pool, (int64_t)1 << bits));
  g->result.fits = g->result.fits ? sym_and(g->result.fits, fits) : fits;
}

// `name(d)`, which gives one of `values`.
static void emit_choice(generator *g, const char *head, const char *const *values, int count) {
  text_printf(&g->e.out, "  static %s { return ", head);
  for (int d = 0; d < count; d++) text_printf(&g->e.out, "d == %d ? %s : ", d, values[d]);
  text_printf(&g->e.out, "0; }\n");
}

// Bounds are tested in 32 bits. A position is affine, so it is furthest from 0 at a corner.
static void limit_position(generator *g, sym position) {
  sym origin = loop_origin(position, ~0U), far = sym_max(origin, sym_scale(origin, -1));
  for (int axis = 0; axis < g->extents.count; axis++) {
    ir_axes last = {0};
    last.at[axis] = g->extents.at[axis];
    sym step = sym_sub(loop_origin(sym_substitute(position, last.at), ~0U), origin);
    far = sym_add(far, sym_max(step, sym_scale(step, -1)));
  }
  generate_limit(g, far, 30);
}

static void emit_bounds(generator *g, const product_tiling *t) {
  const loop_kernel *k = g->k;
  sym *starts = NEW(g->e.arena, sym, k->bounds.count),
      *shifts = NEW(g->e.arena, sym, k->bounds.count);
  const char **limits = NEW(g->e.arena, const char *, k->bounds.count);
  for (int d = 0; d < k->bounds.count; d++) {
    const loop_bound *bound = &k->bounds.items[d];
    starts[d] = loop_origin(bound->position, ~0U << g->last);
    shifts[d] = sym_sub(bound->position, starts[d]);
    limit_position(g, starts[d]);
    limit_position(g, shifts[d]);
    limits[d] =
        emit_uniform(&g->e, sym_min(bound->limit, sym_int(bound->limit->pool, (int64_t)1 << 31)));
  }
  emit_constant(&g->e, "BOUNDS", k->bounds.count);
  emit_choice(g, "INLINE uint32_t bound_limit(int d)", limits, k->bounds.count);
  emit_list(&g->e, "bound_starts", starts, k->bounds.count);
  if (!t->window_axes) emit_list(&g->e, "bound_shifts", shifts, k->bounds.count);
}

// Along one axis the dilation is a number like any other, so that layers which differ only in it
// can share a kernel.
static void emit_window(generator *g, const sliding_window *w, const product_tiling *t,
                        const sym *sizes) {
  arena *a = g->e.arena;
  sym_pool *numbers = sizes[0]->pool;
  const char *strides[MOST_WINDOW_AXES], *extents[MOST_WINDOW_AXES], *spans[MOST_WINDOW_AXES],
      *lowest[MOST_WINDOW_AXES], *reach[MOST_WINDOW_AXES], *room[MOST_WINDOW_AXES];
  for (int d = 0; d < t->window_axes; d++) {
    extents[d] = emit_uniform(&g->e, sizes[SIZE_BOX + d]);
    strides[d] = emit_uniform(&g->e, loop_stride(g->k->a.address, g->last - t->window_axes + d));
    room[d] = arena_printf(a, "%d", t->span[d]);
    spans[d] = w->dilation ? emit_uniform(&g->e, sym_int(numbers, w->span[d])) : room[d];
    lowest[d] = arena_printf(a, "%d", w->lowest[d]);
    reach[d] = arena_printf(a, "%d", -w->lowest[d]);
  }
  for (int axis = 0, after = w->taps; t->window_axes && axis < g->k->reduced.count - 1; axis++) {
    int size = (int)g->k->reduced.at[axis]->value.i, d = w->axis_of[axis];
    const char *shift = w->dilation ? emit_uniform(&g->e, sym_int(numbers, w->dilation))
                                    : arena_printf(a, "%d", w->shift_of[axis]);
    after /= size;
    reach[d] =
        arena_printf(a, axis ? "%s + (int)%s * (tap / %d %% %d)" : "%s + (int)%s * (tap / %d)",
                     reach[d], shift, after, size);
  }
  emit_constant(&g->e, "PATCH", t->window_axes);
  emit_constant(&g->e, "PITCH", t->pitch);
  emit_choice(g, "INLINE int64_t extent(int d)", extents, t->window_axes);
  if (!t->window_axes) return;
  emit_constant(&g->e, "TAPS", t->taps);
  emit_constant(&g->e, "TRUE_TAPS", w->taps);
  emit_size(&g->e, "channel_bytes", sizes[SIZE_BYTES]);
  emit_choice(g, "INLINE int64_t a_stride(int d)", strides, t->window_axes);
  emit_choice(g, "constexpr int widest_span(int d)", room, t->window_axes);
  emit_choice(g, "INLINE int span(int d)", spans, t->window_axes);
  emit_choice(g, "constexpr int lowest(int d)", lowest, t->window_axes);
  emit_choice(g, "INLINE uint32_t reach(uint32_t tap, int d)", reach, t->window_axes);
}

static void emit_tiles(generator *g, const product_tiling *t) {
  emit_constant(&g->e, "TALLEST", t->tiles[0].rows);
  emit_constant(&g->e, "WIDEST", t->widest);
  emit_constant(&g->e, "RING_BYTES", t->ring_bytes);
  emit_constant(&g->e, "SUMS", t->sums);
  emit_constant(&g->e, "SPLIT_SUMS", t->split_sums);
  emit_constant(&g->e, "MOST_SPLIT_TILES", MOST_SPLIT_TILES);
  if (t->split_sums) emit_pointer(g, "workspace", ENTRY_WORKSPACE, 0);
  text_printf(&g->e.out,
              "  static INLINE tiling choice() { return {(uint64_t)%s}; }\n"
              "  template <class F> static INLINE void with_tile(int variant, F f) {\n",
              emit_entry(&g->e, ENTRY_TILING, 0));
  for (int k = 0; k < t->count; k++) {
    const tile_shape *s = &t->tiles[k];
    text_printf(&g->e.out, k + 1 < t->count ? "    if (variant == %d) " : "    ", k);
    text_printf(&g->e.out, "return f(tile<K, %d, %d, %d, %d, %d, %d, %d>{});\n", s->rows,
                s->columns, s->down, s->across, s->units, s->a_stages, s->b_stages);
  }
  text_printf(&g->e.out, "  }\n");
}

static void emit_weights(generator *g, const product_tiling *t, const sym *sizes, int lanes) {
  sym_pool *sizes_pool = sizes[0]->pool;
  int64_t units = ceil_div(sizes[SIZE_BYTES]->value.i, t->pitch) * t->taps, step = 1;
  for (int k = 0; !t->window_axes && k < t->count; k++) step = max64(step, t->tiles[k].units);
  weight_layout *l = &g->result.weights;
  *l = (weight_layout){sym_product(sizes_pool, g->k->batch_axes, g->extents.at)->value.i,
                       round_up(units, step),
                       round_up(sizes[SIZE_COLUMNS]->value.i, 4L * lanes),
                       t->pitch,
                       lanes,
                       t->window_axes ? t->taps : 0};
  emit_pointer(g, "b_data", ENTRY_WEIGHTS, 0);
  emit_size(&g->e, "unit_bytes", sym_int(sizes_pool, l->columns * l->pitch));
  emit_size(&g->e, "batch_bytes", sym_int(sizes_pool, l->units * l->columns * l->pitch));
  emit_size(&g->e, "weight_bytes", sym_int(sizes_pool, weight_bytes(l)));
}

static bool batches_share_a(const loop_kernel *k) {
  for (int axis = 0; axis < k->batch_axes; axis++) {
    sym stride = loop_stride(k->a.address, axis);
    if (stride && !sym_is_int(stride, 0)) return false;
  }
  return k->batch_axes > 0 && k->weights;
}

void generate_contract(generator *g) {
  enum { WIDEST_TILE = 128, THIRD_OF_ALL = 72 << 10, SIGNAL_BYTES = 256 };
  const loop_kernel *k = g->k;
  sym columns = g->extents.at[g->last], sizes[PRODUCT_SIZES];
  product_tiling *t = NEW(g->e.arena, product_tiling, 1);
  t->math = generate_math(g);
  t->element_bytes = (int)dtype_size(k->a.buffer->type);
  sliding_window w = find_window(k);
  int lanes = tiling_lanes(columns);
  uint32_t rows = (1U << g->last) - (1U << k->batch_axes);
  function_needs stores = emit_stores(
      &g->e,
      (call_form){g->last, lanes, rows, 8, sym_proves_multiple(columns, lanes) ? NULL : columns,
                  t->math == MATH_WARPGROUP ? 16 : 0},
      k);
  int fixed_bytes = 2 * WIDEST_TILE / 8 * stores.fixed_bytes;
  t->store_cost = stores.cost;
  t->staged_bytes = stores.staged_words * 4 * KERNEL_THREADS;
  // With so few sums, three blocks fit a multiprocessor's registers.
  int budget = tiling_budget(g->target, g->e.entries.count);
  if (t->math == MATH_WARPGROUP && lanes == 2) {
    g->blocks_each = 3;
    budget = (int)min64(budget, THIRD_OF_ALL);
  }
  tiling_plan(t, g->target, &w, k, budget - fixed_bytes - SIGNAL_BYTES, sizes);
  for (int at = 0; at < PRODUCT_SIZES; at++) t->slots[at] = size_table_slot(g->e.sizes, sizes[at]);

  emit_constant(&g->e, "LANES", lanes);
  emit_constant(&g->e, "WEIGHTS", k->weights);
  emit_constant(&g->e, "BATCHES_SHARE_A", batches_share_a(k));
  emit_seek(&g->e, "rows", g->extents.at, k->batch_axes, g->last - k->batch_axes - t->window_axes,
            1);
  emit_size(&g->e, "columns", columns);
  sym a_shift = generate_operand(g, "a", k->a, g->last + 1);
  if (!t->window_axes) {
    emit_seek(&g->e, "terms", g->extents.at, g->last + 1, k->reduced.count,
              OPERAND_BYTES / t->element_bytes);
    emit_function(&g->e, "a_shift", a_shift);
    emit_constant(&g->e, "ROW_AXES", g->last - k->batch_axes);
    if (g->last - k->batch_axes == 1)
      emit_size(&g->e, "row_pitch", loop_stride(k->a.address, g->last - 1));
    emit_constant(&g->e, "REUSES_LINES",
                  k->reduced.count > 1 &&
                      k->reduced.at[k->reduced.count - 1]->hi * t->element_bytes <= 64);
  }
  if (k->weights)
    emit_weights(g, t, sizes, lanes);
  else
    emit_function(&g->e, "b_shift", generate_operand(g, "b", k->b, g->last + 1));
  emit_bounds(g, t);
  emit_window(g, &w, t, sizes);
  emit_tiles(g, t);

  // Tiles are counted in 32 bits, and each has at least 8 columns.
  generate_limit(g, sizes[SIZE_BYTES], 34);
  generate_limit(g, columns, 31);
  generate_limit(g,
                 sym_mul(sym_product(columns->pool, g->last, g->extents.at),
                         sym_ceil_div(columns, sym_int(columns->pool, 32))),
                 32);
  g->result.tiling = t;
  g->result.shared_bytes = t->ring_bytes + fixed_bytes + SIGNAL_BYTES;
  g->name = t->math == MATH_WARPGROUP ? "contract_warpgroup" : "contract";
  if (t->math != MATH_WARPGROUP) return;
  emit_constant(&g->e, "SIGNALS", t->ring_bytes + fixed_bytes);
  // With 0, the loaders keep as many as the workers have.
  emit_constant(&g->e, "LOADER_REGISTERS",
                t->sums < 64                         ? 0
                : !k->weights                        ? 64
                : !t->window_axes && k->bounds.count ? 72
                                                     : 56);
}
