// The shape doctor's public function.
#include "check/check.h"

#include <stdlib.h>

#include "api/engine.h"

typedef struct {
  const char *path;
  const pliant_check_options *options;
  pliant_check_result *result;
  source source;
  arena arena;
  check_report report;
  status *refusal;
} check_job;

static void examine(void *argument) {
  check_job *job = argument;
  const pliant_shapes *given[CORNERS] = {&job->options->min, &job->options->opt,
                                         &job->options->max};
  given_shapes corners[CORNERS] = {{0}};
  for (int c = 0; c < CORNERS; c++)
    for (int k = 0; k < given[c]->count; k++) {
      const pliant_tensor *t = &given[c]->tensors[k];
      if (!t->name) fail(STATUS_ARGUMENT, "a shape has no name");
      PUSH(&job->arena, corners[c], (given_shape){t->name, t->rank, t->shape});
    }
  fail_on(source_open(&job->source, job->path));
  check_model(&job->report, job->source.model, corners, job->options->fix);
}

static void conclude(void *argument) {
  check_job *job = argument;
  if (job->refusal)
    check_refuse(&job->report,
                 arena_printf(&job->arena, "%s%s", job->refusal->message,
                              job->options->fix ? "\n  no fixed model was written" : ""));
  if (job->report.fixed.size)
    fail_on(source_write(&job->source, job->options->fix, job->report.fixed));
  job->result->ok = check_is_ok(&job->report);
  job->result->report =
      strdup((job->options->json ? check_format_json : check_format_text)(&job->report));
  if (!job->result->report) fail_with(status_out_of_memory());
}

pliant_status *pliant_check(const char *path, const pliant_check_options *options,
                            pliant_check_result *result) {
  REQUIRE(path);
  REQUIRE(result);
  static const pliant_check_options defaults;
  check_job job = {path, options ? options : &defaults, result};
  job.report.arena = &job.arena;
  status *failure = arena_try(examine, &job);
  // That the model can't run is the check's answer, and not its failure.
  if (failure && (failure->code == STATUS_MODEL || failure->code == STATUS_UNSUPPORTED ||
                  failure->code == STATUS_IO))
    job.refusal = failure;
  if (!failure || job.refusal) failure = arena_try(conclude, &job);
  status_free(job.refusal);
  arena_free(&job.arena);
  source_close(&job.source);
  return failure;
}
