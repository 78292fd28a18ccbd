// Functions of a position: addresses, and the three parts of a kernel's values and stores.
#include "base/hash.h"
#include "cuda/emit.h"

enum { MOST_FIXED_WORDS = 48, LARGEST_BATCH = 8, CHEAP = 16 };

typedef struct function function;

// The body of one part. What is the same for all lanes goes before their loop.
typedef struct {
  function *function;
  text before, inside, members;
  map names[2][2]; // by whether they are per lane, and rough
  int words;       // of its members
} body;

struct function {
  emitter *emitter;
  call_form form;
  int names;
  int gaps; // the bytes that Fixed may lose to alignment
  uint32_t fixed_axes;
  body fix, fetch, stage, run;
  bool has_risk; // whether run() loads or checks anything itself
};

typedef struct {
  bool per_lane, rough;
} manner;

static const char *name_of(body *b, sym x, manner how);

static function *start_function(emitter *e, call_form form) {
  function *f = NEW(e->arena, function, 1);
  text empty = {.arena = e->arena};
  map none = {.arena = e->arena};
  body part = {f, empty, empty, empty, {{none, none}, {none, none}}};
  *f = (function){e, form, .fix = part, .fetch = part, .stage = part, .run = part};
  return f;
}

static text *place_for(body *b, bool per_lane) {
  text *place = per_lane ? &b->inside : &b->before;
  text_printf(place, "%*s", per_lane ? 8 : 6, "");
  return place;
}

static const char *element_type(arena *a, const loop_buffer *buffer) {
  bool narrowed = dtype_size(buffer->type) == 2 && buffer->type != buffer->node->type;
  return arena_printf(a, "as_%s%s", narrowed ? "saturating_" : "", dtype_name(buffer->type));
}

// Whether the lanes' addresses are consecutive and aligned.
static bool is_packed(const call_form *form, sym address) {
  sym stride, rest;
  return form->lanes > 1 && !form->ragged && !(address->flags & SYM_HAS_RESULT) &&
         sym_split_axis(address, form->axis, &stride, &rest) && sym_is_int(stride, 1) &&
         sym_proves_multiple(rest, form->lanes);
}

static void note_constant(emitter *e, loop_buffer *b) {
  EACH(known, e->constants)
    if (*known == b) return;
  if (b->role == BUFFER_CONSTANT) PUSH(e->arena, e->constants, b);
}

static const char *load_arguments(body *b, sym x, bool per_lane) {
  emitter *e = b->function->emitter;
  const char *address = name_of(b, x->args[0], (manner){per_lane}), *guard = "";
  if (x->count > 1)
    guard = arena_printf(e->arena, ", (uint64_t)%s < (uint64_t)%s", address,
                         emit_uniform(e, x->args[1]));
  note_constant(e, loop_source(x));
  return arena_printf(e->arena, "%s, %s%s", emit_entry(e, ENTRY_BUFFER, loop_source(x)->id),
                      address, guard);
}

static const char *staged_load(function *f, sym x, const char *type, int words) {
  const char *arguments = load_arguments(&f->stage, x, false);
  text_printf(place_for(&f->stage, false), "stage_load<%s>(place, %d, %s);\n", type,
              f->stage.words / 4, arguments);
  text_printf(place_for(&f->run, false), "auto v%d = staged_load<%s>(place, %d);\n", f->names, type,
              f->stage.words / 4);
  f->stage.words += words;
  return arena_printf(f->emitter->arena, "v%d[lane]", f->names++);
}

// The loads of run() are made by stage() or by fetch(), as far as there is room for them.
static const char *load_value(body *b, sym x, bool per_lane) {
  function *f = b->function;
  emitter *e = f->emitter;
  loop_buffer *source = loop_source(x);
  bool packed = per_lane && is_packed(&f->form, x->args[0]) &&
                (x->count == 1 || sym_proves_multiple(x->args[1], f->form.lanes)),
       each = per_lane && !packed;
  int count = packed ? f->form.lanes : 1,
      words =
          (int)ceil_div(count * (int64_t)dtype_size(source->type), 4) * (each ? f->form.lanes : 1);
  const char *type = arena_printf(e->arena, "as_%s, %d", dtype_name(source->type), count);
  bool early = b == &f->run && !(x->flags & SYM_HAS_RESULT);
  if (early && packed && words % 4 == 0 && f->stage.words + words <= f->form.staged_words)
    return staged_load(f, x, type, words);
  early &= f->fetch.words + words <= f->form.most_words;
  f->has_risk |= b == &f->run && !early;
  body *loader = early ? &f->fetch : b;
  const char *arguments = load_arguments(loader, x, each),
             *name = arena_printf(e->arena, "%sv%d%s", early ? "loads." : "", f->names,
                                  early && each ? "[lane]" : "");
  if (early) {
    text_printf(&loader->members, " loaded<%s> v%d%s;", type, f->names,
                each ? arena_printf(e->arena, "[%d]", f->form.lanes) : "");
    loader->words += words;
  }
  f->names++;
  text_printf(place_for(loader, each), "%s%s = load<%s>(%s);\n", early ? "" : "auto ", name, type,
              arguments);
  return arena_printf(e->arena, "%s[%s]", name, packed ? "lane" : "0");
}

