// A hash map in an arena. One map is keyed either by address or by content, never both.
#ifndef PLIANT_BASE_MAP_H
#define PLIANT_BASE_MAP_H

#include "base/arena.h"

// Start with `{.arena = a}`. Of the copies of one that has entries, only one may be used.
typedef struct {
  arena *arena;
  struct map_entry *entries;
  size_t count, capacity;
} map;

// A missing key gives NULL. A map keeps the key's address, so the key must outlive it.
void *map_get(const map *m, const void *key);
void map_put(map *m, const void *key, const void *value);

void *map_get_bytes(const map *m, const void *key, size_t size);
void map_put_bytes(map *m, const void *key, size_t size, const void *value);

void *map_get_string(const map *m, const char *key);
void map_put_string(map *m, const char *key, const void *value);

// Empties it, and gives back its memory if that is much.
void map_let_go(map *m);

// Keyed by address, for values that are indices. A missing key gives -1.
int map_get_index(const map *m, const void *key);
void map_put_index(map *m, const void *key, int index);

#endif
