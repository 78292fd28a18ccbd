// pliant check.
#include <stdlib.h>

#include "cli/cli.h"

int command_check(const arguments *args) {
  pliant_check_options options = {parse_shapes("minShapes", args->profile_shapes[0]),
                                  parse_shapes("optShapes", args->profile_shapes[1]),
                                  parse_shapes("maxShapes", args->profile_shapes[2]), args->json,
                                  args->fix};
  pliant_check_result result;
  check(pliant_check(args->model, &options, &result));
  print_text(stdout, result.report);
  free(result.report);
  return result.ok ? 0 : EXIT_FAULT;
}