static bool is_one_of(scalar_op op, const scalar_op *list) {
  while (*list && *list != op) list++;
  return *list;
}

// The same for expressions of one form, whichever tensors they read.
static uint64_t form_of(sym x, int depth) {
  if (sym_is_uniform(x)) return 0;
  uint64_t form = hash_mix(hash_mix(x->kind * 256U + x->op, x->axes), (uint64_t)x->depth);
  if (x->kind == SYM_LOAD) return hash_mix(form, loop_source(x)->type * 8U + loop_source(x)->role);
  for (int k = 0; depth && k < x->count; k++) form += hash_mix(form_of(x->args[k], depth - 1), 1);
  return form;
}

// The operands of a sum or a product are sorted by when they were made, which differs by layer.
static void order_arguments(sym x, sym *args) {
  static const scalar_op commuting[] = {OP_ADD, OP_MUL, OP_MIN, OP_MAX, OP_IMIN, OP_IMAX,
                                        OP_AND, OP_OR,  OP_EQ,  OP_IEQ, OP_NONE};
  bool swap = is_one_of(x->op, commuting) && form_of(x->args[0], 3) < form_of(x->args[1], 3);
  for (int k = 0; k < x->count; k++) args[k] = x->args[k ^ swap];
}

static bool is_fixed(const function *f, sym x) {
  return x->flags & SYM_HAS_DATA && !(x->flags & SYM_HAS_RESULT) && !(x->axes & f->form.moving);
}

static const char *rough_sum(body *b, const sym *args, manner how) {
  function *f = b->function;
  for (int side = 0; side < 2; side++) {
    sym term = args[side], other = args[1 - side], factors[2];
    if (sym_is_uniform(term) || (b == &f->run && is_fixed(f, term))) continue;
    if (sym_is_op(term, OP_ERF) && other == sym_like(other, 1))
      return arena_printf(f->emitter->arena, "rough_one_plus_erf(%s)",
                          name_of(b, term->args[0], how));
    if (!sym_is_op(term, OP_MUL)) continue;
    order_arguments(term, factors);
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): a product has two factors
    const char *left = name_of(b, factors[0], how), *right = name_of(b, factors[1], how);
    return arena_printf(f->emitter->arena, "fmaf(%s, %s, %s)", left, right, name_of(b, other, how));
  }
  return NULL;
}

static bool fits(sym x, int64_t least, int64_t greatest) {
  return x->lo >= least && x->hi <= greatest;
}

static const char *integer_operation(emitter *e, sym x, const sym *args, const char *const *names) {
  if ((x->op == OP_FLOOR_DIV || x->op == OP_FLOOR_MOD) && args[0]->lo >= 0 &&
      sym_is_uniform(args[1]) && args[1]->lo >= 0) {
    const char *type = args[0]->hi <= UINT32_MAX ? "uint32_t" : "uint64_t";
    const char *whole = emit_quotient(e, arena_printf(e->arena, "(%s)%s", type, names[0]), args[1]);
    return x->op == OP_FLOOR_DIV ? whole
                                 : arena_printf(e->arena, "%s ? %s - %s * %s : 0", names[1],
                                                names[0], whole, names[1]);
  }
  if ((x->op == OP_ILT || x->op == OP_IEQ) && fits(args[0], INT32_MIN, INT32_MAX) &&
      fits(args[1], INT32_MIN, INT32_MAX))
    return arena_printf(e->arena, "(int)%s %s (int)%s", names[0],
                        x->op == OP_ILT ? "<" : "==", names[1]);
  return NULL;
}

