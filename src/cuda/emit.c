#include "cuda/emit.h"

#include <inttypes.h>

// The body of one function. What is the same for all lanes goes before their loop.
typedef struct {
  emitter *emitter;
  int axis, lanes, names;
  text before, inside;
  map first_lane, each_lane; // the names of expressions
} body;

const char *emit_entry(emitter *e, entry_kind kind, int64_t number) {
  int at = 0;
  while (at < e->entries.count &&
         (e->entries.items[at].kind != kind || e->entries.items[at].number != number))
    at++;
  if (at == e->entries.count) PUSH(e->arena, e->entries, (table_entry){kind, number});
  return arena_printf(e->arena, "table[%d]", at);
}

const char *emit_type(dtype widened) {
  return widened == DTYPE_I64 ? "int64_t" : widened == DTYPE_F32 ? "float" : "double";
}

const char *emit_uniform(emitter *e, sym value) {
  const char *bits = sym_is_const(value)
                         ? arena_printf(e->arena, "(int64_t)%" PRIu64 "U", (uint64_t)value->value.i)
                         : emit_entry(e, ENTRY_SIZE, size_table_slot(e->sizes, value));
  if (value->type == DTYPE_I64) return bits;
  if (sym_is_const(value) && value->type == DTYPE_F32)
    return arena_printf(e->arena, "float_from_bits(0x%" PRIX32 "U)",
                        float_bits((float)value->value.f));
  return arena_printf(e->arena, "(%s)double_from_bits(%s)", emit_type(value->type), bits);
}

// n / divisor, for an n that is not negative and a uniform divisor that is not either.
static const char *quotient(emitter *e, const char *n, sym divisor) {
  if (sym_is_int(divisor, 0)) return "0";
  if (sym_is_const(divisor))
    return arena_printf(e->arena, "(%s) / %" PRId64 "U", n, divisor->value.i);
  const char *size = emit_uniform(e, divisor);
  return arena_printf(e->arena, "divide(%s, %s, %s)", n, size,
                      emit_entry(e, ENTRY_MAGIC, size_table_slot(e->sizes, divisor)));
}

static body start_body(emitter *e, int axis, int lanes) {
  return (body){e,
                axis,
                lanes,
                .before.arena = e->arena,
                .inside.arena = e->arena,
                .first_lane.arena = e->arena,
                .each_lane.arena = e->arena};
}

static const char *name_of(body *b, sym x, bool per_lane);

static const char *element_type(arena *a, const loop_buffer *buffer) {
  bool narrowed = dtype_size(buffer->type) == 2 && buffer->type != buffer->node->type;
  return arena_printf(a, "as_%s%s", narrowed ? "saturating_" : "", dtype_name(buffer->type));
}

// Whether the lanes' addresses are consecutive and aligned.
static bool is_packed(const body *b, sym address) {
  sym stride, rest;
  return b->lanes > 1 && !(address->flags & SYM_HAS_RESULT) &&
         sym_split_axis(address, b->axis, &stride, &rest) && sym_is_int(stride, 1) &&
         sym_proves_multiple(rest, b->lanes);
}

static const char *load_text(body *b, sym x, bool per_lane, int count) {
  emitter *e = b->emitter;
  const char *address = name_of(b, x->args[0], per_lane), *guard = "";
  if (x->count > 1)
    guard = arena_printf(e->arena, ", (uint64_t)%s < (uint64_t)%s", address,
                         emit_uniform(e, x->args[1]));
  return arena_printf(e->arena, "load<%s, %d>(%s, %s%s)", element_type(e->arena, loop_source(x)),
                      count, emit_entry(e, ENTRY_BUFFER, loop_source(x)->id), address, guard);
}

static const char *load_value(body *b, sym x, bool per_lane) {
  arena *a = b->emitter->arena;
  if (!per_lane || !is_packed(b, x->args[0]) ||
      (x->count > 1 && !sym_proves_multiple(x->args[1], b->lanes)))
    return arena_printf(a, "%s.at[0]", load_text(b, x, per_lane, 1));
  const char *whole = load_text(b, x, false, b->lanes);
  text_printf(&b->before, "    auto v%d = %s;\n", b->names, whole);
  return arena_printf(a, "v%d.at[lane]", b->names++);
}

static const char *operation(body *b, sym x, bool per_lane) {
  emitter *e = b->emitter;
  const char *args[3] = {"", "", ""};
  for (int k = 0; k < x->count; k++) args[k] = name_of(b, x->args[k], per_lane);
  if (x->kind == SYM_CHECK) {
    const char *flag = emit_entry(e, ENTRY_FLAG, 0);
    return arena_printf(e->arena, "check_index(%s, %s, %s, %s)", args[0], args[1], flag,
                        emit_entry(e, ENTRY_LITERAL, x->value.i));
  }
  if (x->op == OP_SELECT) return arena_printf(e->arena, "%s ? %s : %s", args[0], args[1], args[2]);
  if (x->op == OP_CAST)
    return arena_printf(e->arena, "%s(%s)",
                        x->type == DTYPE_I64 ? "float_to_int" : emit_type(x->type), args[0]);
  if ((x->op == OP_FLOOR_DIV || x->op == OP_FLOOR_MOD) && x->args[0]->lo >= 0 &&
      sym_is_uniform(x->args[1]) && x->args[1]->lo >= 0) {
    const char *whole = quotient(e, arena_printf(e->arena, "(uint64_t)%s", args[0]), x->args[1]);
    return x->op == OP_FLOOR_DIV
               ? whole
               : arena_printf(e->arena, "%s ? %s - %s * %s : 0", args[1], args[0], whole, args[1]);
  }
  return arena_printf(e->arena, "op_%s<%s>(%s%s%s)", scalar_op_name(x->op),
                      emit_type(x->args[0]->type), args[0], x->count > 1 ? ", " : "", args[1]);
}

