// Runs the requests that Triton hands to an instance: together where that is proved to give each
// its own result, and else one by one.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "triton/backend.h"

typedef struct {
  uint64_t start, run_start, run_end;
} times;

static uint64_t now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return (uint64_t)t.tv_sec * 1000000000 + (uint64_t)t.tv_nsec;
}

// Sends the outputs, or else the error, which it consumes. Then the request is gone.
static void answer(const instance *self, request *r, const pliant_tensor *outputs,
                   int64_t first_row, triton_error *error, times t) {
  triton_response *response = NULL;
  error_log(TRITONBACKEND_ResponseNew(&response, r->handle));
  if (response && !error) error = outputs_scatter(self, outputs, r, first_row, response);
  error_log(TRITONBACKEND_ModelInstanceReportStatistics(self->handle, r->handle, response && !error,
                                                        t.start, t.run_start, t.run_end, now()));
  if (response) error_log(TRITONBACKEND_ResponseSend(response, TRITON_RESPONSE_FINAL, error));
  if (error) TRITONSERVER_ErrorDelete(error);
  error_log(TRITONBACKEND_RequestRelease(r->handle, TRITON_RELEASE_ALL));
  r->handle = NULL;
}

static bool is_proved(const model *m, const pliant_tensor *inputs) {
  return pliant_batching_covers(m->batching, inputs, m->info->input_count);
}

typedef struct {
  request *const *group;
  int count;
} running;

static bool all_are_cancelled(void *user) {
  const running *r = user;
  bool cancelled = true;
  for (int k = 0; k < r->count && cancelled; k++) {
    cancelled = false;
    error_log(TRITONBACKEND_RequestIsCancelled(r->group[k]->handle, &cancelled));
  }
  return cancelled;
}

static triton_error *run(instance *self, request *const *group, int count,
                         const pliant_tensor **outputs, times *t) {
  TRY(inputs_gather(self, group, count));
  pliant_run_options options = {.outputs_on_gpu = self->gpu != HOST,
                                .user = &(running){group, count},
                                .timeout = self->model->timeout,
                                .should_stop = all_are_cancelled};
  t->run_start = now();
  pliant_status *status =
      pliant_run(self->context, self->inputs, self->model->info->input_count, &options, outputs);
  t->run_end = now();
  return error_from(status);
}

// A group that fails is halved, until the request at fault is alone with its own error.
static void serve(instance *self, request *const *group, int count) {
  const model *m = self->model;
  times t = {now()};
  const pliant_tensor *outputs = NULL;
  inputs_join(self, group, count);
  bool may_run = count == 1 || is_proved(m, self->inputs);
  triton_error *error = may_run ? run(self, group, count, &outputs, &t) : NULL;
  if (count > 1 && (error || !may_run)) {
    if (error) TRITONSERVER_ErrorDelete(error);
    serve(self, group, count / 2);
    serve(self, group + count / 2, count - count / 2);
    return;
  }
  bool ran = !error;
  int64_t rows = 0;
  for (int k = 0; k < count; k++) {
    answer(self, group[k], outputs, count > 1 ? rows : -1, error, t);
    rows += m->max_batch_size && m->info->input_count ? group[k]->inputs[0].shape[0] : 1;
  }
  if (ran)
    error_log(TRITONBACKEND_ModelInstanceReportBatchStatistics(
        self->handle, (uint64_t)rows, t.start, t.run_start, t.run_end, now()));
}

static bool can_join(const model *m, const request *a, const request *b) {
  if (!b->handle || !a->is_proved || !b->is_proved) return false;
  for (int k = 0; k < m->info->input_count; k++)
    if (memcmp(a->inputs[k].shape + 1, b->inputs[k].shape + 1,
               (PLIANT_MAX_RANK - 1) * sizeof(int64_t)) != 0)
      return false;
  return true;
}

static void serve_all(instance *self, request *requests, int count, request **group) {
  const model *m = self->model;
  for (request *r = requests; r < requests + count; r++) {
    triton_error *error = request_describe(m, r);
    if (error) answer(self, r, NULL, -1, error, (times){0});
    r->is_proved = !error && count > 1 && is_proved(m, r->inputs);
  }
  for (request *first = requests; first < requests + count; first++) {
    if (!first->handle) continue;
    int size = 0;
    for (request *r = first; r < requests + count; r++)
      if (r == first || can_join(m, first, r)) group[size++] = r;
    serve(self, group, size);
  }
}

triton_error *TRITONBACKEND_ModelInstanceExecute(triton_instance *handle, triton_request **handles,
                                                 uint32_t count) {
  instance *self;
  TRY(TRITONBACKEND_ModelInstanceState(handle, (void **)&self));
  size_t inputs = (size_t)self->model->info->input_count;
  request *requests = calloc(count, sizeof *requests), **group = calloc(count, sizeof *group);
  pliant_tensor *tensors = calloc(count * inputs + 1, sizeof *tensors);
  bool has_room = requests && group && tensors;
  for (uint32_t k = 0; has_room && k < count; k++)
    requests[k] = (request){handles[k], tensors + k * inputs};
  if (has_room) serve_all(self, requests, (int)count, group);
  free(tensors);
  free(group);
  free(requests);
  return has_room ? NULL : error_out_of_memory();
}
