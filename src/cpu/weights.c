// Packs constant weights into panels, once for all the layers and variants that use them.
#include "cpu/contract.h"

static void pack_pairs(const contraction *c, int64_t batch, int64_t first, float *panel) {
  const loop_weights *w = &c->weights;
  for (int64_t tap = 0; tap < w->taps; tap++)
    for (int64_t inner = 0; inner < w->inner; inner += 2, panel += c->kernel->width)
      for (int64_t at = 0; at < min64(c->kernel->width, w->columns - first); at++) {
        uint16_t pair[2];
        for (int k = 0; k < 2; k++)
          pair[k] = bfloat_from_float(
              saturate(loop_weight(w, batch, tap, inner + k, first + at), BFLOAT_LARGEST));
        memcpy(panel + at, pair, sizeof pair);
      }
}

static void pack_floats(const contraction *c, int64_t batch, int64_t first, float *panel) {
  const loop_weights *w = &c->weights;
  int64_t width = c->kernel->width, terms = c->kernel->terms,
          columns = min64(width, w->columns - first);
  for (int64_t tap = 0, k = 0; tap < w->taps; tap++)
    for (int64_t inner = 0; inner < w->inner; inner++, k++) {
      float *row = panel + (k & -terms) * width + (k & (terms - 1));
      for (int64_t at = 0; at < columns; at++)
        row[at * terms] = loop_weight(w, batch, tap, inner, first + at);
    }
}

bool contract_weight_memory(const cpu_kernel *k, const contraction *c, int form, int64_t count,
                            float **memory) {
  arena *a = k->sizes->slots.arena;
  text key = loop_weights_key(a, &c->weights);
  text_append(&key, (int64_t[]){form, count, c->kernel->width, c->kernel->terms},
              4 * sizeof(int64_t));
  for (const packed_weights *p = k->packed; p; p = p->earlier) {
    *memory = map_get_bytes(&p->by_key, key.data, key.size);
    if (*memory) return false;
  }
  *memory = NEW(a, float, count);
  map_put_bytes(&k->packed->by_key, key.data, key.size, *memory);
  return true;
}

const float *contract_pack_weights(const cpu_kernel *k, const contraction *c) {
  const loop_weights *w = &c->weights;
  int64_t width = c->kernel->width, panels = ceil_div(w->columns, width),
          size = w->taps * w->inner * width / (c->kernel->math ? 2 : 1);
  float *packed;
  if (!contract_weight_memory(k, c, 0, w->batches * panels * size, &packed)) return packed;
  for (int64_t at = 0; at < w->batches * panels; at++)
    (c->kernel->math ? pack_pairs : pack_floats)(c, at / panels, at % panels * width,
                                                 packed + at * size);
  return packed;
}