static const char *operation(body *b, sym x, manner how) {
  static const scalar_op approximated[] = {OP_MIN, OP_MAX, OP_DIV,     OP_SQRT, OP_SIN,
                                           OP_COS, OP_EXP, OP_SIGMOID, OP_TANH, OP_NONE};
  emitter *e = b->function->emitter;
  bool rough = how.rough && x->type == DTYPE_F32;
  sym args[3] = {x, x, x};
  order_arguments(x, args);
  const char *names[3] = {"", "", ""},
             *special = rough && x->op == OP_ADD ? rough_sum(b, args, how) : NULL;
  if (special) return special;
  how.rough &= !loop_needs_exact_arguments(x);
  for (int k = 0; k < x->count; k++) names[k] = name_of(b, args[k], how);
  if (x->kind == SYM_CHECK) {
    b->function->has_risk |= b == &b->function->run;
    const char *flag = emit_entry(e, ENTRY_FLAG, 0);
    return arena_printf(e->arena, "check_index(%s, %s, %s, %s)", names[0], names[1], flag,
                        emit_uniform(e, sym_int(x->pool, x->value.i)));
  }
  if (x->op == OP_SELECT)
    return arena_printf(e->arena, "%s ? %s : %s", names[0], names[1], names[2]);
  if (x->op == OP_CAST)
    return arena_printf(e->arena, "%s(%s)",
                        x->type == DTYPE_I64 ? "float_to_int" : emit_type(x->type), names[0]);
  special = integer_operation(e, x, args, names);
  if (special) return special;
  const char *callee =
      rough && is_one_of(x->op, approximated)
          ? arena_printf(e->arena, "rough_%s", scalar_op_name(x->op))
          : arena_printf(e->arena, "op_%s<%s>", scalar_op_name(x->op), emit_type(args[0]->type));
  return arena_printf(e->arena, "%s(%s%s%s)", callee, names[0], x->count > 1 ? ", " : "", names[1]);
}

// Has fix() compute x, unless that holds too much already.
static const char *fixed_value(function *f, sym x, manner how) {
  arena *a = f->emitter->arena;
  int words = (int)dtype_size(x->type) / 4 * (how.per_lane ? f->form.lanes : 1);
  if (f->fix.words + words > MOST_FIXED_WORDS) return NULL;
  const char *value = name_of(&f->fix, x, how),
             *name = arena_printf(a, "fixed.v%d%s", f->names, how.per_lane ? "[lane]" : "");
  text_printf(&f->fix.members, " %s v%d%s;", emit_type(x->type), f->names++,
              how.per_lane ? arena_printf(a, "[%d]", f->form.lanes) : "");
  text_printf(place_for(&f->fix, how.per_lane), "%s = %s;\n", name, value);
  f->fix.words += words;
  f->gaps += dtype_size(x->type) == 8 ? 4 : 0;
  f->fixed_axes |= x->axes;
  return name;
}

// A name for the value of x in each lane, or in the first.
static const char *name_of(body *b, sym x, manner how) {
  function *f = b->function;
  arena *a = f->emitter->arena;
  if (sym_is_uniform(x)) return emit_uniform(f->emitter, x);
  if (x->kind == SYM_RESULT)
    return arena_printf(a, "result[%d + lane]", (int)x->value.i * f->form.lanes);
  how.per_lane &= sym_uses_axis(x, f->form.axis) || x->flags & SYM_HAS_RESULT;
  how.rough &= x->flags & SYM_HAS_DATA && x->kind != SYM_LOAD;
  if (x->kind == SYM_INDEX)
    return arena_printf(a, how.per_lane ? "(i[%d] + lane)" : "i[%d]", (int)x->value.i);
  if (x->kind == SYM_SUM || x->kind == SYM_PRODUCT) return name_of(b, sym_as_operations(x), how);
  map *names = &b->names[how.per_lane][how.rough];
  const char *name = map_get(names, x);
  if (!name && b == &f->run && is_fixed(f, x)) name = fixed_value(f, x, how);
  if (!name && x->kind == SYM_LOAD) name = load_value(b, x, how.per_lane);
  if (!name) {
    const char *value = operation(b, x, how);
    name = arena_printf(a, "x%d", f->names++);
    text_printf(place_for(b, how.per_lane), "%s %s = %s;\n", emit_type(x->type), name, value);
  }
  map_put(names, x, name);
  return name;
}

void emit_function(emitter *e, const char *name, sym value) {
  body *b = &start_function(e, (call_form){.lanes = 1})->fix;
  const char *result = name_of(b, value, (manner){0});
  text_printf(&e->out, "  static INLINE int64_t %s(const int64_t *i) {\n%s      return %s;\n  }\n",
              name, text_string(&b->before), result);
}

void emit_list(emitter *e, const char *name, const sym *values, int count) {
  body *b = &start_function(e, (call_form){.lanes = 1})->fix;
  for (int k = 0; k < count; k++) {
    const char *value = name_of(b, values[k], (manner){0});
    text_printf(place_for(b, false), "out[%d] = (uint32_t)%s;\n", k, value);
  }
  text_printf(&e->out, "  static INLINE void %s(const int64_t *i, uint32_t *out) {\n%s  }\n", name,
              text_string(&b->before));
}

