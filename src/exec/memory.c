// Gives every buffer of a run its address.
#include <stdlib.h>

#include "exec/run.h"

// Kernels on a GPU load this many bytes at a time.
enum { GPU_ALIGNMENT = 16 };

#define LARGEST_BUFFER ((int64_t)1 << 46)
#define MOST_SLACK ((int64_t)256 << 20)
// Kernels over tensors this large fill a GPU alone, so running branches side by side only costs
// memory.
#define LARGE_BUFFER ((int64_t)16 << 20)

static memory_budget *budget_of(const context *c) { return &c->executable->device->memory; }

static void block_free(context *c, block *b) {
  if (b->memory) c->device->free(c->queue, b->memory);
  budget_return(budget_of(c), b->capacity);
  *b = (block){0};
}

static status *allocate_exactly(context *c, block *b, int64_t size) {
  TRY(budget_take(budget_of(c), size));
  void *memory = NULL;
  status *failure = c->device->allocate(c->queue, (size_t)size, &memory);
  if (failure) budget_return(budget_of(c), size);
  *b = failure ? (block){0} : (block){memory, size, c->runs};
  return failure;
}

// A block that has grown since an earlier run gets room to spare, so that lengths which creep
// upwards seldom allocate.
static status *block_allocate(context *c, block *b, int64_t size, bool has_grown) {
  int64_t roomy = size + (has_grown ? min64(size / 2, MOST_SLACK) : 0) + PLAN_ALIGNMENT;
  status *failure = allocate_exactly(c, b, roomy);
  if (!failure || failure->code != STATUS_MEMORY) return failure;
  status_free(failure);
  return allocate_exactly(c, b, max64(size, 1));
}

bool run_can_free(context *c) {
  return !c->device->keeps_memory || !c->device->keeps_memory(c->queue);
}

status *block_reserve(context *c, block *b, int64_t size) {
  if (b->memory && size <= b->capacity) return NULL;
  uint64_t first_run = b->memory ? b->run : c->runs;
  if (run_can_free(c)) block_free(c, b);
  block larger;
  TRY(block_allocate(c, &larger, size, first_run != c->runs));
  block_free(c, b);
  *b = larger;
  b->run = first_run;
  return NULL;
}

status *block_extend(context *c, block *b, int64_t used, int64_t size) {
  if (!used || size <= b->capacity) return block_reserve(c, b, size);
  block larger;
  TRY(block_allocate(c, &larger, size, true));
  status *failure = run_copy(c, larger.memory, b->memory, used, COPY_ON_DEVICE);
  block_free(c, b);
  *b = larger;
  return failure;
}

status *run_copy(context *c, void *to, const void *from, int64_t size, copy_kind kind) {
  return size ? c->device->copy(c->queue, to, from, (size_t)size, kind) : NULL;
}

int64_t run_bytes(dtype type, int rank, const int64_t *shape) {
  uint64_t size = dtype_size(type);
  for (int k = 0; k < rank; k++) size *= (uint64_t)shape[k];
  return (int64_t)size;
}

static int64_t bytes_of(const exec_tensor *t) { return run_bytes(t->type, t->rank, t->shape); }
static bool is_gpu(const context *c) { return c->executable->device->ordinal >= 0; }

static bool kernels_can_use(const context *c, const exec_tensor *t) {
  return t->data && t->on_device == is_gpu(c) &&
         (uintptr_t)t->data % (is_gpu(c) ? GPU_ALIGNMENT : dtype_size(t->type)) == 0;
}

static bool overlaps(const void *a, int64_t a_size, const void *b, int64_t b_size) {
  return (uintptr_t)a < (uintptr_t)b + (uintptr_t)b_size &&
         (uintptr_t)b < (uintptr_t)a + (uintptr_t)a_size;
}

// An output of the last run, passed back in, lies where this run will write.
static bool is_own_output(const context *c, const exec_tensor *t) {
  EACH(b, c->frame->plan->main->source->outputs) {
    const block *held = &c->frame->blocks[(*b)->id];
    if (overlaps(t->data, bytes_of(t), held->memory, held->capacity)) return true;
  }
  return false;
}

bool run_reads_own_memory(const context *c) {
  for (int k = 0; c->frame && k < c->executable->model->graph.inputs.count; k++)
    if (is_own_output(c, &c->call->inputs[k])) return true;
  return false;
}

