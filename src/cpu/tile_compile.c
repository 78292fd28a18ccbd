// Turns expressions into the steps of a tile program.
#include <math.h>

#include "cpu/tile.h"

typedef struct {
  const simd *set;
  arena *arena;
  size_table *sizes;
  tile_program *program;
  map scalars, registers, widened, uses, exact; // by expression
} compiler;

static const tile_address NO_ADDRESS = {-1, -1, -1, -1, -1, -1};

static int register_of(compiler *c, sym e);

static tile_form form_of(const compiler *c, sym e) {
  if (e->flags & SYM_HAS_RESULT) return VARIES_BY_BOTH;
  return (tile_form)(sym_uses_axis(e, c->program->column_axis) |
                     sym_uses_axis(e, c->program->row_axis) << 1);
}

static int add_step(compiler *c, tile_step step) {
  if (step.kind < STEP_STORE)
    step.target = step.kind < STEP_SPLAT ? c->program->scalars++ : c->program->registers++;
  c->program->passes += tile_is_pass(&step);
  PUSH(c->arena, c->program->steps, step);
  return step.target;
}

static int scalar_of(compiler *c, sym e);

static int compute_scalar(compiler *c, sym e) {
  if (sym_is_uniform(e)) {
    PUSH(c->arena, c->program->sizes,
         (tile_size){c->program->scalars, size_table_slot(c->sizes, e)});
    return c->program->scalars++;
  }
  if (e->kind == SYM_SUM || e->kind == SYM_PRODUCT) return scalar_of(c, sym_as_operations(e));
  tile_step step = {STEP_POSITION, .type = e->type, .op = e->op, .number = (int)e->value.i,
                    .address = NO_ADDRESS};
  if (e->kind == SYM_INDEX) return add_step(c, step);
  for (; step.count < e->count; step.count++)
    step.args[step.count] = scalar_of(c, e->args[step.count]);
  step.from = e->args[0]->type;
  step.kind = e->op == OP_IADD ? STEP_ADD : e->op == OP_IMUL ? STEP_MULTIPLY : STEP_SCALAR_APPLY;
  if (e->kind == SYM_CHECK) step.kind = STEP_SCALAR_CHECK;
  if (e->kind == SYM_LOAD) {
    step.kind = STEP_SCALAR_LOAD;
    step.from = loop_source(e)->type;
    step.number = loop_source(e)->id;
  }
  return add_step(c, step);
}

static int scalar_of(compiler *c, sym e) {
  int known = map_get_index(&c->scalars, e);
  if (known < 0) map_put_index(&c->scalars, e, known = compute_scalar(c, e));
  return known;
}

// A register with the value of `e`, for an operation of the given form.
static int operand(compiler *c, sym e, tile_form form) {
  tile_form own = form_of(c, e);
  if (own != VARIES_NOT && !(own == VARIES_BY_ROW && form == VARIES_BY_BOTH))
    return register_of(c, e);
  int known = map_get_index(&c->widened, e);
  if (known >= 0) return known;
  tile_step step = {own ? STEP_SPREAD : STEP_SPLAT, form, e->type, .count = own != VARIES_NOT,
                    .address = NO_ADDRESS};
  step.args[0] = own ? register_of(c, e) : scalar_of(c, e);
  if (sym_is_uniform(e)) {
    known = step.target = c->program->registers++;
    PUSH(c->arena, c->program->splats, step);
  } else {
    known = add_step(c, step);
  }
  map_put_index(&c->widened, e, known);
  return known;
}

static bool split(const compiler *c, sym e, int axis, sym *stride, sym *rest) {
  return sym_split_axis(e, axis, stride, rest) && form_of(c, *stride) == VARIES_NOT;
}

// The address as strides, or false if it is not affine across the tile.
static bool try_affine(compiler *c, sym e, tile_form form, tile_address *address) {
  sym across, down, rest;
  if (!split(c, e, c->program->column_axis, &across, &rest) ||
      !split(c, rest, c->program->row_axis, &down, &rest) || form_of(c, rest) != VARIES_NOT)
    return false;
  c->program->transposes |=
      form == VARIES_BY_BOTH && sym_is_int(down, 1) && sym_estimate(across, NULL) >= LANES;
  *address = NO_ADDRESS;
  address->base = scalar_of(c, e);
  address->row_stride = scalar_of(c, down);
  address->column_stride = scalar_of(c, form == VARIES_BY_ROW ? down : across);
  return true;
}

static tile_address address_of(compiler *c, sym e, tile_form form) {
  tile_address address = NO_ADDRESS;
  sym across, rest;
  if (try_affine(c, e, form, &address)) return address;
  if (form == VARIES_BY_BOTH && split(c, e, c->program->column_axis, &across, &rest) &&
      form_of(c, rest) == VARIES_BY_ROW) {
    address.rows = register_of(c, rest);
    address.base = scalar_of(c, sym_sub(e, rest));
    address.column_stride = scalar_of(c, across);
  } else {
    address.each = operand(c, e, form);
  }
  return address;
}

