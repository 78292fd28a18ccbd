// Ends a run early: at a deadline, when another thread says so, or when the caller's function does.
#ifndef PLIANT_BASE_STOP_H
#define PLIANT_BASE_STOP_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/status.h"

typedef struct {
  double timeout; // seconds, or 0 for none
  bool (*should_stop)(void *user);
  void *user;
} stop_terms;

// Starts zeroed.
typedef struct {
  stop_terms terms;
  double deadline, next_question;
  atomic_int reason;
} stopper;

// The running thread calls these. `stop_poll` is cheap enough for every task of a kernel.
void stop_begin(stopper *s, stop_terms terms);
bool stop_poll(stopper *s);
// The error of a run that has been stopped, or NULL.
status *stop_status(const stopper *s);

// Any thread may call these, and so may a signal handler.
void stop_cancel(stopper *s);
static inline bool stop_is_due(const stopper *s) { return s->reason; }

#endif