void run_free_blocks(context *c) {
  if (c->queue && c->device->trim) c->device->trim(c->queue);
  block_free(c, &c->scratch);
  for (int number = 0; number < MAX_VARIANTS && c->frames[number]; number++) {
    frame *f = c->frames[number];
    f->steady_key = 0;
    for (int k = 0; k < f->plan->buffers; k++) block_free(c, &f->blocks[k]);
    for (int k = 0; k < f->plan->programs; k++) block_free(c, &f->scratch[k]);
    for (int k = 0; k < f->plan->segments.count; k++) block_free(c, &f->segments[k].kept);
  }
}

void run_return_lent_bytes(context *c) {
  budget_return(budget_of(c), c->lent_bytes);
  c->lent_bytes = 0;
}

status *run_bind_inputs(context *c) {
  frame *f = c->frame;
  const loop_buffers *buffers = &f->plan->main->source->inputs;
  bool on_device = false;
  for (int k = 0; k < buffers->count; k++) on_device |= c->call->inputs[k].on_device;
  if (on_device) TRY(c->device->follow_others(c->queue));
  for (int k = 0; k < buffers->count; k++) {
    exec_tensor *t = &c->call->inputs[k];
    int id = buffers->items[k]->id;
    bool is_copied = f->blocks[id].memory && f->addresses[id] == f->blocks[id].memory,
         is_own = is_own_output(c, t);
    if (!(is_copied && f->reuses_steady && c->executable->steady_inputs[k])) {
      f->addresses[id] = t->data;
      if (kernels_can_use(c, t) && !is_own) continue;
      TRY(block_reserve(c, &f->blocks[id], bytes_of(t)));
      f->addresses[id] = f->blocks[id].memory;
      TRY(run_copy(c, f->addresses[id], t->data, bytes_of(t),
                   t->on_device ? COPY_ON_DEVICE : COPY_TO_DEVICE));
    }
    // This variant may write its outputs, and only then find that the call needs another.
    if (is_own) t->data = f->addresses[id];
  }
  return NULL;
}

static status *check_sizes(const frame *f, const plan_segment *s, const plan_buffers *buffers) {
  EACH(b, *buffers) {
    int64_t size = run_size(f, s, b->bytes_slot);
    if (size < 0 || size > LARGEST_BUFFER)
      return status_new(STATUS_MEMORY, "out of memory: %s would make a tensor of %lld bytes",
                        b->buffer->node->origin, (long long)size);
  }
  return NULL;
}

// With `afresh`, for this call's sizes. Otherwise for the largest so far, if this call has a
// larger.
static bool update_placement(const frame *f, const plan_segment *s, placement *p, bool afresh) {
  const segment_state *state = &f->segments[s->id];
  bool changed = afresh;
  for (int k = 0; k < s->scratch.count; k++) {
    int64_t size = run_size(f, s, s->scratch.items[k].bytes_slot);
    changed |= size > p->sizes[k];
    p->sizes[k] = afresh ? size : max64(size, p->sizes[k]);
  }
  if (changed)
    p->total = plan_place_scratch(&s->scratch, p->sizes, state->in_order, p->offsets, state->work);
  return changed;
}

// Gives each buffer a share of the room that the block has to spare.
static void spread_placement(placement *p, int count, int64_t capacity) {
  int64_t factor = min64(capacity / max64(p->total, 1), 16);
  p->total *= factor;
  for (int k = 0; k < count; k++) {
    p->sizes[k] = round_up(p->sizes[k], PLAN_ALIGNMENT) * factor;
    p->offsets[k] *= factor;
  }
}

// Placing takes as long as a small run, so a placement serves every call that fits in it. The
// memory grows only if a call needs that by itself.
static status *place_scratch(context *c, block *scratch, const plan_segment *s) {
  frame *f = c->frame;
  segment_state *state = &f->segments[s->id];
  state->in_order = false;
  for (int k = 0; s->branches && k < s->scratch.count; k++)
    state->in_order |= run_size(f, s, s->scratch.items[k].bytes_slot) >= LARGE_BUFFER;
  placement *p = &state->placements[state->in_order];
  bool changed = update_placement(f, s, p, false);
  if (p->total > scratch->capacity) update_placement(f, s, p, true);
  TRY(block_reserve(c, scratch, p->total));
  if (changed && s->branches) spread_placement(p, s->scratch.count, scratch->capacity);
  for (int k = 0; k < s->scratch.count; k++)
    f->addresses[s->scratch.items[k].buffer->id] = scratch->memory + p->offsets[k];
  return NULL;
}

