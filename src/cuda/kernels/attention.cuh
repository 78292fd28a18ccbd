// Flash attention. Each warp takes 16 queries through the keys, a tile at a time, and keeps a
// running maximum and sum per query, so no score is ever stored.
// A block is only four warps, so that several share a multiprocessor and fill each other's waits.
#pragma once

#include "cuda/kernels/product.cuh"

enum { QUERIES = 16 * WARPS };

// COUNT rows of WIDTH elements in shared memory, padded with zeros to whole panels.
template <class K, int COUNT, int WIDTH> struct rows_tile {
  typedef typename K::Operand::stored stored;
  enum {
    USED = WIDTH * sizeof(stored),
    PITCH = USED <= 32 ? 32 : USED <= 64 ? 64 : 128,
    PANELS = (USED + PITCH - 1) / PITCH,
    PANEL = COUNT * PITCH,
    BYTES = (PANELS * PANEL + 1023) / 1024 * 1024,
    CHUNKS = PITCH / CHUNK,
    PER_PASS = THREADS / CHUNKS,
  };
  uint32_t start;

  INLINE uint32_t at(int row, int byte) const {
    return swizzled<PITCH>(start + byte / PITCH * PANEL + row * PITCH + byte % PITCH);
  }
  INLINE strip<PITCH> strip_at(int number) const {
    return {start, number * STRIP / PITCH * PANEL + number * STRIP % PITCH};
  }

  // Where this thread starts to copy the rows from `first` on.
  static INLINE const char *source(const void *data, int64_t start, int64_t stride, int first = 0) {
    return (const char *)((const stored *)data + start + (first + threadIdx.x / CHUNKS) * stride) + threadIdx.x % CHUNKS * CHUNK;
  }

  // Moves `from` on to the next tile.
  INLINE void copy(const char *&from, int64_t stride, int count) const {
    int row = (int)threadIdx.x / CHUNKS, byte = (int)threadIdx.x % CHUNKS * CHUNK;
    if (COUNT < PER_PASS && row >= COUNT) return;
    UNROLLED(int k = 0; k < COUNT; k += PER_PASS, from += least<int>(PER_PASS, COUNT) * stride * sizeof(stored))
      UNROLLED(int panel = 0; panel < PANELS; panel++)
        copy_async(at(row, byte) + k * PITCH + panel * PANEL, from + panel * PITCH,
                   row + k < count && panel * PITCH + byte < USED);
  }
};

// Adds the weights p of 8 * N keys times their rows of V.
template <class K, int N, int C, class Tile>
INLINE void add_weighted_values(float *sums, float *p, Tile values) {
  typedef typename K::Operand E;
  // The layout of two blocks of sums is that of one operand, so the weights stay in registers.
  if constexpr (K::MATH >= MATH_MMA) {
#if LEVEL >= 80
    fragment<K> weights[N / 2], b;
    UNROLLED(int k = 0; k < 2 * N; k++) weights[k / 4].high[k % 4] = E::join(p[2 * k], p[2 * k + 1]);
    team<K>::template settle<4 * C>(sums);
    team<K>::begin();
    UNROLLED(int n = 0; n < N / 2; n++) {
#if LEVEL == 90
      if constexpr (K::MATH == MATH_WARPGROUP)
        warpgroup<8 * C>::template add<K::BFLOAT>(
            sums, weights[n].high,
            describe<Tile::PITCH>(values.start / CHUNK + n * Tile::PITCH, Tile::PANEL, 8 * Tile::PITCH));
#endif
      UNROLLED(int c = 0; K::MATH == MATH_MMA && c < C; c++) {
        if (c % 2 == 0)
          load_matrices<true>(b.high, values.at(16 * n + lane_id() % 16, (c + lane_id() / 16) * CHUNK));
        weights[n].multiply(sums + 4 * c, b, c % 2 * 2);
      }
    }
    team<K>::end();
    team<K>::template settle<4 * C>(sums);
  } else if constexpr (K::MATH == MATH_SPLIT) {
    // The order of the terms is free, so a lane's two keys stand for terms lane % 4 and 4 more.
    UNROLLED(int n = 0; n < N; n++) {
      fragment<K> weights, b = {};
      UNROLLED(int k = 0; k < 4; k++) weights.high[k] = float_bits(p[4 * n + k % 2 * 2 + k / 2]);
      weights.prepare();
      UNROLLED(int c = 0; c < C; c++) {
        UNROLLED(int k = 0; k < 2; k++)
          b.high[k] = *(const uint32_t *)pointer_to(values.at(8 * n + lane_id() % 4 * 2 + k, (8 * c + lane_id() / 4) * 4));
        b.prepare();
        weights.multiply(sums + 4 * c, b, 0);
      }
    }
#endif
  } else {
    UNROLLED(int n = 0; n < 2 * N; n++)
      ROLLED(int holder = 0; holder < 4; holder++) {
        float top = __shfl_sync(~0U, p[n / 2 * 4 + n % 2], lane_id() / 4 * 4 + holder);
        float bottom = __shfl_sync(~0U, p[n / 2 * 4 + n % 2 + 2], lane_id() / 4 * 4 + holder);
        UNROLLED(int c = 0; c < C; c++) {
          auto v = *(const loaded<E, 2> *)pointer_to(values.at(n / 2 * 8 + 2 * holder + n % 2,
                                    (8 * c + lane_id() % 4 * 2) * sizeof(typename E::stored)));
          UNROLLED(int k = 0; k < 4; k++) sums[4 * c + k] = fmaf(k < 2 ? top : bottom, v[k % 2], sums[4 * c + k]);
        }
      }
  }
}

