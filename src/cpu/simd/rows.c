// Normalisation of one row, and moments and softmax down columns.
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
    SUM_OVER(sum, row, length, x[lane] = exp_below_one(x[lane] - peak))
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

void FOR_SET(simd_normalize)(ir_norm norm, float epsilon, float *row, int64_t length) {
  if (norm == NORM_LAYER || norm == NORM_RMS)
    standardize(norm == NORM_LAYER, epsilon, row, length);
  else
    softmax(norm == NORM_LOG_SOFTMAX, row, length);
}

// Of `count` vectors side by side.
ALWAYS_INLINE void moments(matrix x, int64_t rows, int count, vector *sums, vector *spreads) {
  vector sum[4] = {0}, mean[4], spread[4] = {0};
  for (int64_t r = 0; r < rows; r++)
    UNROLLED(int v = 0; v < count; v++) sum[v] += ((const vector *)(x.data + r * x.pitch))[v];
  UNROLLED(int v = 0; v < count; v++) mean[v] = sum[v] / (float)rows;
  for (int64_t r = 0; r < rows; r++)
    UNROLLED(int v = 0; v < count; v++) {
      vector distance = ((const vector *)(x.data + r * x.pitch))[v] - mean[v];
      spread[v] += distance * distance;
      __builtin_prefetch(x.data + (rows + r) * x.pitch + (ptrdiff_t)v * WIDTH, 0, 2);
    }
  UNROLLED(int v = 0; v < count; v++) sums[v] = sum[v], spreads[v] = spread[v];
}

void FOR_SET(simd_moments)(matrix x, int64_t rows, int64_t columns, float *sums, float *spreads) {
  int64_t at = 0;
  for (; at + 4L * WIDTH <= columns; at += 4L * WIDTH)
    moments((matrix){x.data + at, x.pitch}, rows, 4, (vector *)(sums + at),
            (vector *)(spreads + at));
  for (; at < columns; at += WIDTH)
    moments((matrix){x.data + at, x.pitch}, rows, 1, (vector *)(sums + at),
            (vector *)(spreads + at));
}

ALWAYS_INLINE float higher(float x, float peak) { return x > peak ? x : peak; }

ALWAYS_INLINE void weigh(running_softmax s, float *restrict products, const float *addends,
                         int64_t rows, int64_t first, int width) {
  float peaks[4 * LANES], decays[4 * LANES], totals[4 * LANES];
  memcpy(peaks, s.peaks + first, (size_t)width * sizeof(float));
  float *row = products + first;
  for (int64_t r = 0; r < rows; r++, row += s.width) {
    float addend = addends[r];
    UNROLLED(int at = 0; at < width; at += LANES)
      EACH_LANE(lane)
        peaks[at + lane] =
            higher(row[at + lane] = row[at + lane] * s.scale + addend, peaks[at + lane]);
  }
#pragma omp simd
  for (int at = 0; at < width; at++) {
    // While every score so far is masked out, there is nothing to subtract.
    float base = peaks[at] == -INFINITY ? 0 : peaks[at];
    decays[at] = exp_below_one(s.peaks[first + at] - base);
    s.peaks[first + at] = peaks[at];
    peaks[at] = base;
    totals[at] = 0;
  }
  for (row = products + first; row < products + rows * s.width; row += s.width)
    UNROLLED(int at = 0; at < width; at += LANES)
      EACH_LANE(lane)
        totals[at + lane] += row[at + lane] = exp_below_one(row[at + lane] - peaks[at + lane]);
  for (int at = 0; at < width; at++)
    s.totals[first + at] = s.totals[first + at] * decays[at] + totals[at];
  for (row = s.sums + first; row < s.sums + s.channels * s.width; row += s.width)
    UNROLLED(int at = 0; at < width; at += LANES)
      EACH_LANE(lane) row[at + lane] *= decays[at + lane];
}

void FOR_SET(simd_weigh)(const running_softmax *softmax, float *products, const float *addends,
                         int64_t rows) {
  if (softmax->width == 4L * LANES)
    weigh(*softmax, products, addends, rows, 0, 4 * LANES);
  else if (softmax->width == 2L * LANES)
    weigh(*softmax, products, addends, rows, 0, 2 * LANES);
  else
    for (int64_t first = 0; first < softmax->width; first += LANES)
      weigh(*softmax, products, addends, rows, first, LANES);
}

// As integers, magnitudes keep their order, and NaNs come last.
ALWAYS_INLINE int32_t with_magnitude(int32_t most, float x, uint32_t of_low_half) {
  int32_t high = (int32_t)(float_bits(x) & INT32_MAX),
          low = (int32_t)(float_bits(x) << 16 & of_low_half);
  most = high > most ? high : most;
  return low > most ? low : most;
}

float FOR_SET(simd_largest)(matrix x, int64_t rows, int64_t columns, bool in_pairs) {
  uint32_t of_low_half = in_pairs ? INT32_MAX : 0;
  int32_t each[LANES] = {0}, most = 0;
  for (; rows--; x.data += x.pitch) {
    int64_t at = 0;
    for (; at + LANES <= columns; at += LANES)
      EACH_LANE(lane) each[lane] = with_magnitude(each[lane], x.data[at + lane], of_low_half);
    for (; at < columns; at++) most = with_magnitude(most, x.data[at], of_low_half);
  }
  for (int lane = 0; lane < LANES; lane++) most = each[lane] > most ? each[lane] : most;
  return float_from_bits((uint32_t)most);
}
