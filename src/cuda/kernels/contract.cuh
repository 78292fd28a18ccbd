// Matrix products and convolutions, as implicit GEMM.
//
// Blocks loop over tiles of the result. Slabs of A and B stream through a ring in shared memory;
// padding and ragged edges arrive as zeros. The sums then pass through shared memory too, so that
// the fused stores are wide and in order. The kernel picks its tile size from the sizes in the
// table.
#pragma once

#include "cuda/kernels/product.cuh"

enum { SLAB_CHUNKS = 8, SLAB = SLAB_CHUNKS * CHUNK, ROWS_PER_PASS = THREADS / SLAB_CHUNKS };

// Swizzled, so that eight rows read at one chunk fall in different banks.
INLINE char *slab_at(char *slab, int row, int chunk) {
  return slab + row * SLAB + (chunk ^ (row & 7)) * CHUNK;
}

// What one thread copies of each slab: the same chunk of a few rows.
template <class K, int ROWS, int COLUMNS> struct slab_loader {
  typedef typename K::Operand::stored stored;
  enum {
    A_ROWS = ROWS / ROWS_PER_PASS,
    B_ROWS = COLUMNS / ROWS_PER_PASS,
    BOUNDS = K::BOUNDS ? K::BOUNDS : 1
  };
  const stored *a[A_ROWS], *b[B_ROWS];
  typename K::Bound a_bounds[A_ROWS][BOUNDS];

  // Rows past the edge repeat the last one. Their sums are never stored.
  INLINE slab_loader(int64_t *i, int64_t first_row, int64_t first_column) {
    int row = (int)threadIdx.x / SLAB_CHUNKS;
    UNROLLED(int k = 0; k < A_ROWS; k++) {
      K::seek_rows(op_IMIN<int64_t>(first_row + row + k * ROWS_PER_PASS, K::rows_count() - 1), i);
      a[k] = (const stored *)K::a_data() + K::a_start(i);
      K::bound_starts(i, a_bounds[k]);
    }
    UNROLLED(int k = 0; k < B_ROWS; k++) {
      i[K::COLUMN] = op_IMIN<int64_t>(first_column + row + k * ROWS_PER_PASS, K::columns() - 1);
      b[k] = (const stored *)K::b_data() + K::b_start(i);
    }
  }

  INLINE void copy(char *to, uint32_t slab) const {
    int row = (int)threadIdx.x / SLAB_CHUNKS, chunk = (int)threadIdx.x % SLAB_CHUNKS;
    uint32_t term = slab * SLAB_CHUNKS + chunk;
    bool exists = term < (uint32_t)K::terms_count();
    int64_t i[K::AXES];
    typename K::Bound shifts[BOUNDS];
    K::seek_terms(exists ? term : 0, i);
    K::bound_shifts(i, shifts);
    int64_t a_shift = K::a_shift(i), b_shift = K::b_shift(i);
    UNROLLED(int k = 0; k < A_ROWS; k++) {
      bool inside = exists;
      UNROLLED(int d = 0; d < K::BOUNDS; d++)
        inside &= (typename K::Bound)(a_bounds[k][d] + shifts[d]) < K::bound_limit(d);
      copy_async(slab_at(to, row + k * ROWS_PER_PASS, chunk),
                 inside ? a[k] + a_shift : (const stored *)K::a_data(), inside);
    }
    UNROLLED(int k = 0; k < B_ROWS; k++)
      copy_async(slab_at(to, ROWS + row + k * ROWS_PER_PASS, chunk), b[k] + b_shift, exists);
  }
};

