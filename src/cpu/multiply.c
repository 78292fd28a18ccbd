// Packing and cache blocking around the micro-kernel.
#include "cpu/kernel.h"

void cpu_pack(float *panel, int width, const float *from, int64_t inner, int64_t inner_stride,
              int64_t columns, int64_t column_stride) {
  if (columns < width) memset(panel, 0, (size_t)(inner * width) * sizeof *panel);
  for (int64_t k = 0; column_stride == 1 && k < inner; k++)
    memcpy(panel + k * width, from + k * inner_stride, (size_t)columns * sizeof *panel);
  for (int64_t c = 0; column_stride != 1 && c < columns; c++)
    for (int64_t k = 0; k < inner; k++)
      panel[k * width + c] = from[c * column_stride + k * inner_stride];
}

static void multiply_part(const matrix_kernel *kernel, matrix_block part, int64_t rows,
                          line_list *wanted) {
  // Equal strips, since a last one of a row or two would run at a fraction of the speed.
  int64_t strips = ceil_div(rows, kernel->height), steps = part.taps * part.inner;
  for (int64_t strip = 0; strip < strips; strip++) {
    int64_t height = rows / strips + (strip < rows % strips);
    // The first strips each fetch a share of the next part, which follows this one in memory.
    part.ahead = strip < kernel->width / 16 ? steps * kernel->width * 4 + strip * 64 : 0;
    part.lines = wanted->count > 0 ? wanted->lines : NULL;
    if (part.lines) *wanted = (line_list){wanted->lines + steps, wanted->count - steps};
    kernel->multiply[height - 1](&part);
    part.rows += height;
    part.c += height * part.c_pitch;
  }
}

void cpu_multiply(const matrix_kernel *kernel, matrix_block block, int64_t rows, line_list wanted) {
  if (!block.taps || !block.inner) {
    for (int64_t r = 0; r < rows; r++)
      memset(block.c + r * block.c_pitch, 0, (size_t)kernel->width * sizeof(float));
    return;
  }
  int64_t depth = PANEL_PART_BYTES / (kernel->width * (int64_t)sizeof(float));
  int64_t inner = ceil_div(block.inner, ceil_div(block.inner, depth));
  int64_t taps =
      inner < block.inner ? 1 : ceil_div(block.taps, ceil_div(block.taps, depth / inner));
  matrix_block part = block;
  for (int64_t tap = 0; tap < block.taps; tap += taps)
    for (part.offset = 0; part.offset < block.inner; part.offset += inner) {
      part.rows = block.rows + tap * block.tap_pitch;
      part.taps = min64(taps, block.taps - tap);
      part.inner = min64(inner, block.inner - part.offset);
      multiply_part(kernel, part, rows, &wanted);
      part.panel += part.taps * part.inner * kernel->width;
      part.accumulate = true;
    }
}
