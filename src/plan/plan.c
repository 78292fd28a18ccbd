#include "plan/plan.h"

typedef struct {
  int first, last[MOST_LANES]; // the kernels of its own segment that use it
  bool kept;
} lifetime;

static plan_program *plan_one(plan *p, const loop_program *source);

static plan_buffer describe(plan_segment *s, const loop_buffer *b) {
  plan_buffer result = {
      b, size_table_slot(&s->sizes, sym_scale(b->length, (int64_t)dtype_size(b->type)))};
  for (int k = 0; b->role != BUFFER_TEMPORARY && k < b->shape.count; k++)
    result.shape_slots[k] = size_table_slot(&s->sizes, b->shape.at[k]);
  return result;
}

static void note_use(plan *p, map *lifetimes, loop_buffer *b, int stage, int position, int lane) {
  lifetime *life = map_get(lifetimes, b);
  if (!life) {
    life = arena_copy(lifetimes->arena, &(lifetime){position}, 1, sizeof *life);
    for (int k = 0; k < MOST_LANES; k++) life->last[k] = -1;
    map_put(lifetimes, b, life);
    if (b->role == BUFFER_CONSTANT) PUSH(lifetimes->arena, p->constants, b);
  }
  life->last[lane] = position;
  life->kept |= stage != b->stage;
}

static map find_lifetimes(plan *p, const plan_program *program) {
  const loop_program *source = program->source;
  map lifetimes = {.arena = p->module->arena};
  for (int s = 0; s < source->stages.count; s++) {
    const loop_stage *stage = &source->stages.items[s];
    for (int at = 0; at < stage->kernels.count; at++) {
      loop_buffers used = {0};
      loop_collect_reads(stage->kernels.items[at], &used);
      program->segments.items[s].steps[at].reads = used;
      EACH(store, stage->kernels.items[at]->stores) PUSH(lifetimes.arena, used, store->buffer);
      EACH(b, used) note_use(p, &lifetimes, *b, s, at, program->segments.items[s].steps[at].lane);
    }
    EACH(control, stage->controls)
      EACH(b, control->operands) note_use(p, &lifetimes, *b, s, stage->kernels.count, 0);
  }
  return lifetimes;
}

static bool ends_before(const plan_segment *s, const lifetime *a, const lifetime *b,
                        bool in_order) {
  for (int lane = 0; lane < MOST_LANES; lane++)
    if (a->last[lane] > (in_order ? b->first - 1 : s->steps[b->first].done[lane])) return false;
  return true;
}

static bool overlap(const plan_segment *s, const lifetime *a, const lifetime *b, bool in_order) {
  return a != b && !ends_before(s, a, b, in_order) && !ends_before(s, b, a, in_order);
}

static void find_conflicts(plan_segment *s, const map *lifetimes) {
  plan_buffers *scratch = &s->scratch;
  lifetime *lives = NEW(lifetimes->arena, lifetime, scratch->count);
  for (int i = 0; i < scratch->count; i++)
    lives[i] = *(lifetime *)map_get(lifetimes, scratch->items[i].buffer);
  for (int k = 0; k < s->stage->kernels.count; k++) s->branches |= s->steps[k].lane != 0;
  for (int i = 0; i < scratch->count; i++) {
    plan_buffer *b = &scratch->items[i];
    for (int j = 0; j < scratch->count; j++)
      if (overlap(s, &lives[i], &lives[j], true)) PUSH(lifetimes->arena, b->conflicts, j);
    b->conflicts_in_order = b->conflicts.count;
    for (int j = 0; s->branches && j < scratch->count; j++)
      if (overlap(s, &lives[i], &lives[j], false) && !overlap(s, &lives[i], &lives[j], true))
        PUSH(lifetimes->arena, b->conflicts, j);
    sym_spend(b->buffer->length->pool, b->conflicts.count / 2);
  }
}

