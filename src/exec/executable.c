// The compiler's pipeline, from a parsed model to a device's code.
#include "exec/executable.h"

#include "onnx/import.h"
#include "passes/passes.h"

typedef struct {
  const executable *executable;
  const witness *witness;
  variant *result;
} build_job;

static void let_go_of_files(const executable *e) {
  EACH(file, *e->model->files) memory_let_go(file->contents.data, file->contents.size);
}

static void build(void *argument) {
  const build_job *job = argument;
  device *d = job->executable->device;
  fail_on(device_report(d, "deriving sizes", 0, 1));
  ir_module *module = onnx_import(&job->result->arena, job->executable->model, job->witness);
  map_let_go(&module->named);
  let_go_of_files(job->executable);
  fail_on(device_report(d, "fusing", 0, 1));
  if (!d->lowering.plain)
    passes_run(module, &(pass_options){d->head_multiple, d->largest_head, d->ordinal >= 0,
                                       d->lowering.narrow_type == DTYPE_BF16, executable_fold});
  fail_on(device_report(d, "planning", 0, 1));
  loop_options lowering = d->lowering;
  lowering.steady_inputs = job->executable->steady_inputs;
  plan *p = plan_build(module, loop_lower(module, &lowering), (int)max64(d->lanes, 1));
  d->functions->build(d, p, &job->result->code);
  let_go_of_files(job->executable);
  job->result->plan = p;
}

static void release(const executable *e, variant *v) {
  if (v->code) e->device->functions->release(e->device, v->code);
  arena_free(&v->arena);
  *v = (variant){0};
}

static status *add_variant(executable *e, const witness *w) {
  if (e->count == MAX_VARIANTS)
    return status_new(
        STATUS_UNSUPPORTED,
        "calls have changed this model's ranks, axes or branches in more than %d ways, "
        "which is the limit for one engine",
        MAX_VARIANTS);
  TRY(files_check(e->model->files));
  build_job job = {e, w, &e->variants[e->count]};
  status *failure = arena_try(build, &job);
  if (failure)
    release(e, job.result);
  else
    e->count++;
  return failure;
}

status *executable_require(executable *e, int number, const witness *w) {
  if (number < e->count) return NULL;
  pthread_mutex_lock(&e->building);
  status *failure = number < e->count ? NULL : add_variant(e, w);
  pthread_mutex_unlock(&e->building);
  return failure;
}

// Sizes of 1 are common, so if the first variant assumes that an axis is not 1, the other is built
// now. It may well be that the model can't take 1, which a call will then be told.
static status *build_for_one(executable *e) {
  const ir_module *module = e->variants[0].plan->module;
  EACH(r, module->main->rules->list) {
    sym test = r->assumed && r->holds->kind == SYM_SUM ? r->holds->args[0] : r->holds;
    if (test == r->holds || !sym_is_op(test, OP_IEQ) || test->args[0]->kind != SYM_VAR ||
        !sym_is_int(test->args[1], 1))
      continue;
    const sym_variable *axis = &module->pool->variables.items[test->args[0]->value.i];
    if (axis->input < 0) continue;
    status *failure = executable_require(e, 1, &(witness){&(observation){axis->key, {.i = 1}}, 1});
    if (failure && failure->code == STATUS_STOPPED) return failure;
    status_free(failure);
    break;
  }
  return NULL;
}

status *executable_start(executable *e, const onnx_model *model, device *d) {
  e->model = model;
  e->device = d;
  pthread_mutex_init(&e->building, NULL);
  TRY(executable_require(e, 0, NULL));
  TRY(build_for_one(e));
  e->built_ahead = e->count;
  return NULL;
}

void executable_finish(executable *e) {
  if (!e->model) return;
  for (int k = 0; k < e->count; k++) release(e, &e->variants[k]);
  pthread_mutex_destroy(&e->building);
}
