// Protobuf's wire format. Readers fail with STATUS_MODEL on bytes that are not well formed.
#ifndef PLIANT_ONNX_WIRE_H
#define PLIANT_ONNX_WIRE_H

#include "base/text.h"

typedef enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } wire_type;

typedef struct {
  uint32_t number;
  wire_type type;
  uint64_t value; // of a varint or a fixed field
  bytes payload;  // everything after the tag and the length
  bytes whole;    // the field with its tag
} wire_field;

// Takes the next field off the front of `message`. False at its end.
bool wire_next(bytes *message, wire_field *field);
uint64_t wire_varint(bytes *from);
// The payload of a field that must be a string or a message.
bytes wire_bytes(const wire_field *field);
const char *wire_string(arena *a, const wire_field *field);
// Refuses a zero byte, which would make two names one.
const char *wire_name(arena *a, const wire_field *field);

void wire_put_varint(text *out, uint32_t number, uint64_t value);
void wire_put_bytes(text *out, uint32_t number, const void *data, size_t size);

#endif
