// Reads the command line.
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

typedef struct {
  const char *name;
  int (*run)(const arguments *args);
  const char *options; // the letters of those that it takes, beyond the common ones
  const char *summary, *help;
} command;

#define INPUT_HELP                                                                         \
  "  -i, --input NAME=VALUE  a .npy, .npz or .pb file, a shape such as 1x80x200 (random\n" \
  "                          data), or a literal such as [1,2]\n"                          \
  "  -i, --input FILE.npz    all the inputs that it has arrays for\n"                      \
  "      --seed N            seeds random operators and random data\n"

static const command COMMANDS[] = {
    {"run", command_run, "ioesracT", "run a model once",
     "pliant run MODEL|ENGINE -i NAME=VALUE ... [-o DIR] [--expect DIR] [--compare] [--seed N]\n\n"
     "example: pliant run model.onnx -i mel=1x80x200 -i 'speed=[1.0]' -o out\n\n" INPUT_HELP
     "  -o, --output DIR        writes each output to DIR/NAME.npy\n"
     "      --expect DIR        compares with DIR/NAME.npy or DIR/output_K.pb\n"
     "      --rtol X, --atol X  the tolerances for that (1e-3 and 1e-5)\n"
     "      --timeout SECONDS   stops a run that takes longer\n"
     "      --compare           finds the first node that departs from fp32 on the CPU by more\n"
     "                          than atol + rtol times its tensor's largest value\n"},
    {"build", command_build, "o", "save an engine file",
     "pliant build MODEL -o ENGINE\n\n"
     "example: pliant build model.onnx -o model.pliant --precision fp16\n\n"
     "  -o, --output ENGINE     the file to write\n"},
    {"check", command_check, "012jf", "explain a model's shapes, and find what is wrong with them",
     "pliant check MODEL [--minShapes S] [--optShapes S] [--maxShapes S] [--json] [--fix "
     "OUT.onnx]\n\n"
     "example: pliant check model.onnx --minShapes=mel:1x80x1 --maxShapes=mel:1x80x3000\n\n"
     "      --minShapes S       shapes to try, as trtexec takes them: name:1x80x200,other:1\n"
     "      --optShapes S, --maxShapes S\n"
     "      --json              prints the report as JSON\n"
     "      --fix OUT.onnx      writes the model with true names and declared shapes\n"},
    {"inspect", command_inspect, "His",
     "print the inputs, the outputs' shapes as formulas, and the kernels",
     "pliant inspect MODEL|ENGINE [--html PAGE [-i NAME=VALUE ...]]\n\n"
     "example: pliant inspect model.onnx\n"
     "example: pliant inspect model.onnx --html model.html -i mel=1x80x200 -i 'speed=[1.0]'\n\n"
     "      --html PAGE         runs the model, and writes its fused graph, sizes, memory and\n"
     "                          times as one page. With no -i, it tries small random "
     "inputs\n" INPUT_HELP},
    {"bench", command_bench, "isSP", "time a model",
     "pliant bench MODEL|ENGINE -i NAME=VALUE ...\n\n"
     "example: pliant bench model.onnx -i mel=1x80x200 -i 'speed=[1.0]' --profile\n\n" INPUT_HELP
     "      --seconds X         how long to keep running (2)\n"
     "      --profile           times each kernel\n"},
};

enum { COMMAND_COUNT = sizeof COMMANDS / sizeof *COMMANDS };

static const struct option OPTIONS[] = {
    {"input", 1, NULL, 'i'},     {"output", 1, NULL, 'o'},
    {"expect", 1, NULL, 'e'},    {"seed", 1, NULL, 's'},
    {"rtol", 1, NULL, 'r'},      {"atol", 1, NULL, 'a'},
    {"seconds", 1, NULL, 'S'},   {"profile", 0, NULL, 'P'},
    {"device", 1, NULL, 'd'},    {"precision", 1, NULL, 'p'},
    {"threads", 1, NULL, 't'},   {"memory-limit", 1, NULL, 'm'},
    {"timeout", 1, NULL, 'T'},   {"help", 0, NULL, 'h'},
    {"minShapes", 1, NULL, '0'}, {"optShapes", 1, NULL, '1'},
    {"maxShapes", 1, NULL, '2'}, {"json", 0, NULL, 'j'},
    {"fix", 1, NULL, 'f'},       {"compare", 0, NULL, 'c'},
    {"html", 1, NULL, 'H'},      {NULL},
};

static void print_overview(FILE *to) {
  fprintf(to, "pliant compiles an ONNX model once and runs it at any shape.\n\nusage: pliant "
              "COMMAND MODEL [options]\n\n");
  for (int k = 0; k < COMMAND_COUNT; k++)
    fprintf(to, "  %-8s %s\n", COMMANDS[k].name, COMMANDS[k].summary);
  fprintf(to, "  trtexec  take a command line of TensorRT's trtexec\n");
  fprintf(to, "\n`pliant COMMAND --help` lists a command's options. `pliant --version` prints the "
              "version.\n");
}

static _Noreturn void print_help(const command *c) {
  printf("usage: %s", c->help);
  if (c->run != command_check)
    printf("      --device D          auto (the default), cpu, cuda, cuda:N or reference\n"
           "      --precision P       fp32 (the default, or an engine's own), tf32, fp16 or bf16\n"
           "      --threads N         for the CPU; the default is all that the process may use\n"
           "      --memory-limit SIZE for a run's tensors, such as 512M or 2G\n");
  puts("\nexit status: 0 done; 1 the model, the inputs or the comparison is at fault; 2 usage");
  exit(0);
}

