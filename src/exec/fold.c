// Folds large constants, such as weights that are normalised in the graph, with the CPU's kernels.
// The reference evaluator would take twenty times as long.
#include "cpu/cpu.h"
#include "exec/executable.h"

typedef struct {
  device *cpu;
  device_queue *queue;
  ir_node *node;
  void *output;
  arena scratch;
} fold_job;

static void run_alone(void *argument) {
  fold_job *job = argument;
  ir_module module = *job->node->graph->module;
  module.files = &(mapped_files){0}; // its sources are read at once, so they need no copy
  arena *a = module.arena;
  rule_set no_rules = rules_new(module.pool, NULL, NULL);
  module.main = ir_graph_new(&module, &no_rules);
  ir_collect_sources(job->node, &module.main->nodes);
  PUSH(a, module.main->nodes, job->node);
  PUSH(a, module.main->outputs, job->node);
  plan *p = plan_build(&module, loop_lower(&module, &job->cpu->lowering), 1);
  device_code *none;
  job->cpu->functions->build(job->cpu, p, &none);

  const plan_segment *s = p->main->segments.items;
  scalar *sizes = NEW(a, scalar, s->sizes.steps.count);
  size_table_evaluate(&s->sizes, NULL, sizes);
  p->addresses[p->main->source->outputs.items[0]->id] = job->output;
  EACH(b, s->scratch)
    p->addresses[b->buffer->id] = arena_alloc(&job->scratch, (size_t)sizes[b->bytes_slot].i, 1);
  fail_on(job->cpu->functions->open(job->cpu, &job->queue));
  fail_on(
      job->cpu->functions->launch(job->queue, s,
                                  &(device_call){sizes, .addresses = (void *const *)p->addresses,
                                                 .stopper = &(stopper){.reason = 0}}));
}

status *executable_fold(ir_node *x, void *output) {
  fold_job job = {.node = x, .output = output};
  TRY(cpu_open(1, PRECISION_FP32, &job.cpu));
  status *failure = arena_try(run_alone, &job);
  if (job.queue) job.cpu->functions->close(job.queue);
  job.cpu->functions->destroy(job.cpu);
  arena_free(&job.scratch);
  return failure;
}
