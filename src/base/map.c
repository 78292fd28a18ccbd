#include "base/map.h"

#include <string.h>

#include "base/file.h"
#include "base/hash.h"

#define BY_ADDRESS SIZE_MAX

typedef struct map_entry {
  const void *key;
  size_t size;
  uint64_t hash;
  union {
    const void *pointer;
    int index;
  };
} map_entry;

static map_entry keyed(const void *key, size_t size) {
  uint64_t hash = size == BY_ADDRESS ? hash_mix(0, (uintptr_t)key) : hash_bytes(key, size);
  return (map_entry){.key = key, .size = size, .hash = hash};
}

// The entry that holds the key, or the empty one where it belongs.
static map_entry *probe(const map *m, const map_entry *wanted) {
  for (size_t i = wanted->hash;; i++) {
    map_entry *e = &m->entries[i & (m->capacity - 1)];
    if (!e->key) return e;
    if (e->hash != wanted->hash || e->size != wanted->size) continue;
    if (e->size == BY_ADDRESS ? e->key == wanted->key : !memcmp(e->key, wanted->key, e->size))
      return e;
  }
}

static const map_entry *find(const map *m, const void *key, size_t size) {
  if (!m->count) return NULL;
  map_entry wanted = keyed(key, size);
  const map_entry *e = probe(m, &wanted);
  return e->key ? e : NULL;
}

static map_entry *insert(map *m, const void *key, size_t size) {
  if (m->count * 2 >= m->capacity) {
    map larger = {m->arena, NULL, m->count, m->capacity ? m->capacity * 2 : 8};
    larger.entries = NEW(m->arena, map_entry, larger.capacity);
    for (size_t i = 0; i < m->capacity; i++)
      if (m->entries[i].key) *probe(&larger, &m->entries[i]) = m->entries[i];
    map_let_go(m);
    *m = larger;
  }
  map_entry wanted = keyed(key, size);
  map_entry *e = probe(m, &wanted);
  m->count += !e->key;
  *e = wanted;
  return e;
}

void *map_get_bytes(const map *m, const void *key, size_t size) {
  const map_entry *e = find(m, key, size);
  return e ? (void *)e->pointer : NULL;
}

void map_put_bytes(map *m, const void *key, size_t size, const void *value) {
  insert(m, key, size)->pointer = value;
}

void *map_get(const map *m, const void *key) { return map_get_bytes(m, key, BY_ADDRESS); }

void map_put(map *m, const void *key, const void *value) {
  map_put_bytes(m, key, BY_ADDRESS, value);
}

void *map_get_string(const map *m, const char *key) { return map_get_bytes(m, key, strlen(key)); }

void map_put_string(map *m, const char *key, const void *value) {
  map_put_bytes(m, key, strlen(key), value);
}

int map_get_index(const map *m, const void *key) {
  const map_entry *e = find(m, key, BY_ADDRESS);
  return e ? e->index : -1;
}

void map_put_index(map *m, const void *key, int index) {
  insert(m, key, BY_ADDRESS)->index = index;
}

void map_let_go(map *m) {
  memory_let_go(m->entries, m->capacity * sizeof *m->entries);
  *m = (map){m->arena};
}
