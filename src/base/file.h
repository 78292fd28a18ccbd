// Whole files in and out.
#ifndef PLIANT_BASE_FILE_H
#define PLIANT_BASE_FILE_H

#include <sys/stat.h>

#include "base/arena.h"

// Maps a regular file, read-only. `info` may be NULL. The caller unmaps it.
status *file_map(const char *path, bytes *contents, struct stat *info);
void file_unmap(bytes contents);

// A file that stays mapped while an engine lives.
typedef struct {
  bytes contents;
  const char *path; // absolute, if the file has a name
  struct stat info;
  bool may_change; // people export over their ONNX files, so runs must not read those
} mapped_file;

typedef LIST(mapped_file) mapped_files;

// The one that holds `data`, or NULL.
const mapped_file *files_find(const mapped_files *files, const void *data);
// Fails if one has been written to since it was mapped. Deleting or replacing it does no harm.
status *files_check(const mapped_files *files);
// Lets the system take back the whole pages in a range. Those of a file are read again if needed,
// and any others become zeros.
void memory_let_go(const void *data, size_t size);

// Writes the pieces under a temporary name and renames it: a reader sees the old file or the new.
// Others get no access that the old one denied them.
status *file_replace(const char *path, const bytes *pieces, int count, mode_t mode);

#endif
