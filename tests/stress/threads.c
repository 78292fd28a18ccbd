// threads MODEL DEVICE: eight threads share one engine, and must get what one gets alone. They
// compile its variants, meet errors, and have their runs cancelled, all at once.
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "calls.h"

enum { THREADS = 8, SIZES = 14, CALLS = 30 };

static pliant_engine *engine;
static uint64_t expected[SIZES];
static atomic_int running = THREADS;

// NVRTC publishes its own locks with atomics, which ThreadSanitizer can't see in a library that was
// built without it.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
__attribute__((visibility("default"))) const char *__tsan_default_suppressions(void) {
  return "called_from_lib:libnvrtc.so.12";
}

static void expect_success(pliant_status *status) {
  EXPECT(!status, "%s\n", pliant_status_message(status));
}

static void load(char **argv) {
  pliant_options options = {argv[2], .threads = 3, .memory_limit = 1 << 30};
  expect_success(pliant_engine_load(argv[1], &options, &engine));
}

// The model can't take a size of 0.
static void *work(void *context) {
  unsigned seed = (unsigned)(uintptr_t)context;
  for (int k = 0; k < CALLS; k++) {
    int size = k ? rand_r(&seed) % SIZES : 1;
    uint64_t digest;
    pliant_status *status = run_at(engine, context, size, (pliant_run_options){0}, &digest);
    pliant_code code = pliant_status_code(status);
    EXPECT(code == PLIANT_ERROR_STOPPED || code == (size ? PLIANT_OK : PLIANT_ERROR_SHAPE),
           "at size %d: %s\n", size, pliant_status_message(status));
    EXPECT(status || digest == expected[size], "another result at size %d\n", size);
    pliant_status_free(status);
    char *report;
    expect_success(pliant_engine_describe(engine, &report));
    free(report);
  }
  running--;
  return NULL;
}

int main(int argc, char **argv) {
  EXPECT(argc == 3, "usage: threads MODEL DEVICE\n");
  pliant_context *contexts[THREADS];
  load(argv);
  expect_success(pliant_context_create(engine, contexts));
  for (int size = 1; size < SIZES; size++)
    expect_success(run_at(engine, contexts[0], size, (pliant_run_options){0}, &expected[size]));
  pliant_context_free(contexts[0]);
  pliant_engine_free(engine);

  load(argv);
  pthread_t threads[THREADS];
  for (int k = 0; k < THREADS; k++) expect_success(pliant_context_create(engine, &contexts[k]));
  for (int k = 0; k < THREADS; k++) pthread_create(&threads[k], NULL, work, contexts[k]);
  for (; running; usleep(500)) pliant_context_cancel(contexts[0]);
  for (int k = 0; k < THREADS; k++) {
    pthread_join(threads[k], NULL);
    pliant_context_free(contexts[k]);
  }
  printf("%d variants\n", pliant_engine_variant_count(engine));
  pliant_engine_free(engine);
  return 0;
}
