// What follows a product or a window. The micro-kernel adds a bias. Where nothing but a residual
// and a clamp come after that, it does those too, and stores the result. Anything else is a tile
// program.
#ifndef PLIANT_CPU_EPILOGUE_H
#define PLIANT_CPU_EPILOGUE_H

#include "cpu/walk.h"

// A tensor of float32 whose columns are neighbours. `buffer` is -1 if there is none.
typedef struct {
  int buffer;
  affine_form address;
} plain_tensor;

typedef struct {
  plain_tensor bias, residual, output;
  bool clamps;
  float least, most;
  bool is_flat; // the program takes a block of whole rows as one long row
} epilogue;

// Sets k->stores too. `kernel` is NULL for a window.
epilogue epilogue_compile(cpu_kernel *k, const matrix_kernel *kernel);

// These take the rows from `start` to `end`, and the batch and the first column in `position`.

// The bias of `width` columns. It is copied to `spare` if not all of those exist.
matrix epilogue_bias(const epilogue *e, const cpu_launch *launch, const int64_t *position,
                     int64_t width, float *spare);
// Makes the micro-kernel finish and store the block, and returns true, if it can.
bool epilogue_take_over(const epilogue *e, const cpu_launch *launch, int64_t *position,
                        int64_t start, int64_t end, destination *to);
// Lists up to `room` of the cache lines that the stores touch.
line_list epilogue_lines(const cpu_launch *launch, cpu_worker *w, int64_t *position, int64_t start,
                         int64_t end, int64_t columns, const void **lines, int64_t room);
void epilogue_run(const cpu_launch *launch, cpu_worker *w, bool is_flat, int64_t *position,
                  int64_t start, int64_t end, int64_t columns, matrix sums);

#endif
