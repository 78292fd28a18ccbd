// All that the command itself asks of the file system.
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"

char *read_file(const char *path, size_t *size) {
  // Opening a pipe would otherwise wait for a writer.
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  FILE *file = fd < 0 ? NULL : fdopen(fd, "rb");
  struct stat info;
  if (!file || fstat(fd, &info)) die(EXIT_FAULT, "cannot open %s: %s", path, strerror(errno));
  if (!S_ISREG(info.st_mode)) die(EXIT_FAULT, "cannot read %s: it is not a regular file", path);
  char *data = allocate((size_t)info.st_size, 1);
  *size = fread(data, 1, (size_t)info.st_size, file);
  if (ferror(file)) die(EXIT_FAULT, "cannot read %s: %s", path, strerror(errno));
  fclose(file);
  return data;
}

void replace_file(const char *path, const void *head, size_t head_size, const void *rest,
                  size_t rest_size) {
  const char *temporary = format_string("%s.%d.%.0f.tmp", path, getpid(), now() * 1e6);
  FILE *file = fopen(temporary, "wbx");
  if (!file) die(EXIT_FAULT, "cannot write %s: %s", path, strerror(errno));
  struct stat old;
  if (!lstat(path, &old) && S_ISREG(old.st_mode)) fchmod(fileno(file), old.st_mode & 0777);
  bool whole = fwrite(head, 1, head_size, file) == head_size &&
               fwrite(rest, 1, rest_size, file) == rest_size;
  if (!fclose(file) && whole && !rename(temporary, path)) return;
  const char *reason = strerror(errno);
  unlink(temporary);
  die(EXIT_FAULT, "cannot write %s: %s", path, reason);
}

void make_folders(const char *path) {
  char *partial = format_string("%s/", path);
  for (char *slash = partial; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = 0;
    if (mkdir(partial, 0777) && errno != EEXIST)
      die(EXIT_FAULT, "cannot create %s: %s", partial, strerror(errno));
  }
}

bool file_exists(const char *path) {
  struct stat info;
  return !stat(path, &info);
}

bool same_file(const char *a, const char *b) {
  struct stat x, y;
  return !stat(a, &x) && !stat(b, &y) && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}
