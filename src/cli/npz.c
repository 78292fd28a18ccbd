// NumPy's .npz files: zip archives of .npy files, stored or deflated. The system's zlib is loaded
// when one is read, so that building pliant does not need it.
#include <dlfcn.h>
#include <limits.h>
#include <string.h>

#include "cli/cli.h"

// The sizes of the fixed parts of zip's records, and the most that deflate can expand by.
enum { LOCAL = 30, CENTRAL = 46, END = 22, LOCATOR = 20, END64 = 56, BEST_RATIO = 1032 };
enum { STORED = 0, DEFLATED = 8 };

typedef struct {
  const char *path, *data;
  size_t size;
} archive;

static _Noreturn void damaged(const archive *z) {
  die(EXIT_FAULT, "%s is cut short or damaged", z->path);
}

static const char *span(const archive *z, uint64_t offset, uint64_t size) {
  if (offset > z->size || size > z->size - offset) damaged(z);
  return z->data + offset;
}

static uint64_t number(const char *at, size_t width) {
  uint64_t value = 0;
  memcpy(&value, at, width);
  return value;
}

static const char *record(const archive *z, uint64_t offset, size_t size, const char *signature) {
  if (memcmp(span(z, offset, size), signature, 4) != 0) damaged(z);
  return z->data + offset;
}

bool npz_detect(const char *data, size_t size) {
  return size >= 4 && (!memcmp(data, "PK\3\4", 4) || !memcmp(data, "PK\5\6", 4));
}

// Gives the offset of the central directory. A comment may follow the record that says it.
static uint64_t find_directory(const archive *z, uint64_t *count) {
  size_t at = z->size - END;
  while (memcmp(span(z, at, END), "PK\5\6", 4) != 0) at--;
  if (at < LOCATOR || memcmp(z->data + at - LOCATOR, "PK\6\7", 4) != 0) {
    *count = number(z->data + at + 10, 2);
    return number(z->data + at + 16, 4);
  }
  const char *end = record(z, number(z->data + at - LOCATOR + 8, 8), END64, "PK\6\6");
  *count = number(end + 32, 8);
  return number(end + 48, 8);
}

// Numbers that need more than 32 bits are in the extra field of kind 1, in this order.
static void widen(const archive *extras, uint64_t *const numbers[3]) {
  uint64_t at = 0;
  for (int k = 0; k < 3; k++) {
    if (*numbers[k] != UINT32_MAX) continue;
    if (!at) {
      while (number(span(extras, at, 4), 2) != 1) at += 4 + number(extras->data + at + 2, 2);
      at += 4;
    }
    *numbers[k] = number(span(extras, at, 8), 8);
    at += 8;
  }
}

// Reads the directory's entry at `*offset`, and moves past it.
static npz_member read_entry(const archive *z, uint64_t *offset) {
  const char *entry = record(z, *offset, CENTRAL, "PK\1\2");
  uint64_t name_size = number(entry + 28, 2), extra_size = number(entry + 30, 2);
  const char *name = span(z, *offset + CENTRAL, name_size + extra_size);
  *offset += CENTRAL + name_size + extra_size + number(entry + 32, 2);
  uint64_t start = number(entry + 42, 4);
  npz_member m = {.archive = z->path,
                  .method = number(entry + 8, 2) & 1 ? -1 : (int)number(entry + 10, 2),
                  .crc = (uint32_t)number(entry + 16, 4),
                  .packed_size = number(entry + 20, 4),
                  .size = number(entry + 24, 4)};
  widen(&(archive){z->path, name + name_size, extra_size},
        (uint64_t *const[]){&m.size, &m.packed_size, &start});
  const char *local = record(z, start, LOCAL, "PK\3\4");
  m.packed = span(z, start + LOCAL + number(local + 26, 2) + number(local + 28, 2), m.packed_size);
  if (name_size > 4 && !memcmp(name + name_size - 4, ".npy", 4))
    m.name = format_string("%.*s", (int)name_size - 4, name);
  return m;
}

npz_member *npz_list(const char *path, const char *data, size_t size) {
  archive z = {path, data, size};
  uint64_t count, offset = find_directory(&z, &count);
  if (count > size / CENTRAL) damaged(&z);
  npz_member *members = allocate(count + 1, sizeof *members), *next = members;
  while (count--) {
    *next = read_entry(&z, &offset);
    next += next->name != NULL;
  }
  if (!members->name) die(EXIT_FAULT, "%s is a zip archive with no NumPy array in it", path);
  return members;
}

static void *zlib(const char *name) {
  static void *library;
  if (!library) library = dlopen("libz.so.1", RTLD_NOW);
  void *function = library ? dlsym(library, name) : NULL;
  if (!function) die(EXIT_FAULT, "reading a .npz file needs zlib: %s", dlerror());
  return function;
}

// The layout of zlib's z_stream.
typedef struct {
  struct {
    const char *next;
    unsigned available;
    unsigned long total;
  } in, out;
  void *its_own[8];
} stream;

// NULL if it is damaged.
static const char *inflated(const npz_member *m) {
  enum { RAW = -15, STREAM_END = 1 };
  int (*start)(stream *, int, const char *, int), (*step)(stream *, int), (*end)(stream *);
  *(void **)&start = zlib("inflateInit2_");
  *(void **)&step = zlib("inflate");
  *(void **)&end = zlib("inflateEnd");
  if (m->size / BEST_RATIO > m->packed_size) return NULL;
  const char *data = allocate(m->size, 1);
  stream s = {{m->packed}, {data}};
  int result = start(&s, RAW, "1", sizeof s);
  while (!result) {
    uint64_t unread = m->packed_size - s.in.total, room = m->size - s.out.total;
    s.in.available = unread < UINT_MAX ? (unsigned)unread : UINT_MAX;
    s.out.available = room < UINT_MAX ? (unsigned)room : UINT_MAX;
    result = step(&s, 0);
  }
  end(&s);
  return result == STREAM_END && s.out.total == m->size ? data : NULL;
}

pliant_tensor npz_read(const npz_member *m) {
  const char *label = format_string("%s in %s", m->name, m->archive);
  if (m->method != STORED && m->method != DEFLATED)
    die(EXIT_FAULT, "%s is encrypted, or is compressed in a way that NumPy does not use", label);
  unsigned long (*crc)(unsigned long, const char *, size_t);
  *(void **)&crc = zlib("crc32_z");
  const char *data = m->method == DEFLATED       ? inflated(m)
                     : m->size == m->packed_size ? m->packed
                                                 : NULL;
  if (!data || crc(0, data, m->size) != m->crc || !npy_detect(data, m->size))
    die(EXIT_FAULT, "%s is damaged", label);
  return npy_parse(label, data, m->size);
}