static void write_part(const body *b, const char *head, const char *tail) {
  const function *f = b->function;
  emitter *e = f->emitter;
  text_printf(&e->out, "    %s\n%s", head, text_string(&b->before));
  if (b->inside.size) {
    text_printf(&e->out, "      UNROLLED(int lane = 0; lane < %d; lane++) {\n", f->form.lanes);
    if (f->form.ragged)
      text_printf(&e->out, "        if (i[%d] + lane >= %s) continue;\n", f->form.axis,
                  emit_uniform(e, f->form.ragged));
    text_printf(&e->out, "%s      }\n", text_string(&b->inside));
  }
  text_printf(&e->out, "%s    }\n", tail);
}

static function_needs finish_function(const function *f, const char *name, int cost,
                                      const char *tail) {
  emitter *e = f->emitter;
  int batch =
      f->fetch.words ? (int)min64(f->form.most_words / max64(f->fetch.words, 4), LARGEST_BATCH) : 1;
  text_printf(
      &e->out,
      "  struct %s {\n    struct alignas(16) Fixed {%s };\n    struct Loads {%s };\n"
      "    static constexpr uint32_t FIXED_AXES = %u;\n"
      "    static constexpr int HAS_FIXED = %d, HAS_LOADS = %d, BATCH = %d, IS_CHEAP = %d;\n"
      "    static constexpr int STAGED = %d, HAS_RISK = %d;\n",
      name, text_string(&f->fix.members), text_string(&f->fetch.members), f->fixed_axes,
      f->fix.words > 0, f->fetch.words > 0, (int)max64(batch, 1), cost <= CHEAP, f->stage.words / 4,
      f->has_risk);
  write_part(&f->fix, "static INLINE Fixed fix(const int64_t *i) {\n      Fixed fixed;",
             "      return fixed;\n");
  write_part(&f->fetch, "static INLINE Loads fetch(const int64_t *i) {\n      Loads loads;",
             "      return loads;\n");
  write_part(&f->run,
             "static INLINE void run(const int64_t *i, const Fixed &fixed, const Loads &loads, "
             "const T *result, T *out, bool wanted = true, uint32_t place = 0) {",
             tail);
  if (f->stage.words)
    write_part(&f->stage, "static INLINE void stage(const int64_t *i, uint32_t place) {", "");
  text_printf(&e->out, "  };\n");
  return (function_needs){(int)round_up(max64(f->fix.words, 1) * 4 + f->gaps, 16), f->fetch.words,
                          f->stage.words, cost};
}

function_needs emit_values(emitter *e, const char *name, call_form form, const sym *values,
                           int count, bool rough) {
  function *f = start_function(e, form);
  int cost = 0;
  for (int k = 0; k < count; k++) {
    sym value = cheapen(values[k], form.moving, rough);
    const char *result = name_of(&f->run, value, (manner){true, rough});
    text_printf(place_for(&f->run, true), "out[%d + lane] = %s;\n", k * form.lanes, result);
    cost = (int)max64(cost, sym_cost(value));
  }
  return finish_function(f, name, cost, "");
}

function_needs emit_stores(emitter *e, call_form form, const loop_kernel *k) {
  function *f = start_function(e, form);
  body *b = &f->run;
  text after = {.arena = e->arena};
  int cost = 0;
  for (int at = 0; at < k->stores.count; at++) {
    const loop_store *store = &k->stores.items[at];
    bool packed = is_packed(&form, store->address), rough = loop_may_be_rough(store->buffer);
    sym cheaper = cheapen(store->value, form.moving, rough);
    const char *value = name_of(b, cheaper, (manner){true, rough}),
               *address = name_of(b, store->address, (manner){!packed});
    const char *type = element_type(e->arena, store->buffer),
               *buffer = emit_entry(e, ENTRY_BUFFER, store->buffer->id);
    text_printf(place_for(b, false), "%s s%d[%d];\n", emit_type(store->value->type), at,
                form.lanes);
    text_printf(place_for(b, true), "s%d[lane] = %s;\n", at, value);
    if (k->kind == IR_SCATTER) text_printf(place_for(b, true), "if (%s < 0) continue;\n", address);
    cost += sym_cost(cheaper);
    if (emit_is_atomic(k)) {
      text_printf(place_for(b, true), "if (wanted) atomicMax(element<%s>(%s, %s), s0[lane]);\n",
                  type, buffer, address);
      continue;
    }
    if (k->kind == IR_SCATTER && k->node->op)
      text_printf(place_for(b, true), "s0[lane] = op_%s(load<%s, 1>(%s, %s)[0], s0[lane]);\n",
                  scalar_op_name(k->node->op), type, buffer, address);
    text_printf(packed ? &after : &b->inside,
                "      save<%s, %d>(element<%s>(%s, %s), s%d%s, wanted);\n", type,
                packed ? form.lanes : 1, type, buffer, address, at, packed ? "" : " + lane");
  }
  return finish_function(f, "Store", cost, text_string(&after));
}
