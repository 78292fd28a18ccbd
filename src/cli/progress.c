// Loads an engine. On a terminal, a long build shows how far it has come.
#include <unistd.h>

#include "cli/cli.h"

#define ERASE_LINE "\r\033[K"

typedef struct {
  double start, next;
  bool shown;
} display;

static bool show(void *user, const char *step, int done, int total) {
  display *d = user;
  if (now() < d->next) return true;
  fprintf(stderr, ERASE_LINE "%.0f s: %s", now() - d->start, step);
  if (total > 1) fprintf(stderr, ", %d of %d", done, total);
  d->next = now() + 0.1;
  d->shown = true;
  return true;
}

pliant_status *load_with_progress(const char *path, pliant_options options,
                                  pliant_engine **engine) {
  display d = {now(), now() + 1};
  if (isatty(STDERR_FILENO)) options.progress = show;
  options.user = &d;
  pliant_status *status = pliant_engine_load(path, &options, engine);
  if (d.shown) fputs(ERASE_LINE, stderr);
  return status;
}
