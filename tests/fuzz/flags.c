// Fuzzes a command line, with its shapes and literals, and trtexec's. A zero byte ends each word.
#include <string.h>

#include "fuzz.h"

enum { MOST_WORDS = 64 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *words[MOST_WORDS] = {0}, *argv[MOST_WORDS + 2] = {"pliant"};
  int count = 0;
  // Each word has its own memory, so that a read past its end is seen.
  for (size_t at = 0; at < size && count < MOST_WORDS; at += strlen(words[count++]) + 1) {
    argv[count + 1] = words[count] = strndup((const char *)data + at, size - at);
    if (!words[count]) abort();
  }
  static const uint8_t twelve_floats[48];
  run_caged(count + 1, argv, (bytes){twelve_floats, sizeof twelve_floats});
  while (count) free(words[--count]);
  return 0;
}
