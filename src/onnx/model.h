// An ONNX file as plain structures. They point into the file's bytes: weights are not copied.
#ifndef PLIANT_ONNX_MODEL_H
#define PLIANT_ONNX_MODEL_H

#include "base/dtype.h"
#include "base/file.h"
#include "base/map.h"
#include "onnx/wire.h"

// Field numbers of onnx.proto that both the reader and the writer need.
enum {
  MODEL_GRAPH = 7,
  MODEL_FUNCTION = 25,
  FUNCTION_NODE = 7,
  FUNCTION_DEFAULT = 11,
  GRAPH_NODE = 1,
  GRAPH_INITIALIZER = 5,
  GRAPH_INPUT = 11,
  GRAPH_OUTPUT = 12,
  GRAPH_VALUE_INFO = 13,
  NODE_ATTRIBUTE = 5,
  ATTRIBUTE_TENSOR = 5,
  ATTRIBUTE_GRAPH = 6,
  TENSOR_DIMS = 1,
  TENSOR_TYPE = 2,
  TENSOR_NAME = 8,
  TENSOR_RAW_DATA = 9,
  TENSOR_EXTERNAL_DATA = 13,
  TENSOR_DATA_LOCATION = 14,
};

// Of a whole model, also once its functions are inlined.
enum { MAX_NODES = 1 << 18 };

typedef LIST(const char *) string_list;

typedef struct {
  const char *name;
  dtype type; // may be one that pliant lacks; `data` is then empty
  int_list dims;
  bytes data; // little-endian and row-major, with types of 2 or 4 bits packed; not always aligned
} onnx_tensor;

typedef struct {
  int64_t size;     // -1 if dynamic
  const char *name; // "" if it has none
} onnx_dim;

typedef struct {
  const char *name;
  const char *kind;              // "map" or the like if pliant lacks it, else NULL
  bool is_sequence, is_optional; // the rest then describes the tensors inside
  dtype type;
  dtype coded; // the type whose bits it holds, if `type` is uint8 in place of that
  bool has_shape;
  LIST(onnx_dim) dims;
  const uint8_t *source; // its message in the file
} onnx_value;

// A single number is a list of one.
typedef struct {
  const char *name, *string;
  const char *reference; // in a function, the attribute of the call that it stands for
  int_list ints;
  LIST(float) floats;
  string_list strings;
  const onnx_tensor *tensor;
  const struct onnx_graph *graph;
  onnx_value *declared; // a type
} onnx_attribute;

typedef struct {
  const char *name, *op, *domain, *overload;
  int64_t opset; // of the function that it came from, or 0
  string_list inputs, outputs;
  LIST(onnx_attribute) attributes;
  int64_t ordinal; // unique in the model
} onnx_node;

// NULL if it has none of that name.
const onnx_attribute *onnx_find_attribute(const onnx_node *node, const char *name);

typedef struct onnx_graph {
  LIST(onnx_node) nodes;
  LIST(const onnx_tensor *) initializers;
  LIST(onnx_value) inputs, outputs; // inputs that have an initializer are left out of a main graph
  LIST(onnx_value) value_infos;
} onnx_graph;

typedef struct {
  onnx_node signature; // its attributes are the defaults
  onnx_graph body;
} onnx_function;

typedef struct {
  const char *producer, *graph_name, *domain, *description;
  int64_t version;
  string_list keys, values;
} onnx_metadata;

// Calls of functions are replaced by their nodes, and inputs and outputs are all tensors.
typedef struct {
  bytes source;
  int64_t opset;
  onnx_graph graph;
  LIST(onnx_function) functions;
  onnx_metadata metadata;
  int node_count;
  const mapped_files *files; // that its bytes lie in
  map tensors;               // by the address of their message in `source`
} onnx_model;

// Gives the whole of an external data file, which must outlive the model.
typedef struct {
  bytes (*open)(void *context, const char *location);
  void *context;
  const mapped_files *mapped;
} onnx_files;

// These run under arena_try. `source` must outlive the result.
const onnx_model *onnx_parse_model(arena *a, bytes source, onnx_files files);
// A tensor as a model stores it, and its data with a whole byte or more for each element.
const onnx_tensor *onnx_parse_weights(arena *a, bytes message, onnx_files files);
bytes onnx_unpacked(arena *a, const onnx_tensor *t);
// A tensor as an engine takes it, where a coded type is uint8.
const onnx_tensor *onnx_parse_tensor(arena *a, bytes message, onnx_files files);

// What a file is instead, such as "a Git LFS pointer; ...", or NULL. The first is for any bytes,
// and the second for what should be protobuf.
const char *onnx_failed_download(bytes data);
const char *onnx_other_format(bytes data);
// Whether it looks as if a copy had put a carriage return before each line feed.
bool onnx_has_windows_line_ends(bytes data);

// Steps of onnx_parse_model.
void onnx_order_nodes(onnx_graph *graph);
onnx_metadata onnx_parse_metadata(arena *a, bytes source);
void onnx_inline_functions(arena *a, onnx_model *model);
void onnx_flatten_interface(arena *a, onnx_model *model);
// Of an input or an output, which holds a coded type as uint8.
void onnx_set_type(onnx_value *value, dtype type);

// Gives the inputs and outputs of this name another type. With no type, makes the tensor an output.
// With no name either, leaves the model with no outputs.
typedef struct {
  const char *name;
  dtype type;
} onnx_edit;

typedef LIST(onnx_edit) onnx_edits;

// The model with these changes to its interface, made in order. Its `source` stays as it is.
const onnx_model *onnx_apply_edits(arena *a, const onnx_model *model, onnx_edits edits);

// The model again, with each large tensor moved to one external file. `weights` receives that
// file as pieces, in which each tensor starts at a multiple of 64 bytes.
typedef LIST(bytes) piece_list;
text onnx_extract_weights(arena *a, const onnx_model *model, piece_list *weights);

// The model again as one file, with other declarations of tensors. `replacements` has an onnx_value
// by the `source` of each that changes.
text onnx_redeclare(arena *a, const onnx_model *model, const map *replacements);
// Appends a declared shape, such as [batch, 80, ?].
void onnx_format_shape(text *out, const onnx_value *value);

// The last node, of an operator that starts with `op`, that a tensor or a node is computed from.
const onnx_node *onnx_node_behind(arena *a, const onnx_model *model, const char *name,
                                  const char *op);
// Sets a flag for each input of the model that a tensor, or the node of that name, is computed
// from.
bool *onnx_inputs_behind(arena *a, const onnx_model *model, const char *name);

#endif