// A name for the value of x in each lane, or in the first.
static const char *name_of(body *b, sym x, bool per_lane) {
  arena *a = b->emitter->arena;
  if (sym_is_uniform(x)) return emit_uniform(b->emitter, x);
  if (x->kind == SYM_RESULT) return "result[lane]";
  per_lane = per_lane && (sym_uses_axis(x, b->axis) || x->flags & SYM_HAS_RESULT);
  if (x->kind == SYM_INDEX)
    return arena_printf(a, per_lane ? "(i[%d] + lane)" : "i[%d]", (int)x->value.i);
  if (x->kind == SYM_SUM || x->kind == SYM_PRODUCT)
    return name_of(b, sym_as_operations(x), per_lane);
  map *names = per_lane ? &b->each_lane : &b->first_lane;
  const char *name = map_get(names, x);
  if (name) return name;
  const char *value = x->kind == SYM_LOAD ? load_value(b, x, per_lane) : operation(b, x, per_lane);
  name = arena_printf(a, "x%d", b->names++);
  text_printf(per_lane ? &b->inside : &b->before, "%*s%s %s = %s;\n", per_lane ? 6 : 4, "",
              emit_type(x->type), name, value);
  map_put(names, x, name);
  return name;
}

void emit_function(emitter *e, const char *name, sym value) {
  body b = start_body(e, 0, 1);
  const char *result = name_of(&b, value, false);
  text_printf(&e->out, "  static INLINE int64_t %s(const int64_t *i) {\n%s    return %s;\n  }\n",
              name, text_string(&b.before), result);
}

void emit_size(emitter *e, const char *name, sym value) {
  text_printf(&e->out, "  static INLINE %s %s() { return %s; }\n", emit_type(value->type), name,
              emit_uniform(e, value));
}

void emit_list(emitter *e, const char *name, const sym *values, int count) {
  body b = start_body(e, 0, 1);
  for (int k = 0; k < count; k++) {
    const char *value = name_of(&b, values[k], false);
    text_printf(&b.before, "    out[%d] = (Bound)%s;\n", k, value);
  }
  text_printf(&e->out, "  static INLINE void %s(const int64_t *i, Bound *out) {\n%s  }\n", name,
              text_string(&b.before));
}

void emit_seek(emitter *e, const char *name, const sym *extents, int first, int count,
               int64_t step) {
  sym_pool *pool = extents[0]->pool;
  ir_axes steps = {0};
  for (int k = 0; k < count; k++)
    ir_push(&steps,
            k == count - 1 ? sym_div(extents[first + k], sym_int(pool, step)) : extents[first + k]);
  sym total = ir_size(pool, &steps);
  emit_size(e, arena_printf(e->arena, "%s_count", name), total);
  const char *type = total->hi <= UINT32_MAX ? "uint32_t" : "uint64_t";
  text_printf(&e->out,
              "  static INLINE void seek_%s(int64_t point, int64_t *i) {\n    %s left = (%s)point, "
              "whole;\n",
              name, type, type);
  for (int k = count - 1; k >= 0; k--) {
    const char *whole = k ? quotient(e, "left", steps.at[k]) : "0",
               *size = k ? emit_uniform(e, steps.at[k]) : "0";
    text_printf(&e->out,
                "    whole = %s;\n    i[%d] = (int64_t)(left - whole * (%s)%s) * %" PRId64
                ";\n    left = whole;\n",
                whole, first + k, type, size, k == count - 1 ? step : 1);
  }
  text_printf(&e->out, "  }\n");
}

static void finish_body(const body *b, const char *signature, const char *after) {
  text_printf(&b->emitter->out,
              "  static INLINE void %s {\n%s    UNROLLED(int lane = 0; lane < %d; lane++) {\n%s "
              "   }\n%s  }\n",
              signature, text_string(&b->before), b->lanes, text_string(&b->inside), after);
}

void emit_value(emitter *e, sym value, int axis, int lanes) {
  body b = start_body(e, axis, lanes);
  const char *name = name_of(&b, value, true);
  text_printf(&b.inside, "      out[lane] = %s;\n", name);
  finish_body(&b, "value(const int64_t *i, const T *result, T *out)", "");
}

void emit_stores(emitter *e, const loop_kernel *k, int lanes) {
  body b = start_body(e, k->shape.count - 1, lanes);
  text after = {.arena = e->arena};
  for (int at = 0; at < k->stores.count; at++) {
    const loop_store *store = &k->stores.items[at];
    bool packed = is_packed(&b, store->address);
    const char *value = name_of(&b, store->value, true),
               *address = name_of(&b, store->address, !packed);
    const char *type = element_type(e->arena, store->buffer),
               *buffer = emit_entry(e, ENTRY_BUFFER, store->buffer->id);
    text_printf(&b.before, "    %s s%d[%d];\n", emit_type(store->value->type), at, lanes);
    text_printf(&b.inside, "      s%d[lane] = %s;\n", at, value);
    if (k->kind == IR_SCATTER) text_printf(&b.inside, "      if (%s < 0) continue;\n", address);
    if (k->kind == IR_SCATTER && k->node->op)
      text_printf(&b.inside, "      s0[lane] = op_%s(load<%s, 1>(%s, %s).at[0], s0[lane]);\n",
                  scalar_op_name(k->node->op), type, buffer, address);
    text_printf(packed ? &after : &b.inside, "    save<%s, %d>(%s, %s, s%d%s);\n", type,
                packed ? lanes : 1, buffer, address, at, packed ? "" : " + lane");
  }
  finish_body(&b, "store(const int64_t *i, const T *result)", text_string(&after));
}
