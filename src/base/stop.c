#include "base/stop.h"

#include <stddef.h>

#include "base/clock.h"

enum { RUNNING, CANCELLED, TIMED_OUT };

// The caller's function may be slow: Python's has to wait for its interpreter.
#define SECONDS_BETWEEN_QUESTIONS 0.1

static bool needs_clock(const stopper *s) { return s->terms.timeout > 0 || s->terms.should_stop; }

void stop_begin(stopper *s, stop_terms terms) {
  s->terms = terms;
  s->reason = RUNNING;
  double now = needs_clock(s) ? clock_seconds() : 0;
  s->deadline = now + terms.timeout;
  s->next_question = now + SECONDS_BETWEEN_QUESTIONS;
}

bool stop_poll(stopper *s) {
  if (s->reason || !needs_clock(s)) return s->reason;
  double now = clock_seconds();
  if (s->terms.timeout > 0 && now > s->deadline) {
    s->reason = TIMED_OUT;
  } else if (s->terms.should_stop && now > s->next_question) {
    if (s->terms.should_stop(s->terms.user)) stop_cancel(s);
    s->next_question = clock_seconds() + SECONDS_BETWEEN_QUESTIONS;
  }
  return s->reason;
}

status *stop_status(const stopper *s) {
  if (s->reason == TIMED_OUT)
    return status_new(STATUS_STOPPED, "the run was stopped at its timeout of %g s",
                      s->terms.timeout);
  return s->reason ? status_new(STATUS_STOPPED, "the run was cancelled") : NULL;
}

void stop_cancel(stopper *s) { s->reason = CANCELLED; }
