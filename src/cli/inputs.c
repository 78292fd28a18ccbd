// The values of -i NAME=VALUE: a file, a shape to fill with random data, or a literal.
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

void allocate_data(pliant_tensor *t) {
  t->data = allocate((size_t)element_count(t), pliant_type_size(t->type));
}

pliant_tensor read_tensor(const char *path) {
  size_t size;
  const char *data = read_file(path, &size);
  if (npy_detect(data, size)) return npy_parse(path, data, size);
  pliant_tensor *parsed;
  pliant_status *status = pliant_tensor_parse(data, size, &parsed);
  if (status) {
    const char *reason = format_string("%s", pliant_status_message(status));
    pliant_status_free(status);
    die(EXIT_FAULT, "%s is neither a .npy file nor a whole ONNX tensor: %s", path, reason);
  }
  pliant_tensor t = *parsed;
  t.name = path;
  allocate_data(&t);
  memcpy(t.data, parsed->data, (size_t)element_count(&t) * pliant_type_size(t.type));
  free(parsed);
  return t;
}

bool parse_shape(const char *text, pliant_tensor *t) {
  t->rank = 0;
  if (!strcmp(text, "scalar")) return true;
  text += strspn(text, "( ");
  for (char *end; *text >= '0' && *text <= '9' && t->rank < PLIANT_MAX_RANK;
       text = end + strspn(end, "xX,) "))
    t->shape[t->rank++] = strtoll(text, &end, 10);
  return t->rank && !*text;
}

const char *unquoted(const char *name, int length) {
  bool quoted = length > 2 && strchr("'\"", *name) && name[length - 1] == *name;
  return format_string("%.*s", length - 2 * quoted, name + quoted);
}

// A name may hold colons.
pliant_shapes parse_shapes(const char *option, const char *given) {
  if (!given) return (pliant_shapes){0};
  pliant_tensor *tensors = allocate(strlen(given), sizeof *tensors);
  int count = 0;
  char *rest = format_string("%s", given);
  for (char *item; (item = strsep(&rest, ","));) {
    item += strspn(item, " ");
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
  if (end == l->at) refuse_literal(l, "a number is expected");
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
  l->at += strspn(l->at, " ");
  if ((*l->at == '[') != (depth < t->rank))
    refuse_literal(l, "its lists are not all nested equally deep");
  if (depth == t->rank) {
    parse_number(l);
    return;
  }
  int64_t length = 0;
  for (l->at += 1 + strspn(l->at + 1, " "); *l->at != ']'; length++, l->at += strspn(l->at, ", ")) {
    if (!*l->at) refuse_literal(l, "a ] is missing");
    parse_nested(l, depth + 1);
  }
  l->at++;
  if (t->shape[depth] >= 0 && t->shape[depth] != length)
    refuse_literal(l, "its rows differ in length");
  t->shape[depth] = length;
}

static void parse_literal(const char *text, pliant_tensor *t) {
  literal l = {t, text, text};
  t->rank = 0;
  for (const char *c = text; *c == '[' || *c == ' '; c++) {
    if (t->rank == PLIANT_MAX_RANK) refuse_literal(&l, "it is nested too deep");
    if (*c == '[') t->shape[t->rank++] = -1;
  }
  t->data = allocate(strlen(text), pliant_type_size(t->type));
  parse_nested(&l, 0);
  if (l.at[strspn(l.at, " ")])
    refuse_literal(&l, "it is not a file, a shape such as 1x80x200, or a literal such as [1,2]");
}

// Names may hold "=", so the longest name of the model that fits is taken.
static pliant_tensor find_input(const pliant_engine_info *info, const char *argument) {
  const char *sign = strchr(argument, '=');
  if (!sign) die(EXIT_USAGE, "-i %s: an input is given as NAME=VALUE", argument);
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

pliant_tensor *read_inputs(const arguments *args, const pliant_engine *engine) {
  pliant_tensor *inputs = allocate((size_t)args->input_count, sizeof *inputs);
  unsigned short state[3] = {(unsigned short)args->run.seed, (unsigned short)(args->run.seed >> 16),
                             0x330E};
  for (int k = 0; k < args->input_count; k++) {
    pliant_tensor *t = &inputs[k];
    *t = find_input(pliant_engine_get_info(engine), args->inputs[k]);
    const char *name = t->name, *value = args->inputs[k] + strlen(name) + 1;
    if (t->rank < 0) continue; // the run names it, and lists the model's inputs
    char *end;
    strtod(value, &end);
    bool number =
             (end != value && !*end) || !strcasecmp(value, "true") || !strcasecmp(value, "false"),
         scalar = t->rank == 0;
    if (!(number && scalar) && parse_shape(value, t)) {
      fill_randomly(t, state);
    } else if (number || *value == '[') {
      parse_literal(value, t);
    } else {
      *t = read_tensor(value);
      t->name = name;
    }
  }
  return inputs;
}
