// Flash attention. Each warp takes 16 queries through the keys, a tile at a time, and keeps a
// running maximum and sum per query, so no score is ever stored.
#pragma once

#include "cuda/kernels/product.cuh"

// COUNT rows of WIDTH elements in shared memory, padded with zeros to four whole chunks.
// The odd pitch puts eight rows in different banks.
template <class K, int COUNT, int WIDTH> struct rows_tile {
  typedef typename K::Operand::stored stored;
  enum {
    USED = WIDTH * sizeof(stored) / CHUNK,
    CHUNKS = (USED + 3) / 4 * 4,
    PITCH = (CHUNKS + 1) * CHUNK,
    BYTES = COUNT * PITCH,
  };
  char *memory;

  INLINE char *at(int row, int chunk) const { return memory + row * PITCH + chunk * CHUNK; }

  INLINE void copy(const stored *rows, int64_t stride, int64_t first, int64_t count) const {
    for (int k = (int)threadIdx.x; k < COUNT * CHUNKS; k += THREADS) {
      int row = k / CHUNKS, chunk = k % CHUNKS;
      bool valid = first + row < count && chunk < USED;
      copy_async(at(row, chunk),
                 valid ? (const char *)(rows + (first + row) * stride) + chunk * CHUNK
                       : (const char *)rows,
                 valid);
    }
  }
};

template <class K, int N, int C, class Tile>
INLINE void add_weighted_values(float (&sums)[C][4], float (&p)[N][4], Tile values) {
  typedef typename K::Operand E;
#if LEVEL >= 80
  // The layout of two blocks of sums is that of one operand, so the weights stay in registers.
  if constexpr (K::MATH != MATH_PLAIN) {
    UNROLLED(int n = 0; n < N; n += 4) {
      uint32_t a[2][4], b[4];
      UNROLLED(int k = 0; k < 8; k++)
        a[k / 4][k % 4] = E::narrow(p[n + k / 2][k % 2 * 2]) |
                          (uint32_t)E::narrow(p[n + k / 2][k % 2 * 2 + 1]) << 16;
      UNROLLED(int c = 0; c < C; c++) {
        load_matrices<true>(b, values.at(8 * n + lane_id(), c));
        mma<K::MATH>(sums[c], a[0], b[0], b[1]);
        mma<K::MATH>(sums[c], a[1], b[2], b[3]);
      }
    }
    return;
  }
#endif
  UNROLLED(int n = 0; n < 2 * N; n++)
#pragma unroll 1
    for (int holder = 0; holder < 4; holder++) {
      float top = __shfl_sync(~0U, p[n / 2][n % 2], lane_id() / 4 * 4 + holder);
      float bottom = __shfl_sync(~0U, p[n / 2][n % 2 + 2], lane_id() / 4 * 4 + holder);
      auto *row =
          (const pack<typename E::stored, 2> *)values.at(n / 2 * 8 + 2 * holder + n % 2, 0) +
          lane_id() % 4;
      UNROLLED(int c = 0; c < C; c++) {
        pack<typename E::stored, 2> v = row[4 * c];
        UNROLLED(int k = 0; k < 4; k++)
          sums[c][k] = fmaf(k < 2 ? top : bottom, E::widen(v.at[k % 2]), sums[c][k]);
      }
    }
}

// One of a lane's two queries.
struct running_softmax {
  float peak, sum;

  // Turns this query's products into weights, and rescales what has been summed so far.
  template <class K, int N, int C>
  INLINE void update(int64_t *i, int64_t first_key, int half, float (&p)[N][4],
                     float (&sums)[C][4]) {
    auto fast_exp = [](float x) { return K::MATH == MATH_PLAIN ? expf(x) : __expf(x); };
    float highest = peak;
    UNROLLED(int n = 0; n < 2 * N; n++) {
      float &score = p[n / 2][2 * half + n % 2];
      int64_t key = first_key + n / 2 * 8 + lane_id() % 4 * 2 + n % 2;
      i[K::COLUMN + 1] = op_IMIN<int64_t>(key, K::keys() - 1);
      K::value(i, &score, &score);
      if (key >= K::keys()) score = minus_infinity();
      highest = fmaxf(highest, score);
    }
    highest = across_lanes<4>(highest, [](float a, float b) { return fmaxf(a, b); });
    // While every key so far is masked out, there is nothing to subtract.
    float base = highest == minus_infinity() ? 0 : highest, decay = fast_exp(peak - base);
    peak = highest;
    sum *= decay;
    UNROLLED(int n = 0; n < 2 * N; n++)
      sum += p[n / 2][2 * half + n % 2] = fast_exp(p[n / 2][2 * half + n % 2] - base);
    UNROLLED(int c = 0; c < 2 * C; c++) sums[c / 2][2 * half + c % 2] *= decay;
  }
};

