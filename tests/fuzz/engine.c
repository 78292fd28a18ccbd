// Fuzzes an engine file. Its checksums are put right first, as someone who tampers would do.
#include <string.h>

#include "base/hash.h"
#include "fuzz.h"
#include "store/source.h"

// As in docs/engine-files.md.
enum { COUNT_AT = 12, SIZE_AT = 16, CHECKSUM_AT = 24, HEADER = 32, ENTRY = 32 };

typedef struct {
  uint64_t name, offset, size, checksum;
} entry;

static size_t count_entries(const uint8_t *file, size_t size) {
  uint32_t count = 0;
  if (size >= HEADER) memcpy(&count, file + COUNT_AT, sizeof count);
  return count && count <= (size - HEADER) / ENTRY ? count : 0;
}

static bool read_entry(const uint8_t *file, size_t size, size_t k, entry *e) {
  memcpy(e, file + HEADER + k * ENTRY, ENTRY);
  return e->offset <= size && e->size <= size - e->offset;
}

static void reseal(uint8_t *file, size_t size) {
  size_t count = count_entries(file, size);
  if (!count) return;
  for (size_t k = 0; k < count; k++) {
    entry e;
    if (read_entry(file, size, k, &e)) e.checksum = hash_bytes(file + e.offset, e.size);
    memcpy(file + HEADER + k * ENTRY, &e, ENTRY);
  }
  memcpy(file + SIZE_AT, &(uint64_t){size}, 8);
  memcpy(file + CHECKSUM_AT, &(uint64_t){hash_bytes(file + HEADER, count * ENTRY)}, 8);
}

typedef struct {
  source source;
  text saved;
} round_trip;

static void save(void *argument) {
  round_trip *t = argument;
  t->saved.arena = &t->source.arena;
  piece_list pieces = engine_file_write(&t->source.arena, t->source.model, &t->source.options);
  EACH(piece, pieces) text_append(&t->saved, piece->data, piece->size);
}

static bool open_and_save(round_trip *t, const void *data, size_t size) {
  return succeeded(source_open_bytes(&t->source, (bytes){data, size})) &&
         succeeded(arena_try(save, t));
}

// What has been saved must open, and give the same bytes when it is saved again.
static void check_saving(bytes file) {
  round_trip first = {0}, second = {0};
  if (open_and_save(&first, file.data, file.size) &&
      (!open_and_save(&second, first.saved.data, first.saved.size) ||
       first.saved.size != second.saved.size ||
       memcmp(first.saved.data, second.saved.data, first.saved.size) != 0))
    abort();
  source_close(&first.source);
  source_close(&second.source);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!engine_file_detect((bytes){data, size})) return 0;
  uint8_t *file = malloc(size);
  if (!file) abort();
  memcpy(file, data, size);
  if (size % 16) reseal(file, size);
  check_saving((bytes){file, size});
  exercise((bytes){file, size}, hash_bytes(data, size));
  free(file);
  return 0;
}

// Changes a field inside one section, and moves those after it.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  size_t count = count_entries(data, size), chosen = seed / 4 % 2;
  entry e;
  if (seed % 4 == 0 || count <= chosen || !read_entry(data, size, chosen, &e) ||
      e.offset < HEADER + count * ENTRY)
    return LLVMFuzzerMutate(data, size, room);
  size_t tail = size - e.offset - e.size;
  memmove(data + room - tail, data + size - tail, tail);
  size_t length = mutate_message(data + e.offset, e.size, room - tail - e.offset, seed);
  memmove(data + e.offset + length, data + room - tail, tail);
  for (size_t k = 0; k < count; k++) {
    entry other;
    read_entry(data, size, k, &other);
    if (k == chosen) other.size = length;
    if (other.offset > e.offset) other.offset += length - e.size;
    memcpy(data + HEADER + k * ENTRY, &other, ENTRY);
  }
  return e.offset + length + tail;
}