// An operation whose operand is another, which nothing else uses, takes one pass with it.
static bool try_pair(compiler *c, sym e, tile_step *step) {
  if (e->kind != SYM_APPLY || e->type != DTYPE_F32 || e->count != 2 || step->form != VARIES_BY_BOTH)
    return false;
  for (int side = 0; side < 2; side++) {
    sym inner = e->args[side];
    if (inner->kind != SYM_APPLY || inner->type != DTYPE_F32 || sym_is_op(inner->args[0], OP_ERF) ||
        form_of(c, inner) != VARIES_BY_BOTH || map_get_index(&c->uses, inner) > 1)
      continue;
    step->function = c->set->pair(e->op, inner->op, side);
    if (!step->function) continue;
    sym operands[] = {inner->args[0], inner->args[1], e->args[!side]};
    for (; step->count < 3; step->count++)
      step->args[step->count] = operand(c, operands[step->count], step->form);
    return true;
  }
  return false;
}

// If e is a product, or a quotient by a constant, its two factors. Else it and 1.
static void find_factors(sym e, sym *factors) {
  bool divides = sym_is_op(e, OP_DIV) && sym_is_const(e->args[1]) &&
                 isnormal(1 / (float)e->args[1]->value.f),
       multiplies = sym_is_op(e, OP_MUL);
  factors[0] = divides || multiplies ? e->args[0] : e;
  factors[1] = multiplies ? e->args[1] : sym_like(e, divides ? 1 / e->args[1]->value.f : 1);
}

// The middle of a GELU. Its erf hides the last bit of its argument, so no division is needed.
static bool try_one_plus_erf(compiler *c, sym e, tile_step *step) {
  if (!sym_is_op(e, OP_ADD) || e->type != DTYPE_F32 || !sym_is_op(e->args[0], OP_ERF) ||
      e->args[1] != sym_like(e, 1))
    return false;
  sym factors[2];
  find_factors(e->args[0]->args[0], factors);
  for (; step->count < 2; step->count++)
    step->args[step->count] = operand(c, factors[step->count], step->form);
  step->function = c->set->one_plus_erf(!map_get(&c->exact, e));
  return true;
}

static int compute_register(compiler *c, sym e) {
  tile_step step = {STEP_RAMP,
                    form_of(c, e),
                    e->type,
                    .op = e->op,
                    .number = (int)e->value.i,
                    .address = NO_ADDRESS};
  if (e->kind == SYM_RESULT) {
    step.kind = STEP_RESULT;
  } else if (e->kind == SYM_LOAD) {
    step.kind = STEP_LOAD;
    step.from = loop_source(e)->type;
    step.number = loop_source(e)->id;
    step.address = address_of(c, e->args[0], step.form);
    if (e->count > 1) step.address.limit = scalar_of(c, e->args[1]);
  } else if (try_one_plus_erf(c, e, &step) || try_pair(c, e, &step)) {
    step.kind = STEP_APPLY;
  } else if (e->kind == SYM_APPLY || e->kind == SYM_CHECK) {
    step.kind = e->kind == SYM_APPLY ? STEP_APPLY : STEP_CHECK;
    for (; step.count < e->count; step.count++)
      step.args[step.count] = operand(c, e->args[step.count], step.form);
    if (e->kind == SYM_APPLY && e->type == DTYPE_F32 && !map_get(&c->exact, e))
      step.function = c->set->rough_operation(e->op);
    if (e->kind == SYM_APPLY && !step.function)
      step.function = c->set->operation(e->op, e->args[e->op == OP_SELECT]->type, e->type);
  } else if (!try_affine(c, e, step.form, &step.address)) {
    return register_of(c, sym_as_operations(e));
  }
  return add_step(c, step);
}

static int register_of(compiler *c, sym e) {
  int known = map_get_index(&c->registers, e);
  if (known < 0) map_put_index(&c->registers, e, known = compute_register(c, e));
  return known;
}

// The registers that a step reads.
static int registers_read(const tile_step *step, int *read) {
  int count = 0;
  for (int k = 0; step->kind >= STEP_SPLAT && k < step->count; k++) read[count++] = step->args[k];
  if (step->address.rows >= 0) read[count++] = step->address.rows;
  if (step->address.each >= 0) read[count++] = step->address.each;
  return count;
}

static bool all_stay(const bool *stays, const int *numbers, int count) {
  for (int k = 0; k < count; k++)
    if (numbers[k] >= 0 && !stays[numbers[k]]) return false;
  return true;
}

static void find_what_stays(compiler *c) {
  tile_program *p = c->program;
  bool *scalars = NEW(c->arena, bool, p->scalars), *registers = NEW(c->arena, bool, p->registers);
  EACH(size, p->sizes) scalars[size->scalar] = true;
  EACH(step, p->splats) registers[step->target] = true;
  EACH(step, p->steps) {
    int read[5], reads = registers_read(step, read);
    const tile_address *a = &step->address;
    if (step->kind >= STEP_RESULT || step->form >= VARIES_BY_ROW) continue;
    step->stays = step->kind == STEP_POSITION ? step->number != p->row_axis
                  : step->kind <= STEP_SPLAT
                      ? all_stay(scalars, step->args, (int)max64(step->count, 1))
                      : all_stay(registers, read, reads) &&
                            all_stay(scalars, (int[]){a->base, a->column_stride, a->limit}, 3);
    (step->kind < STEP_SPLAT ? scalars : registers)[step->target] = step->stays;
  }
}

