// pliant run --compare. A tensor that is an output is stored and is not fused away, so each round
// exposes only the next few nodes, and the rest of the model runs as it always does.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cli/cli.h"

enum { PROBES = 256 };

typedef struct {
  const arguments *args;
  tensor_list inputs;
  const pliant_engine_info *info;
  pliant_node *nodes;
} search;

// NULL if they agree.
static const char *departure(const arguments *args, const pliant_tensor *got,
                             const pliant_tensor *wanted) {
  if (strcmp(shape_text(got), shape_text(wanted)) != 0)
    return format_string("its shape is %s, not %s", shape_text(got), shape_text(wanted));
  double largest = 0, worst = 0;
  int64_t at = 0;
  for (int64_t k = 0, count = element_count(got); k < count; k++) {
    double x = pliant_element_get(got->type, got->data, k),
           y = pliant_element_get(wanted->type, wanted->data, k);
    if (isfinite(y)) largest = fmax(largest, fabs(y));
    if (x == y || (isnan(x) && isnan(y))) continue;
    double error = isfinite(x - y) ? fabs(x - y) : INFINITY;
    if (error > worst) at = k;
    worst = fmax(worst, error);
  }
  if (worst <= (is_float(got->type) ? args->atol + args->rtol * largest : 0)) return NULL;
  return format_string("element %" PRId64 " is %.7g, not %.7g; the largest value is %.7g", at,
                       pliant_element_get(got->type, got->data, at),
                       pliant_element_get(wanted->type, wanted->data, at), largest);
}

typedef struct {
  pliant_engine *engine;
  pliant_context *context;
  const pliant_tensor *outputs;
} trial;

static pliant_status *run_trial(const search *s, bool on_cpu, const char *const *names, trial *t) {
  pliant_options options = s->args->engine;
  options.outputs = names;
  if (on_cpu) options.device = "cpu";
  if (on_cpu) options.precision = "fp32";
  pliant_status *status = pliant_engine_load(s->args->model, &options, &t->engine);
  if (!status) status = pliant_context_create(t->engine, &t->context);
  return status ? status
                : pliant_run(t->context, s->inputs.tensors, s->inputs.count, &s->args->run,
                             &t->outputs);
}

static void end_trial(const trial *t) {
  pliant_context_free(t->context);
  pliant_engine_free(t->engine);
}

// NULL if all of the node's tensors agree.
static const char *node_departure(const search *s, const pliant_node *node, const trial *got,
                                  const trial *wanted) {
  for (int k = 0; k < pliant_engine_get_info(got->engine)->output_count; k++)
    for (int i = 0; i < node->output_count; i++) {
      if (strcmp(got->outputs[k].name, node->outputs[i]) != 0) continue;
      const char *problem = departure(s->args, &got->outputs[k], &wanted->outputs[k]);
      if (problem) return format_string("%s: %s", node->outputs[i], problem);
    }
  return NULL;
}

static bool gives_tensors(const pliant_node *node) {
  bool makes_bundle = !strncmp(node->op, "Sequence", 8) && strcmp(node->op, "SequenceAt") != 0 &&
                      strcmp(node->op, "SequenceLength") != 0;
  return !makes_bundle && strcmp(node->op, "SplitToSequence") != 0 &&
         strcmp(node->op, "Optional") != 0 && strcmp(node->op, "Join") != 0 &&
         strcmp(node->op, "Identity") != 0; // which is never the first to depart
}

// These may give a sequence or an optional, and only the compiler can tell.
static bool is_tensor(const search *s, const pliant_node *node, int output) {
  if (strcmp(node->op, "If") != 0 && strcmp(node->op, "Loop") != 0 &&
      strcmp(node->op, "OptionalGetElement") != 0)
    return true;
  pliant_options options = {"reference", .outputs = (const char *[]){node->outputs[output], NULL}};
  pliant_engine *engine;
  pliant_status *status = pliant_engine_load(s->args->model, &options, &engine);
  pliant_engine_free(engine);
  bool loaded = !status;
  pliant_status_free(status);
  return loaded;
}

// Exposes the nodes from `first` to `last`. Gives the first that departs, or -1.
static int probe(const search *s, int first, int last, const char **problem) {
  size_t count = (size_t)s->info->output_count;
  for (int k = first; k <= last; k++) count += (size_t)s->nodes[k].output_count;
  const char **names = (const char **)allocate(count, sizeof *names), **next = names;
  // What may lose precision depends on what is made from it, so the model's outputs stay.
  for (int k = 0; k < s->info->output_count; k++) *next++ = s->info->outputs[k].name;
  for (int k = first; k <= last; k++)
    for (int i = 0; gives_tensors(&s->nodes[k]) && i < s->nodes[k].output_count; i++)
      if (*s->nodes[k].outputs[i] && is_tensor(s, &s->nodes[k], i))
        *next++ = s->nodes[k].outputs[i];
  trial got = {0}, wanted = {0};
  pliant_status *status = run_trial(s, false, names, &got);
  if (!status) status = run_trial(s, true, names, &wanted);
  int found = -1;
  for (int k = first; !status && found < 0 && k <= last; k++) {
    *problem = node_departure(s, &s->nodes[k], &got, &wanted);
    if (*problem) found = k;
  }
  end_trial(&got);
  end_trial(&wanted);
  check(status);
  return found;
}

static bool outputs_agree(const search *s, const pliant_tensor *outputs, int count) {
  trial wanted = {0};
  pliant_status *status = run_trial(s, true, NULL, &wanted);
  bool agree = true;
  for (int k = 0; !status && k < count; k++) {
    const char *problem = departure(s->args, &outputs[k], &wanted.outputs[k]);
    if (problem) print_text(stdout, format_string("%s departs: %s\n", outputs[k].name, problem));
    agree &= !problem;
  }
  end_trial(&wanted);
  check(status);
  return agree;
}

int compare_with_cpu(const arguments *args, const pliant_engine *engine, tensor_list inputs,
                     const pliant_tensor *outputs) {
  int count = 0;
  for (pliant_node node; pliant_engine_get_node(engine, count, &node);) count++;
  search s = {args, inputs, pliant_engine_get_info(engine),
              allocate((size_t)count, sizeof *s.nodes)};
  for (int k = 0; k < count; k++) pliant_engine_get_node(engine, k, &s.nodes[k]);
  if (outputs_agree(&s, outputs, s.info->output_count)) {
    printf("all outputs agree with fp32 on the CPU\n");
    return 0;
  }
  for (int first = 0; first < count; first += PROBES) {
    const char *problem = NULL;
    int found = probe(&s, first, (first + PROBES < count ? first + PROBES : count) - 1, &problem);
    if (found >= 0)
      die(EXIT_FAULT, "the first node to depart from fp32 on the CPU is %s (%s)\n  %s",
          s.nodes[found].name, s.nodes[found].op, problem);
  }
  die(EXIT_FAULT, "no node departs once its result is stored, so the cause is a fusion of nodes");
}
