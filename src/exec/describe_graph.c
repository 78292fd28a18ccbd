// A variant as JSON: its steps in the order in which they run, and the tensors between them.
#include <inttypes.h>

#include "exec/run.h"

typedef struct {
  text *out;
  const plan *plan;
  const frame *frame; // of the last run, or NULL
  int *first_kernel;  // per segment: where its kernels start in a profile
  loop_buffers tensors;
  map numbers; // of those
  size_table sizes;
  int steps;
} describer;

static const char *formula(const describer *d, sym e) {
  text result = {.arena = d->out->arena};
  sym_format(&result, e);
  return text_string(&result);
}

static int number_of(describer *d, loop_buffer *b) {
  if (map_get_index(&d->numbers, b) < 0) {
    map_put_index(&d->numbers, b, d->tensors.count);
    PUSH(d->out->arena, d->tensors, b);
  }
  return map_get_index(&d->numbers, b);
}

static void put_numbers(describer *d, const char *key, loop_buffers buffers) {
  text_printf(d->out, ", \"%s\": [", key);
  EACH(b, buffers) text_printf(d->out, "%s%d", b == buffers.items ? "" : ", ", number_of(d, *b));
  text_printf(d->out, "]");
}

static loop_buffers joined(const describer *d, loop_buffers first, loop_buffers second) {
  loop_buffers all = {0};
  EACH(b, first) PUSH(d->out->arena, all, *b);
  EACH(b, second) PUSH(d->out->arena, all, *b);
  return all;
}

// Leaves the object open.
static void start_step(describer *d, const char *kind, const ir_node *x, const plan_segment *s,
                       loop_buffers reads, loop_buffers writes) {
  text_printf(d->out, "%s\n{\"kind\": \"%s\", \"segment\": %d", d->steps++ ? "," : "", kind, s->id);
  text_json(d->out, ", \"node\": ", x->origin);
  put_numbers(d, "reads", reads);
  put_numbers(d, "writes", writes);
}

static void put_kernel(describer *d, const plan_segment *s, int at) {
  loop_kernel *k = s->stage->kernels.items[at];
  loop_buffers writes = {0}, weights = {&k->b.buffer, k->weights};
  EACH(store, k->stores) PUSH(d->out->arena, writes, store->buffer);
  start_step(d, loop_kernel_name(k), k->node, s, joined(d, s->steps[at].reads, weights), writes);
  text_printf(d->out, ", \"kernel\": %d, \"sources\": [", d->first_kernel[s->id] + at);
  EACH(origin, k->origins) text_json(d->out, origin == k->origins.items ? "" : ", ", *origin);
  text_printf(d->out, "]}");
}

static void put_program(describer *d, const plan_program *program);

// The steps of a region lie between one that hands it the operands and one that takes its results.
static void put_control(describer *d, const plan_segment *s, const plan_control *step) {
  const loop_control *control = step->control;
  const ir_node *x = control->node;
  if (!step->regions[0]) {
    start_step(d, x->kind == IR_CALL ? "custom" : "read", x, s, control->operands, control->yields);
    text_printf(d->out, "}");
    return;
  }
  loop_buffers results = {0};
  for (int k = 0; k < 2 && step->regions[k]; k++) {
    const loop_program *region = step->regions[k]->source;
    const char *kind = x->kind == IR_LOOP ? "loop" : k ? "else" : "if";
    start_step(d, kind, x, s, control->operands, region->inputs);
    text_printf(d->out, "}");
    put_program(d, step->regions[k]);
    results = joined(d, results, region->outputs);
  }
  start_step(d, "end", x, s, results, control->yields);
  text_printf(d->out, "}");
}

static void put_program(describer *d, const plan_program *program) {
  EACH(s, program->segments) {
    for (int at = 0; at < s->stage->kernels.count; at++) put_kernel(d, s, at);
    EACH(step, s->controls) put_control(d, s, step);
  }
}

