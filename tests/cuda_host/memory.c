// Device memory starts as NaN, ends at a page that faults, and can't be touched by the host between
// calls.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

#pragma GCC visibility push(default)

enum { PAGE = 4096, MOST_ALLOCATIONS = 4096 };

atomic_int fake_cuda_allocations;
size_t fake_cuda_largest_allocation = (size_t)1 << 30;

typedef struct {
  char *pages, *memory;
  size_t page_bytes, size;
} allocation;

static allocation allocations[MOST_ALLOCATIONS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void protect_all(int protection) {
  for (allocation *a = allocations; a < allocations + MOST_ALLOCATIONS; a++)
    if (a->pages) mprotect(a->pages, a->page_bytes, protection);
}

void open_memory(void) {
  pthread_mutex_lock(&lock);
  protect_all(PROT_READ | PROT_WRITE);
}

int close_memory(int result) {
  protect_all(PROT_NONE);
  pthread_mutex_unlock(&lock);
  return result;
}

static allocation *find(const void *memory, size_t size) {
  for (allocation *a = allocations; a < allocations + MOST_ALLOCATIONS; a++)
    if (a->pages && (const char *)memory >= a->memory &&
        (const char *)memory + size <= a->memory + a->size)
      return a;
  return NULL;
}

int cuMemAlloc_v2(void **memory, size_t size) {
  NEEDS_CONTEXT;
  if (!size) return INVALID_VALUE;
  if (capture_forbids_allocating()) return CAPTURE_UNSUPPORTED;
  fake_cuda_allocations++;
  if (size > fake_cuda_largest_allocation) return CU_OUT_OF_MEMORY;
  open_memory();
  allocation *a = allocations;
  while (a->pages) a++;
  size_t rounded = (size + 255) / 256 * 256, page_bytes = (size + PAGE - 1) / PAGE * PAGE;
  char *pages = mmap(NULL, page_bytes + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
  *a =
      (allocation){memset(pages, 0xFF, page_bytes), pages + page_bytes - rounded, page_bytes, size};
  *memory = a->memory;
  fake_cuda_live_objects++;
  return close_memory(0);
}

int cuMemFree_v2(void *memory) {
  if (!context_depth && !was_denied_context) return INVALID_CONTEXT;
  open_memory();
  allocation *a = find(memory, 1);
  if (!a || a->memory != memory) abort();
  munmap(a->pages, a->page_bytes + PAGE);
  a->pages = NULL;
  fake_cuda_live_objects--;
  return close_memory(fault());
}

int copy(void *to, const void *from, size_t size, bool to_device, bool from_device) {
  NEEDS_CONTEXT;
  open_memory();
  if (!find(to, size) == to_device || !find(from, size) == from_device)
    return close_memory(INVALID_VALUE);
  memmove(to, from, size);
  return close_memory(0);
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size, void *stream) {
  return is_capturing(stream) ? CAPTURE_UNSUPPORTED : copy(to, from, size, true, false);
}
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, void *stream) {
  return is_capturing(stream) ? CAPTURE_UNSUPPORTED : copy(to, from, size, false, true);
}
int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t size, void *stream) {
  if (!is_capturing(stream)) return copy(to, from, size, true, true);
  capture_copy(to, from, size);
  return 0;
}
int cuMemcpyAsync(void *to, const void *from, size_t size, void *stream) {
  open_memory();
  bool to_device = find(to, 1), from_device = find(from, 1);
  close_memory(0);
  return copy(to, from, size, to_device, from_device);
}
int cuMemsetD8Async(void *to, unsigned char value, size_t size, void *stream) {
  NEEDS_CONTEXT;
  open_memory();
  return close_memory(find(to, size) ? !memset(to, value, size) : INVALID_VALUE);
}
int cuMemHostAlloc(void **memory, size_t size, unsigned flags) { return create(memory, size); }
int cuMemFreeHost(void *memory) { return destroy(memory); }
// NOLINTEND(misc-unused-parameters)
