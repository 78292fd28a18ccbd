// The bytes behind an engine, from an ONNX model or an engine file, and saving them again.
#ifndef PLIANT_STORE_SOURCE_H
#define PLIANT_STORE_SOURCE_H

#include "base/file.h"
#include "onnx/model.h"

// What an engine file keeps beside the model.
typedef struct {
  const char *precision, *note; // each may be NULL
  onnx_edits edits;             // in the order in which they are made
} engine_options;

// Starts zeroed. Call source_close whether or not opening it fails.
typedef struct {
  arena arena;
  const onnx_model *model;
  engine_options options;
  const char *path;
  map external; // by location
  mapped_files files;
} source;

// Files are mapped. Bytes are copied.
status *source_open(source *s, const char *path);
status *source_open_bytes(source *s, bytes data);
void source_close(source *s);
// Changes the model, and notes that for a save. Runs under arena_try.
void source_edit(source *s, onnx_edits edits);

// The file that `path` leads to, if it is one of those that were read.
const mapped_file *source_find_file(const source *s, const char *path);
// Refuses to replace a file that the model was read from.
status *source_write(const source *s, const char *path, bytes contents);
// The same, but it may replace its own engine file, and no other ONNX model either.
status *source_save(const source *s, const char *precision, const char *path);

// engine_file.c. docs/engine-files.md has the format. These run under arena_try.
typedef struct {
  engine_options options;
  bytes model, weights;
} engine_file;

bool engine_file_detect(bytes data);
engine_file engine_file_read(arena *a, bytes data);
piece_list engine_file_write(arena *a, const onnx_model *model, const engine_options *options);

#endif