// One of a lane's two queries. A score is K::scale() times what K::Value gives, and a weight is the
// exponential of a score less the peak.
template <class K> struct running_softmax {
  float peak = minus_infinity(), sum = 0;

  // In 16 bits a peak is kept until a weight would pass 2^8, which spares most of the rescaling.
  static constexpr bool IS_ROUGH = K::MATH >= MATH_MMA;
  static INLINE float scale() { return IS_ROUGH ? K::scale() * LOG2_E : K::scale(); }
  static INLINE float power(float x) { return IS_ROUGH ? approximate_ex2(x) : expf(x); }

  // While every key so far is masked out, there is nothing to subtract.
  INLINE float base() const { return peak == minus_infinity() ? 0 : peak; }
  INLINE float share_of(float value) const { return power((value - base()) * scale()); }

  // A peak that is far from 0 must be subtracted before scaling. Masks give such peaks.
  INLINE bool suits(float highest) const { return IS_ROUGH & ((highest - peak) * scale() <= 8) & (fabs(peak) * scale() <= 4096); }

  // Raises the peak, and rescales what has been summed so far.
  template <int C> INLINE void raise(float highest, float *sums) {
    float before = peak;
    peak = fmaxf(peak, highest);
    float decay = share_of(before);
    sum *= decay;
    UNROLLED(int c = 0; c < 2 * C; c++) sums[c / 2 * 4 + c % 2] *= decay;
  }
};

// Turns the values of a lane's two queries into weights.
template <class K, int N, int C> INLINE void weigh(running_softmax<K> (&softmax)[2], float *p, float *sums) {
  float highest[4] = {p[0], p[1], p[2], p[3]}, more[4] = {}, shift[2];
  UNROLLED(int k = 4; k < 4 * N; k++) highest[k % 4] = fmaxf(highest[k % 4], p[k]);
  UNROLLED(int half = 0; half < 2; half++) {
    highest[half] = fmaxf(highest[2 * half], highest[2 * half + 1]);
    shift[half] = -softmax[half].peak * softmax[half].scale();
  }
  if (__any_sync(~0U, !(softmax[0].suits(highest[0]) & softmax[1].suits(highest[1])))) {
    seldom();
    UNROLLED(int half = 0; half < 2; half++) {
      softmax[half].template raise<C>(across_lanes<4>(highest[half], [](float a, float b) { return fmaxf(a, b); }), sums + 2 * half);
      UNROLLED(int n = 0; n < 2 * N; n++) p[n / 2 * 4 + 2 * half + n % 2] -= softmax[half].base();
      shift[half] = 0;
    }
  }
  UNROLLED(int k = 0; k < 4 * N; k++) more[k % 4] += p[k] = softmax->power(fmaf(p[k], softmax->scale(), shift[k / 2 % 2]));
  UNROLLED(int half = 0; half < 2; half++) softmax[half].sum += more[2 * half] + more[2 * half + 1];
}

