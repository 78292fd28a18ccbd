// Whole files in and out.
#ifndef PLIANT_BASE_FILE_H
#define PLIANT_BASE_FILE_H

#include <sys/stat.h>

#include "base/arena.h"

// Maps a regular file, read-only. `info` may be NULL. The caller unmaps it.
status *file_map(const char *path, bytes *contents, struct stat *info);
void file_unmap(bytes contents);

// Writes the pieces under a temporary name and renames it: a reader sees the old file or the new.
status *file_replace(const char *path, const bytes *pieces, int count, mode_t mode);

#endif