static status *place_kept(context *c, const plan_segment *s) {
  frame *f = c->frame;
  block *kept = &f->segments[s->id].kept;
  int64_t total = 0;
  EACH(b, s->kept) total += round_up(run_size(f, s, b->bytes_slot), PLAN_ALIGNMENT);
  if (s->kept.count) TRY(block_reserve(c, kept, total));
  total = 0;
  EACH(b, s->kept) {
    f->addresses[b->buffer->id] = kept->memory + total;
    total += round_up(run_size(f, s, b->bytes_slot), PLAN_ALIGNMENT);
  }
  return NULL;
}

// Describes an output to the caller and gets its memory. Sets `direct` if kernels can write there.
static status *ask_for_output(context *c, const loop_buffer *b, bool *direct) {
  const exec_call *call = c->call;
  const loop_program *main = c->frame->plan->main->source;
  int k = 0;
  while (main->outputs.items[k] != b) k++;
  exec_tensor *t = &call->outputs[k];
  *t = (exec_tensor){b->type, b->shape.count, .on_device = call->outputs_on_device};
  memcpy(t->shape, c->frame->shapes[b->id], sizeof t->shape);
  if (!call->allocate) return NULL;
  TRY(budget_take(budget_of(c), bytes_of(t)));
  c->lent_bytes += bytes_of(t);
  t->data = call->allocate(call->user, k, (size_t)bytes_of(t));
  c->is_final = !t->data;
  if (!t->data)
    return status_new(STATUS_MEMORY, "out of memory: output %s needs %lld bytes",
                      c->executable->model->graph.outputs.items[k].name, (long long)bytes_of(t));
  *direct = kernels_can_use(c, t);
  for (int i = 0; i < main->inputs.count; i++)
    *direct &= !overlaps(t->data, bytes_of(t), call->inputs[i].data, bytes_of(&call->inputs[i]));
  if (*direct) c->frame->addresses[b->id] = t->data;
  return NULL;
}

static status *place_outputs(context *c, bool of_model, const plan_segment *s) {
  frame *f = c->frame;
  EACH(b, s->outputs) {
    int id = b->buffer->id;
    for (int k = 0; k < b->buffer->shape.count; k++)
      f->shapes[id][k] = run_size(f, s, b->shape_slots[k]);
    bool direct = false;
    if (of_model) TRY(ask_for_output(c, b->buffer, &direct));
    if (direct) continue;
    TRY(block_reserve(c, &f->blocks[id], run_size(f, s, b->bytes_slot)));
    f->addresses[id] = f->blocks[id].memory;
  }
  // The caller's allocator may hand out memory that queued work still uses.
  if (of_model && s->outputs.count && c->call->allocate && c->call->outputs_on_device)
    return c->device->follow_others(c->queue);
  return NULL;
}

status *run_place(context *c, const plan_program *program, const plan_segment *s) {
  bool is_main = program == c->frame->plan->main;
  TRY(check_sizes(c->frame, s, &s->scratch));
  TRY(check_sizes(c->frame, s, &s->kept));
  TRY(check_sizes(c->frame, s, &s->outputs));
  TRY(place_scratch(c, is_main ? &c->scratch : &c->frame->scratch[program->id], s));
  TRY(place_kept(c, s));
  return place_outputs(c, is_main, s);
}

static status *reserve_on_host(block *b, int64_t size) {
  if (b->memory && size <= b->capacity) return NULL;
  free(b->memory);
  *b = (block){malloc((size_t)size + 1), size};
  return b->memory ? NULL
                   : status_new(STATUS_MEMORY, "out of memory: an output needs %lld bytes",
                                (long long)size);
}

status *run_deliver_outputs(context *c) {
  const loop_buffers *buffers = &c->frame->plan->main->source->outputs;
  c->is_final = true; // an output may lie over an input
  for (int k = 0; k < buffers->count; k++) {
    exec_tensor *t = &c->call->outputs[k];
    void *made = c->frame->addresses[buffers->items[k]->id];
    if (!t->data && t->on_device == is_gpu(c)) t->data = made;
    if (!t->data) {
      TRY(reserve_on_host(&c->host_outputs[k], bytes_of(t)));
      t->data = c->host_outputs[k].memory;
    }
    if (t->data != made)
      TRY(run_copy(c, t->data, made, bytes_of(t), t->on_device ? COPY_ON_DEVICE : COPY_TO_HOST));
  }
  return NULL;
}
