// The engine file: a header, a table of sections, and the sections, each with a checksum.
#include <string.h>

#include "base/hash.h"
#include "store/source.h"

enum { FORMAT = 1, ALIGNMENT = 64 };
enum { OPTIONS, MODEL, WEIGHTS, SECTIONS };
enum { OPTION_PRECISION = 1, OPTION_NOTE, OPTION_EDIT };
enum { EDIT_NAME = 1, EDIT_TYPE };

static const char MAGIC[8] = "\x89PLIANT\n";
static const char NAMES[SECTIONS][8] = {"options", "model", "weights"};

typedef struct {
  char magic[8];
  uint32_t format, sections;
  uint64_t size, checksum; // of the file, and of the table
} header;

typedef struct {
  char name[8];
  uint64_t offset, size, checksum;
} section;

bool engine_file_detect(bytes data) {
  return data.size &&
         !memcmp(data.data, MAGIC, data.size < sizeof MAGIC ? data.size : sizeof MAGIC);
}

static _Noreturn void damaged(const char *part) {
  fail(STATUS_MODEL, "this engine file is damaged: its %s is wrong; build it again", part);
}

static header read_header(bytes data) {
  header h;
  if (data.size < sizeof h)
    fail(STATUS_MODEL, "this engine file is cut short: it has only %zu bytes", data.size);
  memcpy(&h, data.data, sizeof h);
  if (h.format > FORMAT)
    fail(STATUS_UNSUPPORTED,
         "this engine file has format %u, from a later pliant; this one reads up to %d", h.format,
         FORMAT);
  if (data.size < h.size)
    fail(STATUS_MODEL, "this engine file is cut short: it has %zu of %llu bytes", data.size,
         (unsigned long long)h.size);
  if (!h.format || data.size != h.size || h.sections > (data.size - sizeof h) / sizeof(section))
    damaged("header");
  if (hash_bytes(data.data + sizeof h, h.sections * sizeof(section)) != h.checksum)
    damaged("table of sections");
  return h;
}

// Sections of other names are passed over, so that a later release can add caches.
static bytes read_section(bytes data, const header *h, int which) {
  for (uint32_t k = 0; k < h->sections; k++) {
    section s;
    memcpy(&s, data.data + sizeof *h + k * sizeof s, sizeof s);
    if (memcmp(s.name, NAMES[which], sizeof s.name) != 0) continue;
    if (s.offset > data.size || s.size > data.size - s.offset) break;
    if (hash_bytes(data.data + s.offset, s.size) != s.checksum) damaged("checksum");
    return (bytes){data.data + s.offset, s.size};
  }
  damaged("table of sections");
}

static onnx_edit read_edit(arena *a, bytes message) {
  onnx_edit edit = {""};
  for (wire_field f; wire_next(&message, &f);) {
    if (f.number == EDIT_NAME) edit.name = wire_string(a, &f);
    if (f.number == EDIT_TYPE) edit.type = dtype_from_number(f.value);
  }
  if (edit.type && !dtype_size(edit.type)) damaged("list of types");
  return edit;
}

static text write_options(arena *a, const engine_options *options) {
  text out = {.arena = a};
  wire_put_bytes(&out, OPTION_PRECISION, options->precision, strlen(options->precision));
  if (options->note) wire_put_bytes(&out, OPTION_NOTE, options->note, strlen(options->note));
  EACH(edit, options->edits) {
    text message = {.arena = a};
    wire_put_bytes(&message, EDIT_NAME, edit->name, strlen(edit->name));
    wire_put_varint(&message, EDIT_TYPE, edit->type);
    wire_put_bytes(&out, OPTION_EDIT, message.data, message.size);
  }
  return out;
}

engine_file engine_file_read(arena *a, bytes data) {
  header h = read_header(data);
  engine_file file = {{"fp32"}, read_section(data, &h, MODEL), read_section(data, &h, WEIGHTS)};
  bytes options = read_section(data, &h, OPTIONS);
  for (wire_field f; wire_next(&options, &f);) {
    if (f.number == OPTION_PRECISION) file.options.precision = wire_string(a, &f);
    if (f.number == OPTION_NOTE) file.options.note = wire_string(a, &f);
    if (f.number == OPTION_EDIT) PUSH(a, file.options.edits, read_edit(a, wire_bytes(&f)));
  }
  return file;
}

piece_list engine_file_write(arena *a, const onnx_model *model, const engine_options *chosen) {
  static const uint8_t padding[ALIGNMENT];
  piece_list contents[SECTIONS] = {{0}}, file = {0};
  text options = write_options(a, chosen),
       graph = onnx_extract_weights(a, model, &contents[WEIGHTS]);
  PUSH(a, contents[OPTIONS], (bytes){(const uint8_t *)options.data, options.size});
  PUSH(a, contents[MODEL], (bytes){(const uint8_t *)graph.data, graph.size});

  header *h = NEW(a, header, 1);
  section *table = NEW(a, section, SECTIONS);
  *h = (header){
      .format = FORMAT, .sections = SECTIONS, .size = sizeof *h + SECTIONS * sizeof *table};
  memcpy(h->magic, MAGIC, sizeof MAGIC);
  PUSH(a, file, (bytes){(const uint8_t *)h, sizeof *h});
  PUSH(a, file, (bytes){(const uint8_t *)table, SECTIONS * sizeof *table});
  for (int k = 0; k < SECTIONS; k++) {
    PUSH(a, file, (bytes){padding, -h->size % ALIGNMENT});
    table[k] = (section){.offset = h->size + -h->size % ALIGNMENT,
                         .checksum = hash_pieces(contents[k].items, contents[k].count)};
    memcpy(table[k].name, NAMES[k], sizeof table->name);
    EACH(piece, contents[k]) {
      PUSH(a, file, *piece);
      table[k].size += piece->size;
    }
    h->size = table[k].offset + table[k].size;
  }
  h->checksum = hash_bytes(table, SECTIONS * sizeof *table);
  return file;
}
