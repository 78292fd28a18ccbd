// Packs constant weights into panels, once for all the layers and variants that use them.
#include "cpu/contract.h"

// In bfloat16 a term is a pair, and there may be more terms than weights.
static float term_at(const contraction *c, int64_t batch, int64_t tap, int64_t term,
                     int64_t column) {
  const loop_weights *w = &c->weights;
  if (!c->kernel->math) return loop_weight(w, batch, tap, term, column);
  uint32_t pair = 0;
  for (int k = 0; k < 2 && 2 * term + k < w->inner; k++)
    pair |= (uint32_t)bfloat_from_float(
                saturate(loop_weight(w, batch, tap, 2 * term + k, column), BFLOAT_LARGEST))
            << 16 * k;
  return float_from_bits(pair);
}

static void pack_panel(const contraction *c, int64_t batch, int64_t first, int64_t length,
                       float *panel) {
  const loop_weights *w = &c->weights;
  int64_t width = c->kernel->width, terms = c->kernel->terms,
          columns = min64(width, w->columns - first);
  for (int64_t tap = 0, k = 0; tap < w->taps; tap++)
    for (int64_t term = 0; term < length; term++, k++) {
      float *row = panel + (k & -terms) * width + (k & (terms - 1));
      for (int64_t at = 0; at < columns; at++)
        row[at * terms] = term_at(c, batch, tap, term, first + at);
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
  const ir_axes *reduced = &k->source->reduced;
  int64_t width = c->kernel->width, panels = ceil_div(w->columns, width),
          length = reduced->at[reduced->count - 1]->value.i / (c->kernel->math ? 2 : 1),
          size = w->taps * length * width;
  float *packed;
  if (!contract_weight_memory(k, c, -(int)c->kernel->math, w->batches * panels * size, &packed))
    return packed;
  for (int64_t at = 0; at < w->batches * panels; at++)
    pack_panel(c, at / panels, at % panels * width, length, packed + at * size);
  return packed;
}
