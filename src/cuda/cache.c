// Compiled kernels on disk. There is a fixed number of files, which bounds the cache, and a kernel
// may lie in any of a few of them. Each holds its whole source, so a hit is never a mere collision.
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "cuda/compiler.h"

enum { FILES = 8192, WAYS = 4 };

typedef struct {
  uint64_t identity, source_size, checksum;
} entry_header;

// The cache holds code, so a folder or a file is used only if no one else can write to it. Each
// file is checked once it is open, since whoever owns a folder further up could swap the folder.
static bool is_private(const struct stat *info) {
  return info->st_uid == geteuid() && !(info->st_mode & (S_IWGRP | S_IWOTH));
}

static bool find_folder(char *folder) {
  const char *own = getenv("PLIANT_CACHE_DIR"), *xdg = getenv("XDG_CACHE_HOME"),
             *home = getenv("HOME");
  if (own ? !*own : !(xdg && *xdg) && !home) return false;
  int length = own ? snprintf(folder, PATH_MAX, "%s/kernels", own)
                   : snprintf(folder, PATH_MAX,
                              xdg && *xdg ? "%s/pliant/kernels" : "%s/.cache/pliant/kernels",
                              xdg && *xdg ? xdg : home);
  if (length >= PATH_MAX - 16) return false;
  for (char *slash = folder; (slash = strchr(slash + 1, '/'));) {
    *slash = 0;
    mkdir(folder, 0700);
    *slash = '/';
  }
  mkdir(folder, 0700);
  struct stat info;
  return !stat(folder, &info) && is_private(&info);
}

static void name_file(char *path, size_t folder_length, uint64_t key, uint64_t way) {
  snprintf(path + folder_length, 16, "/%04x", (unsigned)(hash_mix(key, way) % FILES));
}

static uint64_t key_of(uint64_t identity, const char *source) {
  return hash_mix(identity, hash_bytes(source, strlen(source)));
}

static void *read_entry(bytes file, uint64_t identity, const char *source) {
  entry_header h;
  size_t length = strlen(source), start = sizeof h + length;
  if (file.size <= start) return NULL;
  memcpy(&h, file.data, sizeof h);
  if (h.identity != identity || h.source_size != length ||
      memcmp(file.data + sizeof h, source, length) != 0 ||
      h.checksum != hash_bytes(file.data + start, file.size - start))
    return NULL;
  void *binary = malloc(file.size - start);
  return binary ? memcpy(binary, file.data + start, file.size - start) : NULL;
}

void *cache_get(uint64_t identity, const char *source) {
  char path[PATH_MAX];
  if (!find_folder(path)) return NULL;
  size_t length = strlen(path);
  void *binary = NULL;
  for (uint64_t way = 0, key = key_of(identity, source); way < WAYS && !binary; way++) {
    name_file(path, length, key, way);
    bytes file;
    struct stat info;
    status_free(file_map(path, &file, &info));
    if (file.size && is_private(&info)) binary = read_entry(file, identity, source);
    file_unmap(file);
  }
  return binary;
}

// Removes what a writer of this file left when it was killed. One that still runs then only fails
// to store its kernel.
static void remove_leftovers(char *path, size_t folder_length) {
  path[folder_length] = 0;
  DIR *folder = opendir(path);
  path[folder_length] = '/';
  if (!folder) return;
  int fd = dirfd(folder);
  const char *name = path + folder_length + 1;
  for (const struct dirent *file; fd >= 0 && (file = readdir(folder));)
    if (!strncmp(file->d_name, name, strlen(name)) && file->d_name[strlen(name)] == '.')
      unlinkat(fd, file->d_name, 0);
  closedir(folder);
}

void cache_put(uint64_t identity, const char *source, bytes binary) {
  char path[PATH_MAX];
  if (!find_folder(path)) return;
  size_t length = strlen(path);
  uint64_t key = key_of(identity, source);
  // With no file free, the last one tried is replaced, and that varies so that two kernels settle.
  for (uint64_t tried = 0; tried < WAYS; tried++) {
    name_file(path, length, key, (tried + (uint64_t)getpid()) % WAYS);
    if (access(path, F_OK)) break;
  }
  remove_leftovers(path, length);
  entry_header h = {identity, strlen(source), hash_bytes(binary.data, binary.size)};
  bytes pieces[] = {
      {(const uint8_t *)&h, sizeof h}, {(const uint8_t *)source, h.source_size}, binary};
  status_free(file_replace(path, pieces, COUNT_OF(pieces), 0600));
}
