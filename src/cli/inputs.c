// The values of -i NAME=VALUE: a file, a shape to fill with random data, or a literal.
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

#define BLANKS " \t\r\n"

void allocate_data(pliant_tensor *t) {
  t->data = allocate((size_t)element_count(t), pliant_type_size(t->type));
}

static const char *array_names(const npz_member *m) {
  enum { SHOWN = 20 };
  const char *names = m->name;
  for (int k = 1; k <= SHOWN && m[k].name; k++)
    names = format_string("%s, %s", names, k < SHOWN ? m[k].name : "...");
  return names;
}

static const npz_member *find_array(const npz_member *m, const char *name) {
  while (m->name && strcmp(m->name, name) != 0) m++;
  return m->name ? m : NULL;
}

pliant_tensor read_tensor(const char *path, const char *name) {
  size_t size;
  const char *data = read_file(path, &size);
  if (npy_detect(data, size)) return npy_parse(path, data, size);
  if (npz_detect(data, size)) {
    const npz_member *arrays = npz_list(path, data, size),
                     *found = arrays[1].name ? find_array(arrays, name) : arrays;
    if (!found)
      die(EXIT_FAULT, "%s has no array named %s, but: %s", path, name, array_names(arrays));
    return npz_read(found);
  }
  pliant_tensor *parsed;
  pliant_status *status = pliant_tensor_parse(data, size, &parsed);
  if (status) {
    const char *reason = format_string("%s", pliant_status_message(status));
    pliant_status_free(status);
    die(EXIT_FAULT, "%s is neither a .npy file nor a whole ONNX tensor: %s", path, reason);
  }
  pliant_tensor t = *(pliant_tensor *)hold(parsed);
  t.name = path;
  allocate_data(&t);
  memcpy(t.data, parsed->data, (size_t)element_count(&t) * pliant_type_size(t.type));
  return t;
}

// Skips blanks and one sign between two sizes. NULL if there is neither.
static const char *after_separator(const char *text) {
  const char *at = text + strspn(text, BLANKS);
  at += !strncmp(at, "\u00D7", 2) ? 2 : *at && strchr("xX,*", *at);
  return at == text ? NULL : at + strspn(at, BLANKS);
}

bool parse_shape(const char *text, pliant_tensor *t) {
  t->rank = 0;
  if (!strcmp(text, "scalar")) return true;
  text += strspn(text, "(" BLANKS);
  for (char *end; t->rank < PLIANT_MAX_RANK && isdigit((unsigned char)*text);) {
    t->shape[t->rank++] = strtoll(text, &end, 10);
    text = after_separator(end);
    if (text && isdigit((unsigned char)*text)) continue;
    // Python writes one size as (5,).
    return !end[strspn(end, ",)" BLANKS)];
  }
  return false;
}

const char *unquoted(const char *name, int length) {
  bool quoted = length > 2 && strchr("'\"", *name) && name[length - 1] == *name;
  return format_string("%.*s", length - 2 * quoted, name + quoted);
}

// Like strsep at a comma, but sizes that follow one belong to the same shape, as in x:1,80,200.
static char *next_item(char **rest) {
  char *item = *rest;
  for (char *comma = item; comma && (comma = strchr(comma, ',')); comma++) {
    size_t length = strcspn(comma + 1, ",");
    if (length && strspn(comma + 1, "0123456789)" BLANKS) == length) continue;
    *comma = 0;
    *rest = comma + 1;
    return item;
  }
  *rest = NULL;
  return item;
}

// A name may hold colons.
pliant_shapes parse_shapes(const char *option, const char *given) {
  if (!given) return (pliant_shapes){0};
  pliant_tensor *tensors = allocate(strlen(given), sizeof *tensors);
  int count = 0;
  char *rest = format_string("%s", given);
  for (char *item; (item = next_item(&rest));) {
    item += strspn(item, BLANKS);
    char *colon = strrchr(item, ':');
    if (!*item && count) continue;
    if (!colon || colon == item || !parse_shape(colon + 1, &tensors[count]))
      die(EXIT_USAGE, "--%s has \"%s\", where it takes NAME:SHAPE, such as x:1x80x200", option,
          item);
    tensors[count++].name = unquoted(item, (int)(colon - item));
  }
  return (pliant_shapes){tensors, count};
}

