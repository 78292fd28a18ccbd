#include "triton/json.h"

#include <stdlib.h>
#include <string.h>

static const char *skip_space(const char *c) { return c + strspn(c, " \t\r\n"); }

static const char *end_of(json value) {
  if (!strchr("\"[{", *value)) return value + strcspn(value, ",]} \t\r\n");
  const char *c = value;
  int depth = 0;
  do {
    if (*c == '"')
      for (c++; *c != '"'; c++) c += *c == '\\';
    depth += (*c == '[' || *c == '{') - (*c == ']' || *c == '}');
    c++;
  } while (depth);
  return c;
}

// An object reads as its keys and values in turn.
json json_first(json array) {
  json first = array ? skip_space(array + 1) : NULL;
  return first && *first != ']' && *first != '}' ? first : NULL;
}

json json_next(json element) {
  const char *c = element ? skip_space(end_of(element)) : "";
  return *c == ',' || *c == ':' ? skip_space(c + 1) : NULL;
}

json json_member(json object, const char *key) {
  json at = json_first(object);
  while (at && !json_is(at, key)) at = json_next(json_next(at));
  return json_next(at);
}

int64_t json_integer(json value) { return value ? strtoll(value + (*value == '"'), NULL, 10) : 0; }

// The next byte of a string, or 0 at its end. Triton writes \u only for control characters.
static char take(const char **at) {
  static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
  if (**at == '"') return 0;
  char c = *(*at)++;
  if (c != '\\') return c;
  c = *(*at)++;
  if (strchr(letters, c)) return controls[strchr(letters, c) - letters];
  if (c != 'u') return c;
  char digits[5] = {0};
  memcpy(digits, *at, 4);
  *at += 4;
  return (char)strtol(digits, NULL, 16);
}

bool json_is(json string, const char *text) {
  if (!string) return false;
  for (const char *at = string + 1; take(&at) == *text; text++)
    if (!*text) return true;
  return false;
}

bool json_string(json string, char *text, size_t size) {
  const char *at = string ? string + 1 : "\"";
  for (size_t k = 0; k < size; k++) {
    text[k] = take(&at);
    if (!text[k]) return true;
  }
  text[size - 1] = 0;
  return false;
}

void json_write(FILE *out, json value) {
  if (value) fwrite(value, 1, (size_t)(end_of(value) - value), out);
}

void json_write_string(FILE *out, const char *text) {
  fputc('"', out);
  for (const unsigned char *c = (const unsigned char *)text; *c; c++)
    fprintf(out, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
  fputc('"', out);
}
