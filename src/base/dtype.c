#include "base/dtype.h"

#include "base/half.h"

dtype dtype_from_number(uint64_t number) {
  return number < DTYPE_UNKNOWN ? (dtype)number : DTYPE_UNKNOWN;
}

int dtype_coded_bits(dtype type) {
  static const int widths[] = {
#define X(NAME, number, name, bits) [number] = (bits),
      CODED_DTYPES(X)
#undef X
  };
  return (size_t)type < sizeof widths / sizeof *widths ? widths[type] : 0;
}

static dtype held_as(dtype type) { return dtype_coded_bits(type) ? DTYPE_U8 : type; }

size_t dtype_size(dtype type) {
  type = held_as(type);
  static const size_t sizes[] = {
#define X(NAME, number, name, T, ...) [number] = sizeof(T),
      FLOAT_DTYPES(X) INT_DTYPES(X)
#undef X
  };
  return (size_t)type < sizeof sizes / sizeof *sizes ? sizes[type] : 0;
}

const char *dtype_name(dtype type) {
  static const char *const names[] = {"undefined", [8] = "string", [14] = "complex64", "complex128",
#define X(NAME, number, name, ...) [number] = (name),
                                      FLOAT_DTYPES(X) INT_DTYPES(X) CODED_DTYPES(X)
#undef X
  };
  return (size_t)type < sizeof names / sizeof *names ? names[type] : "unknown";
}

bool dtype_is_float(dtype type) {
  return type == DTYPE_F32 || type == DTYPE_F16 || type == DTYPE_F64 || type == DTYPE_BF16;
}

dtype dtype_widened(dtype type) {
  if (!dtype_is_float(type)) return DTYPE_I64;
  return type == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
}

static bool is_signed(dtype type) {
  return type == DTYPE_I8 || type == DTYPE_I16 || type == DTYPE_I32 || dtype_size(type) == 8;
}

int64_t dtype_greatest(dtype type) {
  if (type == DTYPE_BOOL) return 1;
  return (int64_t)(UINT64_MAX >> (64 - 8 * dtype_size(type) + is_signed(type)));
}

int64_t dtype_least(dtype type) { return is_signed(type) ? -dtype_greatest(type) - 1 : 0; }

#define LOAD(NAME, T, field, widen)                                       \
  case DTYPE_##NAME: {                                                    \
    T x;                                                                  \
    memcpy(&x, (const char *)data + index * (int64_t)sizeof x, sizeof x); \
    return (scalar){.field = widen(x)};                                   \
  }
#define LOAD_FLOAT(NAME, number, name, T, widen, narrow) LOAD(NAME, T, f, widen)
#define LOAD_INT(NAME, number, name, T, widen, narrow) LOAD(NAME, T, i, widen)

scalar dtype_load(dtype type, const void *data, int64_t index) {
  switch (held_as(type)) {
    FLOAT_DTYPES(LOAD_FLOAT)
    INT_DTYPES(LOAD_INT)
  default: return (scalar){0};
  }
}

#define STORE(NAME, T, field, narrow)                               \
  case DTYPE_##NAME: {                                              \
    T x = narrow(value.field);                                      \
    memcpy((char *)data + index * (int64_t)sizeof x, &x, sizeof x); \
    return;                                                         \
  }
#define STORE_FLOAT(NAME, number, name, T, widen, narrow) STORE(NAME, T, f, narrow)
#define STORE_INT(NAME, number, name, T, widen, narrow) STORE(NAME, T, i, narrow)

void dtype_store(dtype type, void *data, int64_t index, scalar value) {
  switch (held_as(type)) {
    FLOAT_DTYPES(STORE_FLOAT)
    INT_DTYPES(STORE_INT)
  default: return;
  }
}
