#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

static status *io_error(const char *verb, const char *path) {
  return status_new(errno == ENOMEM ? STATUS_MEMORY : STATUS_IO, "cannot %s %s: %s%s", verb, path,
                    strerror(errno),
                    errno == ENOENT && strchr(path, '\\') ? "; on Linux, paths have / for \\" : "");
}

static status *map_open_file(int fd, const char *path, bytes *contents, struct stat *info) {
  if (fstat(fd, info)) return io_error("read", path);
  if (!S_ISREG(info->st_mode))
    return status_new(STATUS_IO, "cannot read %s: it is %s", path,
                      S_ISDIR(info->st_mode) ? "a folder" : "not a regular file");
  if (info->st_size == 0) return NULL;
  void *data = mmap(NULL, (size_t)info->st_size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (data == MAP_FAILED) return io_error("map", path);
  *contents = (bytes){data, (size_t)info->st_size};
  return NULL;
}

status *file_map(const char *path, bytes *contents, struct stat *info) {
  *contents = (bytes){0};
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (fd < 0) return io_error("open", path);
  struct stat unused;
  status *result = map_open_file(fd, path, contents, info ? info : &unused);
  close(fd);
  return result;
}

void file_unmap(bytes contents) {
  if (contents.size) munmap((void *)contents.data, contents.size);
}

const mapped_file *files_find(const mapped_files *files, const void *data) {
  EACH(file, *files)
    if ((uintptr_t)data - (uintptr_t)file->contents.data < file->contents.size) return file;
  return NULL;
}

status *files_check(const mapped_files *files) {
  EACH(file, *files) {
    struct stat now;
    const struct stat *then = &file->info;
    if (stat(file->path, &now) || now.st_dev != then->st_dev || now.st_ino != then->st_ino)
      continue;
    if (now.st_size != then->st_size ||
        memcmp(&now.st_mtim, &then->st_mtim, sizeof now.st_mtim) != 0)
      return status_new(STATUS_IO,
                        "%s has been written to since it was loaded, and is needed again; load it "
                        "again, or load its bytes",
                        file->path);
  }
  return NULL;
}

void memory_let_go(const void *data, size_t size) {
  size_t page = (size_t)getpagesize(), before = -(uintptr_t)data % page;
  if (size >= before + page)
    madvise((char *)data + before, (size - before) / page * page, MADV_DONTNEED);
}

static bool write_all(int fd, bytes piece) {
  while (piece.size) {
    ssize_t written = write(fd, piece.data, piece.size);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return false;
    piece.data += written;
    piece.size -= (size_t)written;
  }
  return true;
}

status *file_replace(const char *path, const bytes *pieces, int count, mode_t mode) {
  struct stat existing;
  if (!stat(path, &existing)) {
    if (!S_ISREG(existing.st_mode))
      return status_new(STATUS_IO, "cannot write %s: it is not a regular file", path);
    mode &= existing.st_mode | S_IRUSR | S_IWUSR;
  }
  uint32_t suffix;
  if (getrandom(&suffix, sizeof suffix, 0) < 0) return io_error("write", path);
  char temporary[PATH_MAX + 16];
  snprintf(temporary, sizeof temporary, "%s.%08" PRIx32 ".tmp", path, suffix);
  int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (fd < 0) return io_error("write", path);
  bool ok = true;
  for (int i = 0; ok && i < count; i++) ok = write_all(fd, pieces[i]);
  status *result = ok && !fsync(fd) && !rename(temporary, path) ? NULL : io_error("write", path);
  close(fd);
  if (result) unlink(temporary);
  return result;
}
