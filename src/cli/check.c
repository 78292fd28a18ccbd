// pliant check.
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

// trtexec's syntax: name:1x3x224,other:scalar. A name may hold colons, and may sit in quotes.
static pliant_shapes parse_profile(const char *option, const char *given) {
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
    bool quoted = colon - item > 2 && strchr("'\"", *item) && colon[-1] == *item;
    tensors[count++].name = format_string("%.*s", (int)(colon - item) - 2 * quoted, item + quoted);
  }
  return (pliant_shapes){tensors, count};
}

int command_check(const arguments *args) {
  pliant_check_options options = {parse_profile("minShapes", args->profile_shapes[0]),
                                  parse_profile("optShapes", args->profile_shapes[1]),
                                  parse_profile("maxShapes", args->profile_shapes[2]), args->json,
                                  args->fix};
  pliant_check_result result;
  check(pliant_check(args->model, &options, &result));
  print_text(stdout, result.report);
  free(result.report);
  return result.ok ? 0 : EXIT_FAULT;
}
