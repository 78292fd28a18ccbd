// Changes a protobuf message with no schema: whatever parses as a message is taken for one.
#include <string.h>

#include "fuzz.h"
#include "onnx/wire.h"

typedef struct {
  arena arena;
  unsigned seed;
  bytes whole;
  text result;
  bool hit_number; // whether the change was to a number, and no more
} mutator;

typedef struct {
  arena *arena;
  bytes rest;
  LIST(wire_field) fields;
} splitter;

static size_t below(mutator *m, size_t limit) { return (size_t)rand_r(&m->seed) % limit; }

static void take_fields(void *argument) {
  splitter *s = argument;
  for (wire_field f; wire_next(&s->rest, &f);) PUSH(s->arena, s->fields, f);
}

// It has no fields if it is not a message.
static splitter split(mutator *m, bytes message) {
  splitter s = {&m->arena, message};
  status *failure = arena_try(take_fields, &s);
  if (failure) s.fields.count = 0;
  status_free(failure);
  return s;
}

static uint64_t telling_number(mutator *m) {
  if (below(m, 4)) return below(m, 2) ? below(m, 5) : below(m, 40) - 8;
  uint64_t near_a_power = ((uint64_t)1 << below(m, 64)) + below(m, 3) - 1;
  return below(m, 4) ? near_a_power : -near_a_power;
}

// The contents of any field of the whole message, such as another tensor's name.
static bytes any_payload(mutator *m) {
  bytes found = m->whole;
  for (splitter s; (s = split(m, found)).fields.count && below(m, 8);)
    found = s.fields.items[below(m, (size_t)s.fields.count)].payload;
  return found;
}

static text changed_bytes(mutator *m, bytes data) {
  text out = {.arena = &m->arena};
  if (!below(m, 3)) {
    data = any_payload(m);
    text_append(&out, data.data, data.size);
    return out;
  }
  out.data = NEW(&m->arena, char, data.size + 16);
  if (data.size) memcpy(out.data, data.data, data.size);
  if (data.size && data.size % 8 == 0 && below(m, 2)) {
    memcpy(out.data + 8 * below(m, data.size / 8), &(uint64_t){telling_number(m)}, 8);
    m->hit_number = true;
    out.size = data.size;
  } else {
    out.size = LLVMFuzzerMutate((uint8_t *)out.data, data.size, data.size + 16);
  }
  return out;
}

static text changed_message(mutator *m, bytes message) {
  splitter s = split(m, message);
  if (!s.fields.count || !below(m, 64)) return changed_bytes(m, message);
  // Large fields are the likelier, but not by as much as they are larger.
  const wire_field *f = &s.fields.items[below(m, (size_t)s.fields.count)],
                   *other = &s.fields.items[below(m, (size_t)s.fields.count)];
  if (other->whole.size > f->whole.size && other->whole.size > 16) f = other;
  const uint8_t *end = f->whole.data + f->whole.size;
  text out = {.arena = &m->arena};
  text_append(&out, message.data, (size_t)(f->whole.data - message.data));
  size_t action = below(m, 16); // 0 drops the field, and 1 and 2 add one
  if (action == 1 || action == 2) text_append(&out, f->whole.data, f->whole.size);
  if (action == 2) {
    wire_put_varint(&out, (uint32_t)below(m, 15) + 1, telling_number(m));
  } else if (action && f->type == WIRE_VARINT) {
    m->hit_number = action > 2;
    wire_put_varint(&out, f->number, telling_number(m));
  } else if (action && f->type == WIRE_BYTES) {
    text inner = changed_message(m, f->payload);
    wire_put_bytes(&out, f->number, inner.data, inner.size);
  } else if (action) {
    text_append(&out, f->whole.data, f->whole.size);
    LLVMFuzzerMutate((uint8_t *)out.data + out.size - f->payload.size, f->payload.size,
                     f->payload.size);
  }
  text_append(&out, end, (size_t)(message.data + message.size - end));
  return out;
}

static void mutate(void *argument) {
  mutator *m = argument;
  // Most other changes make a model that is refused before it is compiled.
  for (int tries = below(m, 4) ? 16 : 1; tries-- && !m->hit_number;)
    m->result = changed_message(m, m->whole);
}

size_t mutate_message(uint8_t *data, size_t size, size_t room, unsigned seed) {
  mutator m = {.seed = seed, .whole = {data, size}};
  status_free(arena_try(mutate, &m));
  if (m.result.size && m.result.size <= room) memcpy(data, m.result.data, size = m.result.size);
  arena_free(&m.arena);
  return size;
}