static uint64_t whole_number(const char *option, uint64_t least, uint64_t most) {
  char *end;
  errno = 0;
  uint64_t value = strtoull(optarg, &end, 10);
  if (errno || *end || *optarg < '0' || *optarg > '9' || value < least || value > most)
    die(EXIT_USAGE, "--%s is %s, but must be a whole number from %llu to %llu", option, optarg,
        (unsigned long long)least, (unsigned long long)most);
  return value;
}

static double real_number(const char *option) {
  char *end;
  double value = strtod(optarg, &end);
  if (end == optarg || *end || !(value >= 0))
    die(EXIT_USAGE, "--%s is %s, but must be a number of 0 or more", option, optarg);
  return value;
}

// K, M, G and T are powers of 1,024, with or without a B or an iB.
static uint64_t byte_count(const char *option) {
  static const char units[] = "KMGT";
  char *end;
  double value = strtod(optarg, &end);
  end += strspn(end, " ");
  const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
  if (unit) value *= (double)(1ULL << 10 * (unit - units + 1));
  if (unit) end += strcasecmp(end + 1, "iB") ? 1 : 2;
  if ((*end && strcasecmp(end, "B") != 0) || !(value >= 1 && value < 0x1p63))
    die(EXIT_USAGE, "--%s is %s, but must be a size such as 512M or 2G", option, optarg);
  return (uint64_t)value;
}

static void set_option(const command *c, arguments *args, const struct option *option) {
  if (!strchr(c->options, option->val) && !strchr("dptmh", option->val))
    die(EXIT_USAGE, "pliant %s does not take --%s", c->name, option->name);
  switch (option->val) {
  case 'i': args->inputs[args->input_count++] = optarg; break;
  case 'o': args->output = native_path(optarg); break;
  case 'e': args->expect = native_path(optarg); break;
  case 's':
    args->run.seeded = true;
    args->run.seed = whole_number(option->name, 0, UINT64_MAX);
    break;
  case 'r': args->rtol = real_number(option->name); break;
  case 'a': args->atol = real_number(option->name); break;
  case 'S': args->seconds = real_number(option->name); break;
  case 'P': args->profile = true; break;
  case '0':
  case '1':
  case '2': args->profile_shapes[option->val - '0'] = optarg; break;
  case 'c': args->compare = true; break;
  case 'H': args->html = native_path(optarg); break;
  case 'j': args->json = true; break;
  case 'f': args->fix = native_path(optarg); break;
  case 'd': args->engine.device = optarg; break;
  case 'p': args->engine.precision = optarg; break;
  case 't': args->engine.threads = (int)whole_number(option->name, 1, 1024); break;
  case 'm': args->engine.memory_limit = byte_count(option->name); break;
  case 'T': args->run.timeout = real_number(option->name); break;
  default: print_help(c);
  }
}

static int run_command(const command *c, int argc, char **argv) {
  arguments args = {
      .inputs = allocate((size_t)argc, sizeof(char *)), .rtol = 1e-3, .atol = 1e-5, .seconds = 2};
  for (int letter; (letter = getopt_long(argc, argv, ":i:o:h", OPTIONS, NULL)) != -1;) {
    const struct option *option = OPTIONS;
    while (option->name && option->val != letter) option++;
    if (!option->name)
      die(EXIT_USAGE, "%s %s; see `pliant %s --help`", argv[optind - 1],
          letter == ':' ? "needs a value" : "is not an option", c->name);
    if (option->has_arg && !*optarg) die(EXIT_USAGE, "--%s needs a value", option->name);
    set_option(c, &args, option);
  }
  if (optind == argc)
    die(EXIT_USAGE, "pliant %s needs a model; see `pliant %s --help`", c->name, c->name);
  if (optind + 1 < argc)
    die(EXIT_USAGE, "%s is one argument too many; each input needs its own -i", argv[optind + 1]);
  args.model = native_path(argv[optind]);
  args.run.seeded |= args.compare; // all its runs must draw the same numbers
  int exit_status = c->run(&args);
  if (fflush(stdout)) die(EXIT_FAULT, "cannot write the output: %s", strerror(errno));
  return exit_status;
}

static bool asks_for_help(const char *word) {
  return !strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help");
}

static int dispatch(int argc, char **argv) {
  const char *first = argc > 1 ? argv[1] : "";
  if (argc && !strcmp(basename(argv[0]), "trtexec")) return command_trtexec(argc, argv);
  if (!strcmp(first, "trtexec")) return command_trtexec(argc - 1, argv + 1);
  for (int k = 0; k < COMMAND_COUNT; k++)
    if (!strcmp(first, COMMANDS[k].name)) return run_command(&COMMANDS[k], argc - 1, argv + 1);
  if (!strcmp(first, "--version")) {
    printf("pliant %s\n", pliant_version());
    return 0;
  }
  bool wants_help = asks_for_help(first);
  if (wants_help && argc == 3 && !asks_for_help(argv[2]))
    return dispatch(3, (char *[]){argv[0], argv[2], "--help", NULL});
  if (argc > 1 && !wants_help) die(EXIT_USAGE, "%s is not a command; see `pliant --help`", first);
  print_overview(wants_help ? stdout : stderr);
  return wants_help ? 0 : EXIT_USAGE;
}

int main(int argc, char **argv) { return dispatch(drop_line_ends(argc, argv), argv); }