template <class K> INLINE void attend(int64_t *i, int64_t first_query) {
  typedef typename K::Operand::stored stored;
  typedef rows_tile<K, 16 * WARPS, K::INNER> query_tile;
  typedef rows_tile<K, K::KEYS, K::INNER> key_tile;
  typedef rows_tile<K, K::KEYS, K::COLUMNS> value_tile;
  enum { STAGE_BYTES = key_tile::BYTES + value_tile::BYTES };
  static_assert(query_tile::BYTES + 2 * STAGE_BYTES <= K::SHARED_BYTES, "the tiles fit");
  query_tile queries = {shared_memory()};
  auto keys = [&](int64_t turn) {
    return key_tile{shared_memory() + query_tile::BYTES + turn % 2 * STAGE_BYTES};
  };
  auto values = [&](int64_t turn) { return value_tile{keys(turn).memory + key_tile::BYTES}; };
  const stored *k_rows = (const stored *)K::b_data() + K::b_start(i),
               *v_rows = (const stored *)K::v_data() + K::v_start(i);
  auto fetch = [&](int64_t turn) {
    if (turn * K::KEYS < K::keys()) {
      keys(turn).copy(k_rows, K::b_stride(), turn * K::KEYS, K::keys());
      values(turn).copy(v_rows, K::v_stride(), turn * K::KEYS, K::keys());
    }
    commit_copies();
  };
  queries.copy((const stored *)K::a_data() + K::a_start(i), K::a_stride(), first_query,
               K::queries());
  fetch(0);

  int64_t query = first_query + 16 * warp_id() + lane_id() / 4;
  float sums[K::COLUMNS / 8][4] = {};
  running_softmax softmax[2] = {{minus_infinity(), 0}, {minus_infinity(), 0}};
  for (int64_t turn = 0; turn * K::KEYS < K::keys(); turn++) {
    wait_for_copies<0>();
    __syncthreads();
    fetch(turn + 1);
    float p[1][K::KEYS / 8][4] = {};
    UNROLLED(int c = 0; c < key_tile::CHUNKS; c += 4)
      multiply_chunks<K>(
          p, [&](int row, int chunk) { return queries.at(16 * warp_id() + row, c + chunk); },
          [&](int row, int chunk) { return keys(turn).at(row, c + chunk); });
    UNROLLED(int half = 0; half < 2; half++) {
      i[K::COLUMN - 1] = op_IMIN<int64_t>(query + 8 * half, K::queries() - 1);
      softmax[half].template update<K>(i, turn * K::KEYS, half, p[0], sums);
    }
    add_weighted_values<K>(sums, p[0], values(turn));
  }

  UNROLLED(int half = 0; half < 2; half++) {
    float total = across_lanes<4>(softmax[half].sum, [](float a, float b) { return a + b; });
    float scale = K::keys() ? 1 / total : 0;
    i[K::COLUMN - 1] = query + 8 * half;
    UNROLLED(int c = 0; c < K::COLUMNS / 8; c++) {
      i[K::COLUMN] = 8 * c + lane_id() % 4 * 2;
      float results[] = {sums[c][2 * half] * scale, sums[c][2 * half + 1] * scale};
      if (query + 8 * half < K::queries()) K::store(i, results);
    }
  }
  wait_for_copies<0>();
  __syncthreads();
}

template <class K> INLINE void run_attention() {
  uint64_t blocks = (uint64_t)(K::queries() + 16 * WARPS - 1) / (16 * WARPS);
  for (uint64_t task = blockIdx.x; task < blocks * K::batches_count(); task += gridDim.x) {
    int64_t i[K::AXES];
    K::seek_batches((int64_t)(task / blocks), i);
    attend<K>(i, (int64_t)(task % blocks) * 16 * WARPS);
  }
}