template <class K> struct attender {
  typedef typename K::Operand::stored stored;
  typedef rows_tile<K, QUERIES, K::INNER> query_tile;
  typedef rows_tile<K, K::KEYS, K::INNER> key_tile;
  typedef rows_tile<K, K::KEYS, K::COLUMNS> value_tile;
  enum {
    N = K::KEYS / 8,
    C = K::PADDED_COLUMNS / 8,
    QUERY = K::COLUMN - 1,
    KEY = K::COLUMN + 1,
    STAGE = key_tile::BYTES + value_tile::BYTES,
    PER_KEY = K::PER_KEY ? K::PER_KEY : 1,
  };
  static_assert(query_tile::BYTES + 2 * STAGE + 2 * K::PER_KEY * K::KEYS * 4 <= K::SHARED_BYTES, "the tiles fit");
  int64_t i[K::AXES];
  uint32_t base = first_place();
  int keys, query;
  const char *next_keys, *next_values;
  float sums[4 * C];
  running_softmax<K> softmax[2];
  typename K::Value::Fixed of_query[2];

  INLINE key_tile keys_of(int turn) const { return {base + query_tile::BYTES + (uint32_t)turn % 2 * STAGE}; }
  INLINE value_tile values_of(int turn) const { return {keys_of(turn).start + key_tile::BYTES}; }
  // The parts of the score that depend only on the key, such as a padding mask.
  static INLINE float *per_key(int turn, int which) {
    return (float *)(shared_memory() + query_tile::BYTES + 2 * STAGE) + (turn % 2 * K::PER_KEY + which) * K::KEYS;
  }

  static INLINE int first_row() { return team<K>::IS_ASYNC ? 0 : 16 * warp_id(); }
  INLINE void seek_query(int half) { i[QUERY] = least(query + 8 * half, (int)K::queries() - 1); }
  INLINE bool seek_own_key(int turn) {
    return K::PER_KEY && threadIdx.x < K::KEYS && (i[KEY] = turn * K::KEYS + (int)threadIdx.x) < keys;
  }

  INLINE typename K::PerKey::Loads fetch(int turn) {
    if (turn * K::KEYS < keys) {
      keys_of(turn).copy(next_keys, K::b_stride(), keys - turn * K::KEYS);
      values_of(turn).copy(next_values, K::v_stride(), keys - turn * K::KEYS);
    }
    commit_copies();
    return seek_own_key(turn) ? K::PerKey::fetch(i) : typename K::PerKey::Loads{};
  }

  INLINE void publish(int turn, const typename K::PerKey::Loads &loads) {
    float values[PER_KEY];
    if (!seek_own_key(turn)) return;
    K::PerKey::run(i, K::PerKey::fix(i), loads, nullptr, values);
    UNROLLED(int k = 0; k < K::PER_KEY; k++) per_key(turn, k)[threadIdx.x] = values[k];
  }

  INLINE void attend(int turn) {
    float p[4 * N] = {};
    team<K>::template settle<4 * N>(p);
    team<K>::begin();
#pragma unroll(K::MATH >= MATH_MMA ? 16 : K::MATH == MATH_SPLIT ? 2 : 1)
    for (int number = 0; number < (key_tile::USED + STRIP - 1) / STRIP; number++)
      multiply_strip<K, 1, N>(p, query_tile{base}.strip_at(number), first_row(), keys_of(turn).strip_at(number), 0);
    team<K>::end();
    team<K>::template settle<4 * N>(p);

    int mine = lane_id() % 4 * 2, first_key = turn * K::KEYS + mine;
    UNROLLED(int half = 0; !K::IS_BARE && half < 2; half++) {
      seek_query(half);
      UNROLLED(int n = 0; n < 2 * N; n++) {
        float &score = p[n / 2 * 4 + 2 * half + n % 2], given[1 + PER_KEY] = {score};
        UNROLLED(int k = 0; k < K::PER_KEY; k++)
          given[1 + k] = ((const pack<float, 2> *)(per_key(turn, k) + mine + n / 2 * 8))->at[n % 2];
        int key = first_key + n / 2 * 8 + n % 2;
        i[KEY] = K::Value::HAS_LOADS ? least(key, keys - 1) : key;
        K::Value::run(i, of_query[half], K::Value::fetch(i), given, &score);
      }
    }
    if ((turn + 1) * K::KEYS > keys) {
      seldom();
      UNROLLED(int k = 0; k < 4 * N; k++) if (k / 4 * 8 + k % 2 >= keys - first_key) p[k] = minus_infinity();
    }
    weigh<K, N, C>(softmax, p, sums);
    add_weighted_values<K, N, C>(sums, p, values_of(turn));
  }

  // Sums again with weights of 0, which leaves 0 unless V holds an infinity or a NaN.
  INLINE void clear_weights(int half) {
    const stored *row = (const stored *)K::v_data() + K::v_start(i) + lane_id() % 4 * 2;
    ROLLED(int key = 0; key < keys; key++, row += K::v_stride())
      UNROLLED(int c = 0; c < K::COLUMNS / 4; c++) {
        float &sum = sums[c / 2 * 4 + 2 * half + c % 2];
        sum = (key ? sum : 0) + 0 * K::Operand::widen(row[c / 2 * 8 + c % 2]);
      }
  }

  INLINE void store() {
    UNROLLED(int half = 0; half < 2; half++) {
      float total = across_lanes<4>(softmax[half].sum, [](float a, float b) { return a + b; });
      float scale = keys && (!K::CLEARS_NAN || total > 0) ? 1 / total : 0;
      i[QUERY] = query + 8 * half;
      if (i[QUERY] >= K::queries()) continue;
      if (K::CLEARS_NAN && total != total) clear_weights(half);
      UNROLLED(int c = 0; c < K::COLUMNS / 8; c++) {
        i[K::COLUMN] = 8 * c + lane_id() % 4 * 2;
        float results[] = {sums[4 * c + 2 * half] * scale, sums[4 * c + 2 * half + 1] * scale};
        evaluate<typename K::Store, float>(i, results, nullptr);
      }
    }
  }

  INLINE void run(int first_query, bool is_first) {
    keys = (int)K::keys();
    query = first_query + 16 * warp_id() + lane_id() / 4;
    const char *queries = query_tile::source(K::a_data(), K::a_start(i), K::a_stride(), first_query);
    next_keys = key_tile::source(K::b_data(), K::b_start(i), K::b_stride());
    next_values = value_tile::source(K::v_data(), K::v_start(i), K::v_stride());
    if (is_first) wait_for_leaders();
    query_tile{base}.copy(queries, K::a_stride(), (int)K::queries() - first_query);
    UNROLLED(int k = 0; k < 4 * C; k++) sums[k] = 0;
    UNROLLED(int half = 0; half < 2; half++) {
      seek_query(half);
      softmax[half] = {};
      if (keys) of_query[half] = K::Value::fix(i);
    }
    bool has_queries = first_query + first_row() < K::queries();
    ROLLED(int turn = -1; turn * K::KEYS < keys; turn++) {
      if (turn >= 0) {
        wait_for_copies<0>();
        __syncthreads();
      }
      typename K::PerKey::Loads loads = fetch(turn + 1);
      if (turn >= 0 && has_queries) attend(turn);
      publish(turn + 1, loads);
    }
    store();
    wait_for_copies<0>();
    __syncthreads();
  }
};

template <class K> INLINE void run_attention() {
  uint32_t blocks = (uint32_t)(K::queries() + QUERIES - 1) / QUERIES;
  if (is_idle(blocks * K::batches_count())) return;
  attender<K> a;
  ROLLED(uint32_t task = blockIdx.x; task < blocks * K::batches_count(); task += gridDim.x) {
    K::seek_batches(task / blocks, a.i);
    a.run((int)(task % blocks * QUERIES), task == blockIdx.x);
  }
}
