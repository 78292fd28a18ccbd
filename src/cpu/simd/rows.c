// Normalisation of one row, and the table of this instruction set's loops.
#include "cpu/simd/math.h"

static void fill_tail(float *row, int64_t length, float value) {
  for (int64_t i = length; i % LANES; i++) row[i] = value;
}

static float sum_lanes(const float *sums) {
  float total = 0;
#pragma omp simd reduction(+ : total)
  for (int lane = 0; lane < LANES; lane++) total += sums[lane];
  return total;
}

// The sum of `term`, in pieces short enough for float32 to stay accurate.
#define SUM_OVER(total, row, length, term)                                    \
  for (int64_t start = 0; start < (length); start += 4096) {                  \
    float sums[LANES] = {0};                                                  \
    for (int64_t at = start; at < min64(length, start + 4096); at += LANES) { \
      float *x = (row) + at;                                                  \
      EACH_LANE(lane) sums[lane] += (term);                                   \
    }                                                                         \
    (total) += sum_lanes(sums);                                               \
  }

static void scale_and_shift(float *row, int64_t length, float factor, float amount) {
  for (int64_t at = 0; at < length; at += LANES)
    EACH_LANE(lane) row[at + lane] = row[at + lane] * factor + amount;
}

static float greatest(const float *row, int64_t length) {
  float peaks[LANES], peak = -INFINITY;
  EACH_LANE(lane) peaks[lane] = -INFINITY;
  for (int64_t at = 0; at < length; at += LANES)
    EACH_LANE(lane) peaks[lane] = row[at + lane] > peaks[lane] ? row[at + lane] : peaks[lane];
#pragma omp simd reduction(max : peak)
  for (int lane = 0; lane < LANES; lane++) peak = peaks[lane] > peak ? peaks[lane] : peak;
  return peak;
}

static void softmax(bool logarithm, float *row, int64_t length) {
  fill_tail(row, length, -INFINITY);
  float peak = greatest(row, length);
  double sum = 0;
  if (logarithm) {
    SUM_OVER(sum, row, length, fast_exp(x[lane] -= peak))
    scale_and_shift(row, length, 1, (float)-log(sum));
  } else {
    SUM_OVER(sum, row, length, x[lane] = fast_exp(x[lane] - peak))
    scale_and_shift(row, length, 1 / (float)sum, 0);
  }
}

static void standardize(bool center, float epsilon, float *row, int64_t length) {
  double sum = 0, squares = 0;
  fill_tail(row, length, 0);
  if (center) SUM_OVER(sum, row, length, x[lane])
  float mean = (float)(sum / (double)length);
  fill_tail(row, length, mean);
  SUM_OVER(squares, row, length, (x[lane] -= mean, x[lane] * x[lane]))
  scale_and_shift(row, length, 1 / sqrtf((float)(squares / (double)length) + epsilon), 0);
}

static void normalize(ir_norm norm, float epsilon, float *row, int64_t length) {
  if (norm == NORM_LAYER || norm == NORM_RMS)
    standardize(norm == NORM_LAYER, epsilon, row, length);
  else
    softmax(norm == NORM_LOG_SOFTMAX, row, length);
}

#define QUOTE_EXPANDED(x) #x
#define QUOTE(x) QUOTE_EXPANDED(x)

const simd FOR_SET(simd) = {QUOTE(SIMD_SET), FOR_SET(simd_operation), normalize,
                            FOR_SET(simd_matrix)};
