// Prints the GFLOP/s of one core that does nothing but AVX2 multiply-adds.
#include <stdio.h>
#include <time.h>

enum { ROUNDS = 20000000, CHAINS = 12 };

int main(void) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  __asm__ volatile("vzeroall");
  for (int k = 0; k < ROUNDS; k++)
    __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n"
                     "vfmadd231ps %ymm14, %ymm15, %ymm\\n\n"
                     ".endr");
  clock_gettime(CLOCK_MONOTONIC, &end);
  double nanoseconds = (double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec);
  printf("%f\n", 16.0 * CHAINS * ROUNDS / nanoseconds);
  return 0;
}
