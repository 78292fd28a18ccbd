// The cache of compiled kernels, on its own.
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/compiler.h"
#include "support.h"

enum { BINARY = 4096 };

static char root[64], folder[96];

static glob_t entries(void) {
  char pattern[128];
  snprintf(pattern, sizeof pattern, "%s/*", folder);
  glob_t found = {0};
  glob(pattern, 0, NULL, &found);
  return found;
}

static size_t count_entries(void) {
  glob_t found = entries();
  size_t count = found.gl_pathc;
  globfree(&found);
  return count;
}

static int start(void **state) {
  (void)state;
  if (!mkdtemp(memcpy(root, "/tmp/pliant-XXXXXX", 19))) return 1;
  snprintf(folder, sizeof folder, "%s/kernels", root);
  return setenv("PLIANT_CACHE_DIR", root, 1);
}

static int finish(void **state) {
  (void)state;
  glob_t found = entries();
  for (size_t k = 0; k < found.gl_pathc; k++) unlink(found.gl_pathv[k]);
  globfree(&found);
  return rmdir(folder) || rmdir(root);
}

static void put(uint64_t kernel) {
  uint8_t binary[BINARY];
  cache_put(kernel, "source", (bytes){memset(binary, (int)kernel, BINARY), BINARY});
}

// 1 for a hit, 0 for a miss, and -1 for the wrong bytes.
static int get(uint64_t kernel) {
  uint8_t wanted[BINARY], *binary = cache_get(kernel, "source");
  int result = !binary ? 0 : memcmp(binary, memset(wanted, (int)kernel, BINARY), BINARY) ? -1 : 1;
  free(binary);
  return result;
}

static void only_its_owner_has_access_and_what_others_could_write_is_not_used(void **state) {
  (void)state;
  mode_t before = umask(0);
  put(1);
  umask(before);
  glob_t found = entries();
  const char *paths[] = {folder, found.gl_pathv[0]};
  for (int k = 0; k < 2; k++) {
    struct stat info;
    assert_int_equal(stat(paths[k], &info), 0);
    assert_int_equal(info.st_mode & 077, 0);
    assert_int_equal(get(1), 1);
    chmod(paths[k], info.st_mode | S_IWGRP);
    assert_int_equal(get(1), 0);
    chmod(paths[k], info.st_mode);
  }
  globfree(&found);
}

static void a_changed_or_cut_entry_is_a_miss(void **state) {
  (void)state;
  put(1);
  glob_t found = entries();
  int fd = open(found.gl_pathv[0], O_RDWR);
  uint8_t whole[2 * BINARY];
  size_t size = (size_t)pread(fd, whole, sizeof whole, 0);
  assert_in_range(size, BINARY, sizeof whole - 1);
  for (size_t at = size; at--;) {
    assert_int_equal(pwrite(fd, &(uint8_t){whole[at] ^ 4}, 1, (off_t)at), 1);
    assert_int_equal(get(1), 0);
    assert_int_equal(pwrite(fd, whole + at, 1, (off_t)at), 1);
  }
  assert_int_equal(get(1), 1);
  while (size--) {
    assert_int_equal(ftruncate(fd, (off_t)size), 0);
    assert_int_equal(get(1), 0);
  }
  close(fd);
  globfree(&found);
  put(1);
  assert_int_equal(get(1), 1);
}

static void writers_side_by_side_never_show_a_reader_wrong_bytes(void **state) {
  (void)state;
  enum { WRITERS = 4, ROUNDS = 100, KERNELS = 3 };
  for (int k = 0; k < WRITERS; k++) {
    if (fork()) continue;
    for (uint64_t round = 0; round < ROUNDS; round++) {
      put(round % KERNELS);
      if (get((round + 1) % KERNELS) < 0) _exit(1);
    }
    _exit(0);
  }
  for (int k = 0, result; k < WRITERS; k++) assert_true(wait(&result) > 0 && result == 0);
  for (uint64_t k = 0; k < KERNELS; k++) assert_int_equal(get(k), 1);
  assert_in_range(count_entries(), KERNELS, 4 * KERNELS);
}

// A folder that is full, and has what a killed writer of each file left.
static void a_full_cache_does_not_grow_and_sheds_leftovers(void **state) {
  (void)state;
  enum { FILES = 8192, NEW = 50 };
  mkdir(folder, 0700);
  for (int k = 0; k < 2 * FILES; k++) {
    char path[128];
    snprintf(path, sizeof path, "%s/%04x%s", folder, k / 2, k % 2 ? ".0badf00d.tmp" : "");
    assert_int_equal(mknod(path, S_IFREG | 0600, 0), 0);
  }
  for (uint64_t k = 0; k < NEW; k++) {
    put(k);
    assert_int_equal(get(k), 1);
  }
  assert_in_range(count_entries(), 2 * FILES - NEW, 2 * FILES - NEW / 2);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, finish)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(only_its_owner_has_access_and_what_others_could_write_is_not_used),
      TEST(a_changed_or_cut_entry_is_a_miss),
      TEST(writers_side_by_side_never_show_a_reader_wrong_bytes),
      TEST(a_full_cache_does_not_grow_and_sheds_leftovers),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
