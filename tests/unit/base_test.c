// Narrow floats, hashes, the thread pool, cgroups, and placing buffers.
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/half.h"
#include "base/pool.h"
#include "plan/plan.h"

#include "support.h"

static void narrow_floats_round_to_the_nearest_even(void **state) {
  (void)state;
  for (uint16_t h = 0; h < 0x7BFF; h++) {
    float x = half_to_float(h), middle = (x + half_to_float(h + 1)) / 2;
    assert_true(x == ldexpf((float)(h < 1024 ? 2 * h : 1024 + h % 1024), h / 1024 - 25));
    assert_int_equal(half_from_float(-x), h | 0x8000);
    assert_int_equal(half_from_float(middle), h + h % 2);
    assert_int_equal(half_from_float(nextafterf(middle, 0)), h);
    assert_int_equal(bfloat_from_float(float_from_bits((uint32_t)h << 16 | 0x8000)), h + h % 2);
  }
  assert_true(isinf(half_to_float(half_from_float(65520))) &&
              isnan(half_to_float(half_from_float(NAN))));
  assert_true(saturate(-3e38F, HALF_LARGEST) == -HALF_LARGEST &&
              isinf(saturate(INFINITY, HALF_LARGEST)));
}

static void a_hash_does_not_depend_on_how_bytes_are_cut(void **state) {
  (void)state;
  uint8_t data[200];
  for (size_t k = 0; k < sizeof data; k++) data[k] = (uint8_t)between(0, 255);
  for (size_t cut = 0; cut < 150; cut++) {
    bytes pieces[] = {{data, cut}, {data + cut, 7}, {data + cut + 7, sizeof data - cut - 7}};
    assert_true(hash_pieces(pieces, 3) == hash_bytes(data, sizeof data));
    assert_true(hash_bytes(data, cut) != hash_bytes(data, cut + 1));
  }
}

static void count_task(void *argument, int64_t task, int thread) {
  ((atomic_int *)argument)[task] += thread < 4;
}

static void the_pool_runs_each_task_once(void **state) {
  (void)state;
  pool *p;
  assert_null(pool_create(4, &p));
  for (int round = 0; round < 2000; round++) {
    atomic_int counts[40] = {0};
    int count = round % 40;
    pool_run(p, count, count_task, counts);
    for (int k = 0; k < 40; k++) assert_int_equal(counts[k], k < count);
  }
  pool_destroy(p);
}

static void buffers_that_are_alive_together_never_overlap(void **state) {
  (void)state;
  enum { COUNT = 40 };
  for (int round = 0; round < 300; round++) {
    arena a = {0};
    plan_buffers buffers = {0};
    int64_t sizes[COUNT];
    int64_t last[COUNT], offsets[COUNT], sum = 0;
    for (int k = 0; k < COUNT; k++) {
      sum += sizes[k] = between(0, 3) * between(0, 5000);
      last[k] = k + between(1, 5);
      PUSH(&a, buffers, (plan_buffer){.bytes_slot = k});
    }
    for (int i = 0; i < COUNT; i++)
      for (int j = 0; j < COUNT; j++)
        if (i != j && i <= last[j] && j <= last[i]) PUSH(&a, buffers.items[i].conflicts, j);
    int64_t total = plan_place_scratch(&buffers, sizes, false, offsets, (int[2 * COUNT]){0});
    assert_true(total < sum * 2 / 3);
    for (int i = 0; i < COUNT; i++) {
      assert_true(offsets[i] % PLAN_ALIGNMENT == 0 && offsets[i] + sizes[i] <= total);
      EACH(j, buffers.items[i].conflicts)
        assert_true(min64(offsets[i] + sizes[i], offsets[*j] + sizes[*j]) <=
                    max64(offsets[i], offsets[*j]));
    }
    arena_free(&a);
  }
}

static void assert_limits(const char *groups, int64_t size, int64_t cpus) {
  FILE *file = fopen("proc/self/cgroup", "w");
  assert_true(file && fputs(groups, file) >= 0 && !fclose(file));
  assert_int_equal(cgroup_read(".").bytes, size);
  assert_int_equal(cgroup_read(".").cpus, cpus);
}

static void the_least_limit_of_a_cgroup_and_those_above_it_counts(void **state) {
  (void)state;
  static const char *const files[][2] = {
      {"proc"},
      {"proc/self"},
      {"proc/self/cgroup", ""},
      {"sys"},
      {"sys/fs"},
      {"sys/fs/cgroup"},
      {"sys/fs/cgroup/slice"},
      {"sys/fs/cgroup/slice/memory.max", "3000\n"},
      {"sys/fs/cgroup/slice/cpu.max", "max 100000\n"},
      {"sys/fs/cgroup/slice/unit"},
      {"sys/fs/cgroup/slice/unit/memory.max", "max\n"},
      {"sys/fs/cgroup/slice/unit/cpu.max", "250000 100000\n"},
      {"sys/fs/cgroup/memory"},
      {"sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n"},
      {"sys/fs/cgroup/cpu,cpuacct"},
      {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n"},
      {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
  };
  char root[] = "/tmp/pliant-XXXXXX";
  assert_true(mkdtemp(root) && !chdir(root));
  for (int k = 0; k < COUNT_OF(files); k++) {
    FILE *file = files[k][1] ? fopen(files[k][0], "w") : NULL;
    if (file) fputs(files[k][1], file);
    assert_false(file ? fclose(file) : mkdir(files[k][0], 0700));
  }
  assert_limits("0::/slice/unit\n", 3000, 3);
  assert_limits("5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/\n", 2000, 2);
  assert_limits("5:pids:/slice\nbroken\n0::/\n", INT64_MAX, INT64_MAX);
  for (int k = COUNT_OF(files); k--;) assert_false(remove(files[k][0]));
  assert_false(rmdir(root));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(narrow_floats_round_to_the_nearest_even),
      cmocka_unit_test(a_hash_does_not_depend_on_how_bytes_are_cut),
      cmocka_unit_test(the_pool_runs_each_task_once),
      cmocka_unit_test(buffers_that_are_alive_together_never_overlap),
      cmocka_unit_test(the_least_limit_of_a_cgroup_and_those_above_it_counts),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
