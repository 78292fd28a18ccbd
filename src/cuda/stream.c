// Runs on the caller's stream, which may be capturing a graph.
#include <stdlib.h>

#include "cuda/gpu.h"

struct captured_memory {
  struct captured_memory *next;
  void *memory;
};

status *gpu_keep(gpu_queue *q, void *memory) {
  struct captured_memory *link = malloc(sizeof *link);
  if (!link) return status_out_of_memory();
  *link = (struct captured_memory){q->kept, memory};
  q->kept = link;
  return NULL;
}

void gpu_free_kept(gpu_queue *q) {
  while (q->kept) {
    struct captured_memory *link = q->kept;
    q->kept = link->next;
    q->gpu->cu.MemFree(link->memory);
    free(link);
  }
}

status *gpu_follow_last_run(gpu_queue *q) {
  if (q->unfinished) TRY(CU(&q->gpu->cu, StreamWaitEvent, q->stream, q->last_run, 0));
  return NULL;
}

status *gpu_borrow_stream(device_queue *queue, void *stream) {
  gpu_queue *q = queue;
  const driver *cu = &q->gpu->cu;
  int capturing;
  TRY(CU(cu, StreamIsCapturing, stream, &capturing));
  if (capturing) {
    // The stricter modes forbid allocating, even for work on another stream.
    q->capture_mode = CU_CAPTURE_RELAXED;
    TRY(CU(cu, ThreadExchangeStreamCaptureMode, &q->capture_mode));
  } else if (q->unfinished) {
    TRY(CU(cu, StreamWaitEvent, stream, q->last_run, 0));
  }
  q->capturing = capturing;
  q->stream = stream;
  return NULL;
}

status *gpu_return_stream(device_queue *queue, bool *bad_index) {
  gpu_queue *q = queue;
  const driver *cu = &q->gpu->cu;
  status *failure = q->capturing ? CU(cu, ThreadExchangeStreamCaptureMode, &q->capture_mode)
                                 : CU(cu, EventRecord, q->last_run, q->stream);
  q->unfinished |= !q->capturing;
  q->capturing = false;
  q->stream = q->own_stream;
  *bad_index = *q->failed_site;
  if (*bad_index) *q->failed_site = 0;
  return failure;
}
