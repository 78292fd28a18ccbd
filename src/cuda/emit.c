// Table entries, sizes and positions.
#include "cuda/emit.h"

#include <inttypes.h>

enum { LARGEST_PREFETCH = 64 << 10 };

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

static const char *hole(emitter *e, int kind, int64_t value) {
  return arena_printf(e->arena, "%c%" PRId64 "%c", kind, value, HOLE_END);
}

const char *emit_uniform(emitter *e, sym value) {
  if (sym_is_const(value) && value->type == DTYPE_F32)
    return arena_printf(e->arena, "float_from_bits((uint32_t)%s)",
                        hole(e, HOLE_NUMBER, float_bits((float)value->value.f)));
  const char *bits = sym_is_const(value)
                         ? hole(e, HOLE_NUMBER, value->value.i)
                         : emit_entry(e, ENTRY_SIZE, size_table_slot(e->sizes, value));
  if (value->type == DTYPE_I64) return bits;
  return arena_printf(e->arena, "(%s)double_from_bits(%s)", emit_type(value->type), bits);
}

const char *emit_quotient(emitter *e, const char *n, sym divisor) {
  if (sym_is_int(divisor, 0)) return "0";
  if (sym_is_const(divisor))
    return arena_printf(e->arena, "%s(%s)", hole(e, HOLE_DIVISOR, divisor->value.i), n);
  const char *size = emit_uniform(e, divisor);
  return arena_printf(e->arena, "over_size{%s, %s}(%s)", size,
                      emit_entry(e, ENTRY_MAGIC, size_table_slot(e->sizes, divisor)), n);
}

void emit_constant(emitter *e, const char *name, int64_t value) {
  text_printf(&e->out, "  static constexpr int %s = %" PRId64 ";\n", name, value);
}

void emit_size(emitter *e, const char *name, sym value) {
  text_printf(&e->out, "  static INLINE %s %s() { return %s; }\n", emit_type(value->type), name,
              emit_uniform(e, value));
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
              "  static INLINE void seek_%s(int64_t point, int64_t *i) {\n"
              "    %s left = (%s)point, whole;\n",
              name, type, type);
  // Axes of extent 1 come only first.
  int outermost = 0;
  while (outermost < count - 1 && sym_is_int(steps.at[outermost], 1)) outermost++;
  for (int k = count - 1; k >= 0; k--) {
    const char *whole = k > outermost ? emit_quotient(e, "left", steps.at[k]) : "0",
               *size = k > outermost ? emit_uniform(e, steps.at[k]) : "0";
    text_printf(&e->out,
                "    whole = %s;\n    i[%d] = (int64_t)(left - whole * (%s)%s) * %" PRId64
                ";\n    left = whole;\n",
                whole, first + k, type, size, k == count - 1 ? step : 1);
  }
  text_printf(&e->out, "  }\n");
}

void emit_prefetch(emitter *e) {
  text_printf(&e->out, "  static INLINE void prefetch_constants() {\n");
  EACH(b, e->constants) {
    sym size = sym_scale((*b)->length, (int64_t)dtype_size((*b)->type));
    if (size->hi > LARGEST_PREFETCH) continue;
    text_printf(&e->out, "    prefetch_constant(%s, %s);\n", emit_entry(e, ENTRY_BUFFER, (*b)->id),
                emit_uniform(e, size));
  }
  text_printf(&e->out, "  }\n");
}
