// Reads the JSON that Triton makes of a configuration, in place. It must be valid.
// A value is a pointer to its first character. NULL is a missing value, and all of these accept it.
#ifndef PLIANT_TRITON_JSON_H
#define PLIANT_TRITON_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef const char *json;

json json_member(json object, const char *key);
// The elements of an array.
json json_first(json array);
json json_next(json element);

// Triton quotes some numbers. A missing one is 0.
int64_t json_integer(json value);
bool json_is(json string, const char *text);
// Decodes a string into `text`. False if it does not fit. A missing one is empty.
bool json_string(json string, char *text, size_t size);

void json_write(FILE *out, json value);
void json_write_string(FILE *out, const char *text);

#endif