// Floats from -1 to 1. Integers are 0 or 1, which suits masks and is a valid index into any table.
void fill_randomly(pliant_tensor *t, unsigned short state[3]) {
  allocate_data(t);
  bool floats = is_float(t->type);
  for (int64_t k = 0, count = element_count(t); k < count; k++)
    pliant_element_set(t->type, t->data, k, floats ? 2 * erand48(state) - 1 : erand48(state) < 0.5);
}

typedef struct {
  pliant_tensor *tensor;
  const char *whole, *at;
  int64_t count;
} literal;

static _Noreturn void refuse_literal(const literal *l, const char *problem) {
  die(EXIT_FAULT, "%s=%s: %s", l->tensor->name, l->whole, problem);
}

static void parse_number(literal *l) {
  pliant_tensor *t = l->tensor;
  char *end;
  double value = strtod(l->at, &end);
  if (!strncasecmp(l->at, "true", 4) || !strncasecmp(l->at, "false", 5)) {
    value = (*l->at | 32) == 't';
    end = (char *)l->at + (value ? 4 : 5);
  }
  if (end == l->at || !strchr(",]" BLANKS, *end)) refuse_literal(l, "a number is expected");
  pliant_element_set(t->type, t->data, l->count, value);
  bool fits = is_float(t->type) || pliant_element_get(t->type, t->data, l->count) == value;
  // A double holds only 53 of the 64 bits.
  if (!is_float(t->type) && pliant_type_size(t->type) == 8 && fabs(value) >= 0x1p53) {
    char *digits_end;
    errno = 0;
    ((int64_t *)t->data)[l->count] = t->type == PLIANT_INT64
                                         ? strtoll(l->at, &digits_end, 10)
                                         : (int64_t)strtoull(l->at, &digits_end, 10);
    fits = !errno && digits_end == end && (t->type == PLIANT_INT64 || value > 0);
  }
  if (!fits)
    refuse_literal(l, format_string("%.*s is not a value of type %s", (int)(end - l->at), l->at,
                                    pliant_type_name(t->type)));
  l->count++;
  l->at = end;
}

static void parse_nested(literal *l, int depth) {
  pliant_tensor *t = l->tensor;
  l->at += strspn(l->at, BLANKS);
  if ((*l->at == '[') != (depth < t->rank))
    refuse_literal(l, "its lists are not all nested equally deep");
  if (depth == t->rank) {
    parse_number(l);
    return;
  }
  int64_t length = 0;
  for (l->at += 1 + strspn(l->at + 1, BLANKS); *l->at != ']'; length++) {
    if (!*l->at) refuse_literal(l, "a ] is missing");
    parse_nested(l, depth + 1);
    l->at += strspn(l->at, BLANKS);
    if (*l->at == ',') l->at += 1 + strspn(l->at + 1, BLANKS);
  }
  l->at++;
  if (t->shape[depth] >= 0 && t->shape[depth] != length)
    refuse_literal(l, "its rows differ in length");
  t->shape[depth] = length;
}

static void parse_literal(const char *text, pliant_tensor *t) {
  literal l = {t, text, text};
  t->rank = 0;
  for (const char *c = text; *c && strchr("[" BLANKS, *c); c++) {
    if (*c == '[' && t->rank == PLIANT_MAX_RANK) refuse_literal(&l, "it is nested too deep");
    if (*c == '[') t->shape[t->rank++] = -1;
  }
  t->data = allocate(strlen(text), pliant_type_size(t->type));
  parse_nested(&l, 0);
  if (l.at[strspn(l.at, BLANKS)])
    refuse_literal(&l, "it is not a file, a shape such as 1x80x200, or a literal such as [1,2]");
}

// Names may hold "=", so the longest name of the model that fits is taken.
static pliant_tensor find_input(const pliant_engine_info *info, const char *argument) {
  const char *sign = strchr(argument, '=');
  if (!sign)
    die(EXIT_USAGE, "-i %s: an input is given as NAME=VALUE, or several as FILE.npz", argument);
  pliant_tensor found = {format_string("%.*s", (int)(sign - argument), argument), PLIANT_FLOAT32,
                         -1};
  for (int k = 0; k < info->input_count; k++) {
    size_t length = strlen(info->inputs[k].name);
    if (!strncmp(argument, info->inputs[k].name, length) && argument[length] == '=' &&
        length >= strlen(found.name))
      found = info->inputs[k];
  }
  return found;
}

