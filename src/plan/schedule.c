// Spreads a stage's kernels over a few lanes. A lane runs its kernels in order, beside the others.
#include "plan/plan.h"

// No kernel starts before all those this far back have ended, which bounds the memory in use.
enum { LOOKAHEAD = 96 };

typedef struct {
  plan_step *steps;
  int *depths; // per kernel: the longest chain that ends with it
  int lanes, tails[MOST_LANES], old[MOST_LANES];
  map writers; // by buffer
} scheduler;

static void follow(scheduler *s, int at, int before) {
  plan_step *step = &s->steps[at];
  const plan_step *earlier = &s->steps[before];
  for (int lane = 0; lane < MOST_LANES; lane++)
    step->done[lane] = (int)max64(step->done[lane], earlier->done[lane]);
  step->done[earlier->lane] = (int)max64(step->done[earlier->lane], before);
  step->waits[step->wait_count++] = before;
  s->depths[at] = (int)max64(s->depths[at], s->depths[before] + 1);
}

// Follows the kernel that each lane names, from the latest, unless that is implied by then.
static void follow_all(scheduler *s, int at, const int *needed) {
  plan_step *step = &s->steps[at];
  *step = (plan_step){0};
  for (int lane = 0; lane < MOST_LANES; lane++) step->done[lane] = -1;
  for (;;) {
    int latest = -1;
    for (int lane = 0; lane < s->lanes; lane++)
      if (needed[lane] > step->done[lane]) latest = (int)max64(latest, needed[lane]);
    if (latest < 0) return;
    follow(s, at, latest);
  }
}

// A lane that it must wait for anyway, or else the one that will be free first.
static int choose_lane(const scheduler *s, const plan_step *step) {
  int best = -1;
  for (int lane = 0; lane < s->lanes; lane++)
    if (s->tails[lane] <= step->done[lane] && (best < 0 || s->tails[lane] > s->tails[best]))
      best = lane;
  if (best >= 0) return best;
  for (int lane = 0; lane < s->lanes; lane++)
    if (best < 0 || s->depths[s->tails[lane]] < s->depths[s->tails[best]]) best = lane;
  return best;
}

static void add_kernel(scheduler *s, const loop_kernel *k, int at) {
  int needed[MOST_LANES];
  if (at >= LOOKAHEAD) s->old[s->steps[at - LOOKAHEAD].lane] = at - LOOKAHEAD;
  memcpy(needed, s->old, sizeof needed);
  loop_buffers used = {0};
  loop_collect_reads(k, &used);
  EACH(store, k->stores) PUSH(s->writers.arena, used, store->buffer);
  EACH(b, used) {
    int writer = map_get_index(&s->writers, *b);
    if (writer >= 0)
      needed[s->steps[writer].lane] = (int)max64(needed[s->steps[writer].lane], writer);
  }
  follow_all(s, at, needed);
  int lane = choose_lane(s, &s->steps[at]);
  needed[lane] = s->tails[lane];
  follow_all(s, at, needed);
  s->steps[at].lane = lane;
  s->tails[lane] = at;
  EACH(store, k->stores) map_put_index(&s->writers, store->buffer, at);
}

plan_step *plan_schedule(arena *a, const loop_stage *stage, int lanes) {
  scheduler s = {NEW(a, plan_step, stage->kernels.count), NEW(a, int, stage->kernels.count), lanes,
                 .writers.arena = a};
  for (int lane = 0; lane < MOST_LANES; lane++) s.tails[lane] = s.old[lane] = -1;
  for (int at = 0; at < stage->kernels.count; at++) add_kernel(&s, stage->kernels.items[at], at);
  return s.steps;
}