static plan_control plan_control_step(plan *p, plan_segment *s, const loop_control *control) {
  arena *a = p->module->arena;
  plan_control step = {control};
  EACH(b, control->operands) {
    plan_buffer operand = describe(s, *b);
    for (int k = 0; k < (*b)->shape.count; k++)
      operand.shape_slots[k] = size_table_slot(&s->sizes, (*b)->shape.at[k]);
    PUSH(a, step.operands, operand);
  }
  const ir_control *regions = control->node->control;
  if (control->node->kind == IR_CALL)
    EACH(y, control->yields) PUSH(a, step.operands, describe(s, *y));
  if (!regions || !regions->regions[0]) return step;
  step.condition_slot = size_table_slot(&s->sizes, regions->condition);
  if (regions->trips) step.trips_slot = size_table_slot(&s->sizes, regions->trips);
  for (int k = 0; k < 2 && control->regions[k]; k++)
    step.regions[k] = plan_one(p, control->regions[k]);
  return step;
}

static void plan_segment_of(plan *p, const loop_program *source, int number, const map *lifetimes,
                            plan_segment *s) {
  arena *a = p->module->arena;
  const loop_stage *stage = s->stage = &source->stages.items[number];
  s->sizes.slots.arena = a;
  s->id = p->segments.count;
  PUSH(a, p->segments, s);
  // Rules come first in the table, so that a broken one is reported before an overflow that it
  // causes.
  EACH(r, stage->rules) {
    plan_rule checked = {r};
    for (int k = 0; k < 2 && r->shown[k]; k++)
      checked.shown_slots[k] = size_table_slot(&s->sizes, r->shown[k]);
    checked.holds_slot = size_table_slot(&s->sizes, r->holds);
    PUSH(a, s->rules, checked);
  }
  EACH(b, source->buffers) {
    const lifetime *life = map_get(lifetimes, *b);
    if ((*b)->stage != number || !life) continue;
    if ((*b)->role == BUFFER_OUTPUT) PUSH(a, s->outputs, describe(s, *b));
    if ((*b)->role == BUFFER_TEMPORARY)
      PUSH(a, *(life->kept ? &s->kept : &s->scratch), describe(s, *b));
  }
  find_conflicts(s, lifetimes);
  EACH(control, stage->controls) PUSH(a, s->controls, plan_control_step(p, s, control));
  if (source->graph->condition && number == source->stages.count - 1)
    s->condition_slot = size_table_slot(&s->sizes, source->graph->condition);
}

static plan_program *plan_one(plan *p, const loop_program *source) {
  plan_program *program = NEW(p->module->arena, plan_program, 1);
  int count = source->stages.count;
  *program = (plan_program){
      p->programs++, source, {NEW(p->module->arena, plan_segment, count), count, count}};
  for (int k = 0; k < count; k++)
    program->segments.items[k].steps =
        plan_schedule(p->module->arena, &source->stages.items[k], p->lanes);
  map lifetimes = find_lifetimes(p, program);
  EACH(b, source->buffers) p->buffers = (int)max64(p->buffers, (*b)->id + 1);
  for (int k = 0; k < count; k++)
    plan_segment_of(p, source, k, &lifetimes, &program->segments.items[k]);
  return program;
}

plan *plan_build(const ir_module *module, const loop_program *main, int lanes) {
  plan *p = NEW(module->arena, plan, 1);
  p->module = module;
  p->lanes = lanes;
  p->main = plan_one(p, main);
  p->addresses = NEW(module->arena, const void *, p->buffers);
  EACH(s, p->segments) {
    const loop_stage *stage = (*s)->stage;
    (*s)->costs.slots.arena = module->arena;
    (*s)->cost_slots = arena_alloc(module->arena, (size_t)stage->kernels.count, sizeof(int[2]));
    for (int k = 0; k < stage->kernels.count; k++) {
      (*s)->cost_slots[k][0] = size_table_slot(&(*s)->costs, loop_flops(stage->kernels.items[k]));
      (*s)->cost_slots[k][1] = size_table_slot(&(*s)->costs, loop_bytes(stage->kernels.items[k]));
    }
  }
  return p;
}
