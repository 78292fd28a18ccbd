// Profiles, and the shapes to run. A note has the lines "profiles COUNT" and "chosen", and then
// "PROFILE INPUT MIN OPT MAX" for each input that has shapes, where both of the first are numbers.
// If those are values, the line starts with "values".
#include <stdlib.h>
#include <string.h>

#include "cli/trtexec/trtexec.h"

static bool matches(const char *pattern, const char *name) {
  const char *star = strchr(pattern, '*');
  if (!star) return !strcmp(pattern, name);
  size_t head = (size_t)(star - pattern), tail = strlen(star + 1), length = strlen(name);
  return length >= head + tail && !strncmp(pattern, name, head) &&
         !strcmp(star + 1, name + length - tail);
}

const pliant_tensor *find_named(pliant_shapes given, const char *name) {
  const pliant_tensor *found = NULL;
  for (int k = 0; k < given.count; k++) {
    if (!strcmp(given.tensors[k].name, name)) return &given.tensors[k];
    if (!found && matches(given.tensors[k].name, name)) found = &given.tensors[k];
  }
  return found;
}

void require_inputs(pliant_shapes given, const pliant_engine_info *info, const char *flag) {
  for (int k = 0; k < given.count; k++) {
    const char *names = "";
    bool found = false;
    for (int i = 0; i < info->input_count; i++) {
      found |= matches(given.tensors[k].name, info->inputs[i].name);
      names = format_string("%s%s%s", names, i ? ", " : "", info->inputs[i].name);
    }
    if (!found)
      die(EXIT_FAULT, "%s names %s, but the model's inputs are: %s", flag, given.tensors[k].name,
          names);
  }
}

// NULL if the shape fits the input's declaration.
static const char *misfit(const pliant_tensor *given, const pliant_tensor *input) {
  bool fits = given->rank == input->rank;
  for (int d = 0; fits && d < input->rank; d++)
    fits = input->shape[d] < 0 || input->shape[d] == given->shape[d];
  return fits ? NULL
              : format_string(
                    "%s is given the shape %s, but the model declares %s; see `pliant check`",
                    input->name, shape_text(given), shape_text(input));
}

// For an input that holds sizes, trtexec's numbers are its values and not its shape.
static bool gives_values(const pliant_tensor *given, const pliant_tensor *input) {
  return given && (input->type == PLIANT_INT64 || input->type == PLIANT_INT32) &&
         input->rank <= 1 && given->rank == (input->rank ? input->shape[0] : 1);
}

// The line of one input after its first two numbers, or NULL.
static const char *range_text(const profile_flags *p, const pliant_tensor *input, bool *values) {
  const pliant_tensor *given[3];
  for (int k = MIN; k <= MAX; k++) given[k] = find_named(p->shapes[k], input->name);
  if (!given[OPT]) given[OPT] = given[MAX] ? given[MAX] : given[MIN];
  if (!given[OPT]) return NULL;
  *values = gives_values(given[OPT], input);
  for (int k = MIN; k <= MAX; k++) {
    if (!given[k]) given[k] = given[OPT];
    if (*values && gives_values(given[k], input)) continue;
    const char *problem = misfit(given[k], input);
    if (given[k]->rank != input->rank) die(EXIT_FAULT, "%s", problem);
    // An exporter may have frozen an axis. The engine then still serves that one size.
    if (problem) log_line('W', "%s", problem);
  }
  const char *text = format_string("%s %s %s", shape_text(given[MIN]), shape_text(given[OPT]),
                                   shape_text(given[MAX]));
  for (int d = 0; d < given[OPT]->rank; d++)
    if (given[MIN]->shape[d] > given[OPT]->shape[d] || given[OPT]->shape[d] > given[MAX]->shape[d])
      die(EXIT_FAULT, "%s has the min, opt and max shapes %s, which are not in order", input->name,
          text);
  return text;
}

const char *profiles_note(const trtexec_flags *flags, const pliant_engine_info *info) {
  const char *note = format_string("profiles %d\nchosen\n", flags->profile_count);
  for (int p = 0; p < flags->profile_count; p++) {
    for (int k = MIN; k <= MAX; k++) require_inputs(flags->profiles[p].shapes[k], info, "a shape");
    for (int i = 0; i < info->input_count; i++) {
      bool values;
      const char *range = range_text(&flags->profiles[p], &info->inputs[i], &values);
      if (range) note = format_string("%s%s%d %d %s\n", note, values ? "values " : "", p, i, range);
    }
  }
  return note;
}

static bool noted_shape(const char *note, const char *kind, int profile, int input,
                        pliant_tensor *t) {
  const char *start = format_string("\n%s%d %d ", kind, profile, input),
             *line = strstr(note, start);
  const char *opt = line ? strchr(line + strlen(start), ' ') : NULL;
  return opt && parse_shape(format_string("%.*s", (int)strcspn(opt + 1, " \n"), opt + 1), t);
}

pliant_tensor *choose_shapes(const trtexec_flags *flags, const pliant_engine_info *info,
                             const char *note, bool *guessed) {
  if (strncmp(note, "profiles ", 9) != 0) note = "profiles 0";
  long count = strtol(note + 9, NULL, 10);
  int profile = (int)flags->use_profile;
  if (profile && profile >= count)
    die(EXIT_FAULT, "--useProfile is %d, but the engine has %ld profiles", profile, count);
  pliant_shapes given = parse_shapes("shapes", flags->shapes);
  require_inputs(given, info, "--shapes");
  pliant_tensor *inputs = allocate((size_t)info->input_count, sizeof *inputs);
  *guessed = false;
  for (int k = 0; k < info->input_count; k++) {
    pliant_tensor *t = &inputs[k], noted = info->inputs[k];
    const pliant_tensor *shape = find_named(given, noted.name);
    *t = info->inputs[k];
    if (!shape && noted_shape(note, "values ", profile, k, &noted)) shape = &noted;
    if (gives_values(shape, t)) {
      log_line('I', "%s is given the values %s", t->name, shape_text(shape));
      allocate_data(t);
      for (int d = 0; d < shape->rank; d++)
        pliant_element_set(t->type, t->data, d, (double)shape->shape[d]);
      continue;
    }
    if (shape && misfit(shape, t)) die(EXIT_FAULT, "%s", misfit(shape, t));
    if (!shape && noted_shape(note, "", profile, k, &noted) && noted.rank == t->rank)
      shape = &noted;
    bool open = false;
    for (int d = 0; d < t->rank; d++) {
      open |= !shape && t->shape[d] < 0;
      if (t->shape[d] < 0) t->shape[d] = shape ? shape->shape[d] : 1;
    }
    if (open)
      log_line('W', "%s has no shape, so it is timed at %s. The engine takes any size.", t->name,
               shape_text(t));
    *guessed |= open;
  }
  return inputs;
}