static void put_interface(describer *d, const char *key, const onnx_value *values,
                          loop_buffers buffers) {
  text_printf(d->out, ",\n\"%s\": [", key);
  for (int k = 0; k < buffers.count; k++) {
    text_json(d->out, k ? ", {\"name\": " : "{\"name\": ", values[k].name);
    text_printf(d->out, ", \"tensor\": %d}", number_of(d, buffers.items[k]));
  }
  text_printf(d->out, "]");
}

static void put_rules(const describer *d) {
  int count = 0;
  text_printf(d->out, ",\n\"rules\": [");
  EACH(s, d->plan->segments)
    EACH(r, (*s)->stage->rules) {
      text_json(d->out, count++ ? ",\n{\"text\": " : "\n{\"text\": ", formula(d, r->holds));
      text_json(d->out, ", \"node\": ", r->origin);
      text_printf(d->out, ", \"assumed\": %s}", r->assumed ? "true" : "false");
    }
  text_printf(d->out, "]");
}

// Every size of every tensor, as a JSON number, or null if it rests on what no run has set.
static const char **evaluate_sizes(describer *d) {
  arena *a = d->out->arena;
  EACH(b, d->tensors)
    for (int k = 0; k < (*b)->shape.count; k++) size_table_slot(&d->sizes, (*b)->shape.at[k]);
  scalar *values = NEW(a, scalar, d->sizes.steps.count);
  bool *known = NEW(a, bool, d->sizes.steps.count);
  const char **numbers = NEW(a, const char *, d->sizes.steps.count);
  for (int slot = 0; slot < d->sizes.steps.count; slot++) {
    const table_step *step = &d->sizes.steps.items[slot];
    sym e = step->expression;
    bool ready = e->kind != SYM_VAR || (d->frame && d->frame->known[e->value.i]);
    for (int k = 0; k < e->count; k++) ready &= known[step->args[k]];
    known[slot] =
        ready && size_table_step(&d->sizes, slot, d->frame ? d->frame->variables : NULL, values);
    numbers[slot] =
        known[slot] && e->type == DTYPE_I64 ? arena_printf(a, "%" PRId64, values[slot].i) : "null";
  }
  return numbers;
}

static void put_tensors(describer *d) {
  const char **numbers = evaluate_sizes(d);
  text_printf(d->out, ",\n\"tensors\": [");
  EACH(tensor, d->tensors) {
    const loop_buffer *b = *tensor;
    text_json(d->out,
              tensor == d->tensors.items ? "\n{\"node\": " : ",\n{\"node\": ", b->node->origin);
    text_printf(d->out, ", \"type\": \"%s\", \"width\": %d, \"constant\": %s, \"formulas\": [",
                dtype_name(b->type), (int)dtype_size(b->type),
                b->role == BUFFER_CONSTANT ? "true" : "false");
    for (int k = 0; k < b->shape.count; k++)
      text_json(d->out, k ? ", " : "", formula(d, b->shape.at[k]));
    text_printf(d->out, "], \"shape\": [");
    for (int k = 0; k < b->shape.count; k++)
      text_printf(d->out, "%s%s", k ? ", " : "",
                  numbers[size_table_slot(&d->sizes, b->shape.at[k])]);
    text_printf(d->out, "]}");
  }
  text_printf(d->out, "]");
}

void context_describe_graph(const context *c, text *out) {
  const plan *p = c->frame ? c->frame->plan : c->executable->variants[0].plan;
  const onnx_graph *source = &c->executable->model->graph;
  describer d = {out,
                 p,
                 c->frame,
                 NEW(out->arena, int, p->segments.count + 1),
                 .numbers.arena = out->arena,
                 .sizes.slots.arena = out->arena};
  for (int k = 0; k < p->segments.count; k++)
    d.first_kernel[k + 1] = d.first_kernel[k] + p->segments.items[k]->stage->kernels.count;
  text_printf(out, ", \"nodes\": %d", source->nodes.count);
  put_interface(&d, "inputs", source->inputs.items, p->main->source->inputs);
  put_interface(&d, "outputs", source->outputs.items, p->main->source->outputs);
  put_rules(&d);
  text_printf(out, ",\n\"steps\": [");
  put_program(&d, p->main);
  text_printf(out, "]");
  put_tensors(&d);
}
