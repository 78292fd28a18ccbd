// What a kernel that runs on the host sees of its block. Each of its threads is a fibre.
#ifndef PLIANT_TESTS_BLOCK_H
#define PLIANT_TESTS_BLOCK_H

typedef struct {
  unsigned x;
} host_index;

typedef struct {
  host_index thread, block, grid;
  char *shared;
  void (*sync_block)(void), (*sync_warp)(void);
  void (*wait_while)(const unsigned char *byte, unsigned char value);
  unsigned long long (*nanoseconds)(void);
} host_block;

typedef void host_kernel(const host_block *block, const void *arguments);

#ifndef __cplusplus
// Runs the blocks one after another. Aborts if threads wait at barriers that can't be passed.
void run_grid(host_kernel *kernel, const void *arguments, unsigned blocks, unsigned threads,
              unsigned shared_bytes);
#endif

#endif
