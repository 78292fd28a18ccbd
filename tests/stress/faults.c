// faults MODEL DEVICE memory|driver: fails each allocation, or each call of the driver, in turn.
// A step that meets the fault must give an error and then work, or work in spite of it.
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "calls.h"

// The call that takes one of these from 1 to 0 fails.
static atomic_int allocations_left, *countdown = &allocations_left;

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's --wrap
#define WRAP(Result, name, failure, parameters, arguments)  \
  Result __real_##name parameters;                          \
  Result __wrap_##name parameters {                         \
    if (--allocations_left) return __real_##name arguments; \
    errno = ENOMEM;                                         \
    return failure;                                         \
  }
WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(int, posix_memalign, ENOMEM, (void **p, size_t alignment, size_t size), (p, alignment, size))
WRAP(char *, strdup, NULL, (const char *s), (s))
WRAP(FILE *, fopen, NULL, (const char *path, const char *mode), (path, mode))
WRAP(int, vasprintf, -1, (char **out, const char *format, va_list args), (out, format, args))
WRAP(void *, mmap, MAP_FAILED, (void *p, size_t size, int access, int flags, int fd, off_t at),
     (p, size, access, flags, fd, at))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *options, void *(*work)(void *), void *argument),
     (thread, options, work, argument))
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

static int errors;

static void expect_fault(pliant_status *status) {
  const char *message = pliant_status_message(status);
  bool is_named =
      countdown == &allocations_left ? strstr(message, "memory") : strstr(message, "CUDA error");
  EXPECT(*countdown <= 0 && is_named, "an error that is not the fault's: %s\n", message);
  errors++;
  pliant_status_free(status);
}

#define STEP(...)                                                                  \
  do {                                                                             \
    pliant_status *first = (__VA_ARGS__);                                          \
    if (!first) break;                                                             \
    expect_fault(first);                                                           \
    pliant_status *second = (__VA_ARGS__);                                         \
    EXPECT(!second, "the step failed again: %s\n", pliant_status_message(second)); \
  } while (0)

static pliant_status *run_and_wait(pliant_engine *engine, pliant_context *context, int64_t size,
                                   pliant_run_options options, uint64_t *digest) {
  pliant_status *status = run_at(engine, context, size, options, digest);
  return status ? status : pliant_context_wait(context);
}

// The last call has a size that the model can't take.
static uint64_t use_engine(pliant_engine *engine) {
  static const struct {
    int64_t size;
    pliant_run_options options;
  } runs[] = {{3}, {1}, {9, {.profile = true}}, {12, {.on_stream = true}}, {3}};
  pliant_context *context;
  STEP(pliant_context_create(engine, &context));
  uint64_t all = 0, digest;
  for (size_t k = 0; k < sizeof runs / sizeof *runs; k++) {
    STEP(run_and_wait(engine, context, runs[k].size, runs[k].options, &digest));
    all = mix(all, digest);
  }
  pliant_status *refusal = run_at(engine, context, 0, (pliant_run_options){0}, &digest);
  EXPECT(refusal, "a size of 0 was taken\n");
  pliant_status_free(refusal);
  pliant_context_free(context);
  return all;
}

static uint64_t digest_of(char *text) {
  uint64_t digest = 0;
  for (const char *c = text; *c; c++) digest = mix(digest, (uint64_t)*c);
  free(text);
  return digest;
}

static uint64_t ask_about(pliant_engine *engine, const char *model) {
  const pliant_engine_info *info = pliant_engine_get_info(engine);
  call c;
  make_call(info, 5, &c);
  pliant_tensor outputs[8];
  STEP(pliant_engine_output_shapes(engine, c.tensors, info->input_count, outputs));
  char *report;
  STEP(pliant_engine_describe(engine, &report));
  free(report);
  pliant_check_result result;
  STEP(pliant_check(model, &(pliant_check_options){.fix = "fixed.onnx"}, &result));
  return digest_of(result.report);
}

static uint64_t do_everything(const char *model, const char *device) {
  pliant_options options = {device, .threads = 2};
  pliant_engine *engine;
  STEP(pliant_engine_load(model, &options, &engine));
  uint64_t digest = use_engine(engine);
  bool is_cpu = pliant_engine_get_info(engine)->gpu < 0;
  if (is_cpu) {
    digest = mix(digest, ask_about(engine, model));
    STEP(pliant_engine_save(engine, "saved.pliant"));
  }
  pliant_engine_free(engine);
  if (!is_cpu) return digest;
  STEP(pliant_engine_load("saved.pliant", &options, &engine));
  pliant_engine_free(engine);
  return digest;
}

static int count_entries(const char *folder) {
  DIR *listing = opendir(folder);
  int count = 0;
  while (listing && readdir(listing)) count++;
  if (listing) closedir(listing);
  return count;
}

static int count_mapped_models(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  int count = 0;
  for (char line[4096]; maps && fgets(line, sizeof line, maps);)
    count += strstr(line, ".onnx") || strstr(line, ".pliant");
  if (maps) fclose(maps);
  return count;
}

int main(int argc, char **argv) {
  EXPECT(argc == 4, "usage: faults MODEL DEVICE memory|driver\n");
  uint64_t expected = do_everything(argv[1], argv[2]);
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const atomic_int *objects = driver ? dlsym(driver, "fake_cuda_live_objects") : NULL;
  if (objects && !strcmp(argv[3], "driver")) countdown = dlsym(driver, "fake_cuda_calls_left");
  int descriptors = count_entries("/proc/self/fd"), files = count_entries("."), fault = 0;
  for (bool met = true; met;) {
    *countdown = ++fault;
    uint64_t digest = do_everything(argv[1], argv[2]);
    met = atomic_exchange(countdown, 0) <= 0;
    EXPECT(digest == expected, "fault %d changed a result\n", fault);
    EXPECT(!objects || !*objects, "fault %d left %d objects in the driver\n", fault, *objects);
    EXPECT(count_entries("/proc/self/fd") == descriptors && count_entries(".") == files &&
               !count_mapped_models(),
           "fault %d left a file open, mapped or half written\n", fault);
  }
  printf("%d faults, %d errors\n", fault - 1, errors);
  return 0;
}
