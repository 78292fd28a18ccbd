// The bytes behind an engine, from an ONNX model or an engine file, and saving them again.
#ifndef PLIANT_STORE_SOURCE_H
#define PLIANT_STORE_SOURCE_H

#include "base/file.h"
#include "onnx/model.h"

// Starts zeroed. Call source_close whether or not opening it fails.
typedef struct {
  arena arena;
  const onnx_model *model;
  const char *precision; // of an engine file, or NULL
  bytes mapped;
  const char *path;
  map external;            // by location
  LIST(struct stat) files; // of an ONNX model, which a save must not replace
} source;

// An ONNX file is copied into memory, since people export over theirs. An engine file is mapped.
status *source_open(source *s, const char *path);
status *source_open_bytes(source *s, bytes data);
void source_close(source *s);

// Both refuse to replace a file of the ONNX model.
status *source_write(const source *s, const char *path, const bytes *pieces, int count);
status *source_save(const source *s, const char *precision, const char *path);

// engine_file.c. docs/engine-files.md has the format. These run under arena_try.
typedef struct {
  const char *precision;
  bytes model, weights;
} engine_file;

bool engine_file_detect(bytes data);
engine_file engine_file_read(arena *a, bytes data);
piece_list engine_file_write(arena *a, const onnx_model *model, const char *precision);

#endif