// Registers share slots where their lives do not overlap, so that few cache lines are in use.
static void assign_slots(compiler *c) {
  tile_program *p = c->program;
  int *last_use = NEW(c->arena, int, p->registers), *holder = NEW(c->arena, int, p->registers),
      read[5];
  for (int at = p->steps.count - 1; at >= 0; at--) {
    const tile_step *step = &p->steps.items[at];
    // A select may hand on an operand as its own result.
    int until = step->kind == STEP_APPLY && step->op == OP_SELECT
                    ? (int)max64(last_use[step->target], at)
                    : at;
    for (int k = registers_read(step, read) - 1; k >= 0; k--)
      last_use[read[k]] = (int)max64(last_use[read[k]], until);
  }
  // What stays must outlast the tile, and has a slot to itself.
  for (int stays = 0; stays < 2; stays++)
    for (int at = 0; at < p->steps.count; at++) {
      tile_step *step = &p->steps.items[at];
      if (step->kind < STEP_SPLAT || step->kind >= STEP_RESULT || step->stays != stays) continue;
      while (step->slot < p->slots && (stays || last_use[holder[step->slot]] >= at)) step->slot++;
      p->slots = (int)max64(p->slots, step->slot + 1);
      holder[step->slot] = step->target;
    }
}

static void count_uses(compiler *c, sym e) {
  int before = (int)max64(map_get_index(&c->uses, e), 0);
  map_put_index(&c->uses, e, before + 1);
  for (int k = 0; !before && e->kind == SYM_APPLY && k < e->count; k++) count_uses(c, e->args[k]);
}

// Marks what may not be rough: all of e if `is_exact`, and otherwise what a rounding or an address
// depends on.
static void mark_exact(compiler *c, map *seen, sym e, bool is_exact) {
  map *marks = is_exact ? &c->exact : seen;
  if (map_get(marks, e)) return;
  map_put(marks, e, e);
  for (int k = 0; k < e->count; k++)
    mark_exact(c, seen, e->args[k], is_exact || loop_needs_exact_arguments(e));
}

// Whether the last step is the operation that makes this register, for a whole tile.
static bool try_join(const compiler *c, int target) {
  tile_step *last =
      c->program->steps.count ? &c->program->steps.items[c->program->steps.count - 1] : NULL;
  if (!last || last->kind != STEP_APPLY || last->form != VARIES_BY_BOTH || last->target != target)
    return false;
  return last->joined = true;
}

static bool is_narrowed(const loop_buffer *b) {
  return b->type == DTYPE_BF16 && b->node->type != DTYPE_BF16;
}

tile_program *tile_compile(const simd *set, size_table *sizes, int row_axis, int column_axis,
                           const loop_store *stores, int store_count, scalar_op combine,
                           sym emitted) {
  arena *a = sizes->slots.arena;
  compiler c = {set, a, sizes, NEW(a, tile_program, 1), {a}, {a}, {a}, {a}, {a}};
  map seen = {a};
  for (int k = 0; k < store_count; k++) {
    count_uses(&c, stores[k].value);
    mark_exact(&c, &seen, stores[k].value,
               !loop_may_be_rough(stores[k].buffer) || !is_narrowed(stores[k].buffer));
    mark_exact(&c, &seen, stores[k].address, true);
  }
  if (emitted) count_uses(&c, emitted), mark_exact(&c, &seen, emitted, true);
  c.program->set = set;
  c.program->row_axis = row_axis;
  c.program->column_axis = column_axis;
  for (const loop_store *store = stores; store_count--; store++) {
    tile_step step = {STEP_STORE, VARIES_BY_BOTH, store->value->type,         store->buffer->type,
                      combine,    .count = 1,     .number = store->buffer->id};
    step.narrows = is_narrowed(store->buffer) && !combine;
    step.address = address_of(&c, store->address, VARIES_BY_BOTH);
    step.args[0] = operand(&c, store->value, VARIES_BY_BOTH);
    step.joined = !combine && try_join(&c, step.args[0]);
    add_step(&c, step);
  }
  if (emitted && emitted->kind != SYM_RESULT) {
    tile_step step = {STEP_EMIT,     VARIES_BY_BOTH,
                      emitted->type, .args = {operand(&c, emitted, VARIES_BY_BOTH)},
                      .count = 1,    .address = NO_ADDRESS};
    if (!try_join(&c, step.args[0]))
      add_step(&c, step);
    else
      c.program->steps.items[c.program->steps.count - 1].emits = true;
  }
  find_what_stays(&c);
  assign_slots(&c);
  return c.program;
}
