// Packing, and the calls of the micro-kernel.
#include "cpu/kernel.h"

loop_operand cpu_in_floats(loop_operand x, int inner_axis) {
  if (x.buffer->type == DTYPE_BF16)
    x.address =
        sym_exact_div(loop_origin(x.address, 1U << inner_axis), sym_int(x.address->pool, 2));
  return x;
}

void cpu_pack(const simd *set, float *panel, int width, const float *from, int64_t inner,
              int64_t inner_stride, int64_t columns, int64_t column_stride) {
  if (columns < width) memset(panel, 0, (size_t)(inner * width) * sizeof *panel);
  if (column_stride == 1) {
    for (int64_t k = 0; k < inner; k++)
      memcpy(panel + k * width, from + k * inner_stride, (size_t)columns * sizeof *panel);
  } else if (inner_stride == 1) {
    set->transpose((matrix){panel, width}, (matrix){(float *)from, column_stride}, columns, inner);
  } else {
    for (int64_t c = 0; c < columns; c++)
      for (int64_t k = 0; k < inner; k++)
        panel[k * width + c] = from[c * column_stride + k * inner_stride];
  }
}

void cpu_multiply(const matrix_kernel *kernel, matrix_block *block, int64_t rows,
                  const float *next) {
  // Equal strips, since a last one of a row or two would run at a fraction of the speed.
  int64_t strips = ceil_div(rows, kernel->height), height = rows / strips, taller = rows % strips;
  int64_t row_bytes = (int64_t)sizeof(float) * kernel->width * kernel->terms;
  block->ahead = (const char *)(next ? next : block->panel);
  block->ahead_step = next ? min64(ceil_div(row_bytes, strips), 64) : 0;
  block->strip_lines = ceil_div(block->lines.end - block->lines.next, strips);
  if (kernel->math == MATRIX_AMX) {
    kernel->multiply[0](block, rows);
    return;
  }
  if (taller) kernel->multiply[height](block, taller);
  kernel->multiply[height - 1](block, strips - taller);
}
