// pliant inspect, and its page.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/cli.h"

// The files of page/, starting with page.html. The build generates these.
extern const int page_file_count;
extern const char *const page_file_names[], *const page_file_texts[];

typedef struct {
  const char *model, *note;
  char *graph;
  const pliant_kernel_profile *kernels;
  int kernel_count;
} page;

// Only the library knows which files hold a model's weights, so nothing but a page is replaced.
static void check_replaceable(const char *path) {
  static const char START[] = "<!doctype html";
  struct stat info;
  if (stat(path, &info) || !S_ISREG(info.st_mode) || !info.st_size) return;
  char start[sizeof START] = "";
  FILE *file = fopen(path, "rb");
  bool is_page = file && fgets(start, sizeof start, file) && !strcasecmp(start, START);
  if (file) fclose(file);
  if (!is_page)
    die(EXIT_FAULT, "cannot write %s: it exists, and is not an HTML page; choose another name",
        path);
}

// A first axis that varies is taken for a batch, and gets 1. Any other gets `size`.
static pliant_tensor *guess_inputs(const pliant_engine_info *info, int64_t size) {
  pliant_tensor *inputs = allocate((size_t)info->input_count, sizeof *inputs);
  for (int k = 0; k < info->input_count; k++) {
    inputs[k] = info->inputs[k];
    for (int d = 0; d < inputs[k].rank; d++)
      if (inputs[k].shape[d] < 0) inputs[k].shape[d] = d ? size : 1;
  }
  return inputs;
}

// Inputs that the model runs on, or NULL. The note says which.
static const pliant_tensor *find_inputs(const arguments *args, pliant_engine *engine, page *p) {
  enum { LEAST_SIZE = 16, MOST_SIZE = 64, MOST_ELEMENTS = 1 << 24, MOST_SECONDS = 10 };
  const pliant_engine_info *info = pliant_engine_get_info(engine);
  pliant_tensor *shapes = allocate((size_t)info->output_count, sizeof *shapes), *inputs = NULL;
  pliant_status *failure = NULL;
  for (int size = LEAST_SIZE; size <= MOST_SIZE && (!inputs || failure); size *= 2) {
    pliant_status_free(failure);
    inputs = guess_inputs(info, size);
    failure = pliant_engine_output_shapes(engine, inputs, info->input_count, shapes);
  }
  unsigned short state[3] = {(unsigned short)args->run.seed};
  for (int k = 0; !failure && k < info->input_count; k++) {
    double elements = 1;
    for (int d = 0; d < inputs[k].rank; d++) elements *= (double)inputs[k].shape[d];
    if (elements > MOST_ELEMENTS) {
      p->note = "There are no times, because the inputs are large. Give them with -i.";
      return NULL;
    }
    fill_randomly(&inputs[k], state);
  }
  pliant_context *context = NULL;
  const pliant_tensor *outputs;
  if (!failure) failure = pliant_context_create(engine, &context);
  pliant_run_options options = args->run;
  options.timeout = MOST_SECONDS; // on random data, a Loop may never end
  if (!failure) failure = pliant_run(context, inputs, info->input_count, &options, &outputs);
  pliant_context_free(context);
  p->note = failure ? format_string("There are no times, because small random inputs did not run. "
                                    "Give inputs with -i.\n%s",
                                    pliant_status_message(failure))
                    : "Sizes and times are for small random inputs. Give your own with -i.";
  if (failure) inputs = NULL;
  pliant_status_free(failure);
  return inputs;
}

static void measure(arguments args, pliant_engine *engine, page *p) {
  args.run.seeded = true; // every run then does the same work
  tensor_list inputs = args.input_count
                           ? read_inputs(&args, engine)
                           : (tensor_list){find_inputs(&args, engine, p),
                                           pliant_engine_get_info(engine)->input_count};
  pliant_context *context = create_context(engine);
  if (inputs.tensors) p->kernels = best_kernel_times(context, inputs, args.run, &p->kernel_count);
  check(pliant_context_describe_graph(context, &p->graph));
}

// With these two escaped, text can neither open an element nor close the one that it is in.
static void put_escaped(FILE *to, const char *text, const char *less, const char *ampersand) {
  for (; *text; text++)
    if (*text == '<' || *text == '&')
      fputs(*text == '<' ? less : ampersand, to);
    else
      fputc(*text, to);
}

static void put_slot(FILE *to, const page *p, const char *name) {
  for (int k = 0; k < page_file_count; k++)
    if (!strcmp(name, page_file_names[k])) fputs(page_file_texts[k], to);
  if (!strcmp(name, "model")) put_escaped(to, p->model, "&lt;", "&amp;");
  if (!strcmp(name, "note")) put_escaped(to, p->note, "&lt;", "&amp;");
  if (!strcmp(name, "graph")) put_escaped(to, p->graph, "\\u003c", "&");
  for (int k = 0; !strcmp(name, "profile") && k < p->kernel_count; k++)
    fprintf(to, "%s\n{\"seconds\": %.4g, \"flops\": %.0f, \"bytes\": %.0f}", k ? "," : "",
            p->kernels[k].seconds, p->kernels[k].flops, p->kernels[k].bytes);
}

// Fills in each {{NAME}} of page.html.
static void write_page(const char *path, const page *p) {
  FILE *file = fopen(path, "w");
  if (!file) die(EXIT_FAULT, "cannot write %s: %s", path, strerror(errno));
  const char *rest = page_file_texts[0];
  for (const char *slot; (slot = strstr(rest, "{{")); rest = strstr(slot, "}}") + 2) {
    fwrite(rest, 1, (size_t)(slot - rest), file);
    put_slot(file, p, format_string("%.*s", (int)strcspn(slot + 2, "}"), slot + 2));
  }
  fputs(rest, file);
  if (ferror(file) | fclose(file)) die(EXIT_FAULT, "cannot write %s: %s", path, strerror(errno));
}

int command_inspect(const arguments *args) {
  if (args->input_count && !args->html) die(EXIT_USAGE, "pliant inspect takes -i only with --html");
  if (args->html) check_replaceable(args->html);
  pliant_engine *engine = load_engine(args);
  if (!args->html) {
    char *report;
    check(pliant_engine_describe(engine, &report));
    print_text(stdout, report);
    free(report);
    return 0;
  }
  page p = {basename(args->model), ""};
  measure(*args, engine, &p);
  write_page(args->html, &p);
  free(p.graph);
  if (*p.note) print_text(stderr, format_string("%s\n", p.note));
  printf("wrote %s\n", args->html);
  return 0;
}