static struct input_file {
  struct input_file *next;
  const char *path;
} *input_files;

static const char *input_file(const char *typed) {
  struct input_file *file = allocate(1, sizeof *file);
  *file = (struct input_file){input_files, native_path(typed)};
  input_files = file;
  return file->path;
}

bool is_input_file(const char *path) {
  for (const struct input_file *file = input_files; file; file = file->next)
    if (same_file(file->path, path)) return true;
  return false;
}

static pliant_tensor read_value(const pliant_engine_info *info, const char *argument,
                                unsigned short state[3]) {
  pliant_tensor t = find_input(info, argument);
  const char *name = t.name, *value = argument + strlen(name) + 1;
  if (t.rank < 0) return t; // the run names it, and lists the model's inputs
  if (!*value) die(EXIT_USAGE, "-i %s has no value", argument);
  char *end;
  strtod(value, &end);
  bool number =
      (end != value && !*end) || !strcasecmp(value, "true") || !strcasecmp(value, "false");
  if (!(number && t.rank == 0) && parse_shape(value, &t)) {
    fill_randomly(&t, state);
  } else if (number || *value == '[') {
    parse_literal(value, &t);
  } else {
    t = read_tensor(input_file(value), name);
    t.name = name;
  }
  return t;
}

// Whether the argument is a whole .npz file, whose path may hold "=" too.
static bool is_archive(const char *argument) {
  size_t length = strlen(argument);
  return length > 4 && !strcasecmp(argument + length - 4, ".npz") &&
         (!strchr(argument, '=') || file_exists(argument));
}

// Adds its arrays for the inputs that are not among the first `named`, and gives the new count.
static int read_archive(const pliant_engine_info *info, const char *path, pliant_tensor *inputs,
                        int named, int count) {
  size_t size;
  const char *data = read_file(path, &size);
  if (!npz_detect(data, size)) {
    read_tensor(path, ""); // which says what it is, unless it is one tensor
    die(EXIT_FAULT, "%s holds one tensor with no name; give it as NAME=%s", path, path);
  }
  const npz_member *arrays = npz_list(path, data, size);
  bool any = false;
  for (const pliant_tensor *input = info->inputs; input < info->inputs + info->input_count;
       input++) {
    const npz_member *array = find_array(arrays, input->name);
    any |= array != NULL;
    for (int k = 0; array && k < count; k++) {
      if (strcmp(inputs[k].name, input->name) != 0) continue;
      if (k >= named)
        die(EXIT_FAULT, "%s is in more than one archive; choose one, as in -i %s=%s", input->name,
            input->name, path);
      array = NULL;
    }
    if (!array) continue;
    inputs[count] = npz_read(array);
    inputs[count++].name = input->name;
  }
  if (!any)
    die(EXIT_FAULT,
        "no array of %s has the name of an input: %s\n  save them as in savez(file, %s=...)", path,
        array_names(arrays), info->input_count ? info->inputs->name : "x");
  return count;
}

tensor_list read_inputs(const arguments *args, const pliant_engine *engine) {
  const pliant_engine_info *info = pliant_engine_get_info(engine);
  pliant_tensor *inputs =
      allocate((size_t)args->input_count + (size_t)info->input_count, sizeof *inputs);
  unsigned short state[3] = {(unsigned short)args->run.seed, (unsigned short)(args->run.seed >> 16),
                             0x330E};
  int count = 0;
  input_files = NULL;
  for (int k = 0; k < args->input_count; k++)
    if (!is_archive(args->inputs[k])) inputs[count++] = read_value(info, args->inputs[k], state);
  for (int k = 0, named = count; k < args->input_count; k++)
    if (is_archive(args->inputs[k]))
      count = read_archive(info, input_file(args->inputs[k]), inputs, named, count);
  return (tensor_list){inputs, count};
}