// Leaves one tile's sums in shared memory, in rows of COLUMNS + 8 floats.
template <class K, int ROWS, int COLUMNS, int WARPS_DOWN>
INLINE void multiply_tile(int64_t *i, int64_t first_row, int64_t first_column) {
  enum {
    M = ROWS / WARPS_DOWN / 16,
    N = COLUMNS / (WARPS / WARPS_DOWN) / 8,
    STAGE_BYTES = (ROWS + COLUMNS) * SLAB,
    STAGES = K::SHARED_BYTES / STAGE_BYTES < 6 ? K::SHARED_BYTES / STAGE_BYTES : 6,
  };
  static_assert(STAGES >= 2 && ROWS * (COLUMNS + 8) * 4 <= K::SHARED_BYTES, "the tile fits");
  char *ring = shared_memory();
  slab_loader<K, ROWS, COLUMNS> loader(i, first_row, first_column);
  int slabs = (int)((K::terms_count() + SLAB_CHUNKS - 1) / SLAB_CHUNKS);
  int top = warp_id() % WARPS_DOWN * 16 * M, left = warp_id() / WARPS_DOWN * 8 * N;
  float sums[M][N][4] = {};

  // Each turn starts one slab's copy and, once the ring is full, multiplies the oldest.
#pragma unroll 1
  for (int ahead = 0, stage = 0; ahead < slabs + STAGES - 1; ahead++) {
    bool full = ahead >= STAGES - 1;
    if (full) {
      wait_for_copies<STAGES - 2>();
      __syncthreads();
    }
    if (ahead < slabs) loader.copy(ring + stage * STAGE_BYTES, ahead);
    commit_copies();
    stage = stage + 1 == STAGES ? 0 : stage + 1;
    if (!full) continue;
    char *slab = ring + stage * STAGE_BYTES;
    UNROLLED(int c = 0; c < SLAB_CHUNKS; c += 4)
      multiply_chunks<K>(
          sums, [&](int row, int chunk) { return slab_at(slab, top + row, c + chunk); },
          [&](int row, int chunk) { return slab_at(slab, ROWS + left + row, c + chunk); });
  }

  __syncthreads();
  float *out = (float *)ring + (top + lane_id() / 4) * (COLUMNS + 8) + left + lane_id() % 4 * 2;
  UNROLLED(int m = 0; m < 2 * M; m++)
    UNROLLED(int n = 0; n < N; n++)
      *(pack<float, 2> *)(out + 8 * m * (COLUMNS + 8) +
                          8 * n) = {{sums[m / 2][n][m % 2 * 2], sums[m / 2][n][m % 2 * 2 + 1]}};
  __syncthreads();
}

template <class K>
INLINE void store_tile(int64_t *i, int64_t first_row, int64_t first_column, int rows, int columns) {
  int across = columns / K::LANES, column = (int)(threadIdx.x & (across - 1)) * K::LANES;
  i[K::COLUMN] = first_column + column;
  rows = i[K::COLUMN] < K::columns() ? (int)op_IMIN<int64_t>(rows, K::rows_count() - first_row) : 0;
  // Unrolled, this loop can keep NVRTC 12.9 busy for ever.
#pragma unroll 1
  for (int row = (int)threadIdx.x / across; row < rows; row += THREADS / across) {
    K::seek_rows(first_row + row, i);
    pack<float, K::LANES> sums =
        *(const pack<float, K::LANES> *)((float *)shared_memory() + row * (columns + 8) + column);
    K::store(i, sums.at);
  }
  __syncthreads();
}

template <class K> INLINE void run_contract() {
  enum { WIDEST = K::WIDEST };
  auto tiles_of = [](int rows, int columns) {
    return K::batches_count() * ((K::rows_count() + rows - 1) / rows) *
           ((K::columns() + columns - 1) / columns);
  };
  // The largest tile that still gives most multiprocessors one.
  bool large = tiles_of(128, WIDEST) >= MULTIPROCESSORS * 3 / 4;
  bool medium = !large && WIDEST > 32 && tiles_of(64, 64) >= MULTIPROCESSORS / 2;
  int rows = large ? 128 : medium ? 64 : 32, columns = large ? (int)WIDEST : rows;
  int64_t tiles = large ? tiles_of(128, WIDEST) : medium ? tiles_of(64, 64) : tiles_of(32, 32);
  uint64_t across = (uint64_t)(K::columns() + columns - 1) >> (__ffs(columns) - 1);

  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    uint64_t band = (uint64_t)tile / across, down = band / (uint64_t)K::batches_count();
    int64_t i[K::AXES], first_row = (int64_t)down * rows,
                        first_column = (int64_t)(tile - band * across) * columns;
    K::seek_batches((int64_t)(band - down * K::batches_count()), i);
    if (large)
      multiply_tile<K, 128, WIDEST, 256 / WIDEST>(i, first_row, first_column);
    else if (medium)
      multiply_tile<K, 64, 64, 2>(i, first_row, first_column);
    else
      multiply_tile<K, 32, 32, 2>(i, first_row, first_column);
    store_tile<K>(i, first_row, first_column, rows, columns);
  }
}
