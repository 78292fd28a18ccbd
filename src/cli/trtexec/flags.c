// The flags of trtexec 8.6, 10 and 11.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/trtexec/trtexec.h"

typedef enum { ON, OFF, TEXT, PATH, NUMBER } flag_kind;

#define FIELD(name) offsetof(trtexec_flags, name)

static const struct {
  const char *name;
  flag_kind kind;
  size_t offset;
  const char *help;
} FLAGS[] = {
    {"onnx", PATH, FIELD(onnx), "the model"},
    {"loadEngine", PATH, FIELD(load_engine), "an engine file, in place of a model"},
    {"saveEngine", PATH, FIELD(save_engine), "where to write the engine"},
    {"skipInference", ON, FIELD(skip_inference), "stops after the build"},
    {"buildOnly", ON, FIELD(skip_inference), "the same"},
    {"shapes", TEXT, FIELD(shapes), "the shapes to run, as in x:1x80x200,y:scalar"},
    {"useProfile", NUMBER, FIELD(use_profile), "whose opt shapes to run otherwise (0)"},
    {"fp16", ON, FIELD(fp16), "allows fp16"},
    {"best", ON, FIELD(fp16), "the same"},
    {"bf16", ON, FIELD(bf16), "allows bf16"},
    {"noTF32", ON, FIELD(no_tf32), "forbids TF32"},
    {"stronglyTyped", ON, FIELD(strongly_typed), "keeps the model's types"},
    {"layerPrecisions", TEXT, FIELD(layer_precisions), "fp32 only without --fp16 and --bf16"},
    {"layerOutputTypes", TEXT, FIELD(layer_types), "the same"},
    {"inputIOFormats", TEXT, FIELD(input_formats), "the inputs' types, as in fp16:chw,int32:chw"},
    {"outputIOFormats", TEXT, FIELD(output_formats), "the outputs' types"},
    {"loadInputs", TEXT, FIELD(load_inputs), "files of raw bytes, as in x:x.bin,y:y.bin"},
    {"device", TEXT, FIELD(device), "the number of a GPU"},
    {"warmUp", NUMBER, FIELD(warm_up), "ms to run before timing (200)"},
    {"duration", NUMBER, FIELD(duration), "the least seconds to time (3)"},
    {"iterations", NUMBER, FIELD(iterations), "the least runs to time (10)"},
    {"avgRuns", NUMBER, FIELD(average_runs), "runs for each line of the trace (10)"},
    {"sleepTime", NUMBER, FIELD(sleep_time), "ms to wait before the first run"},
    {"idleTime", NUMBER, FIELD(idle_time), "ms to wait between runs"},
    {"percentile", TEXT, FIELD(percentiles), "those to report (90,95,99)"},
    {"noDataTransfers", ON, FIELD(no_transfers), "leaves copies out of the timed runs"},
    {"includeDataTransfers", OFF, FIELD(no_transfers), "the default"},
    {"dumpOutput", ON, FIELD(dump_output), "prints the outputs"},
    {"dumpProfile", ON, FIELD(dump_profile), "prints each kernel's time"},
    {"dumpLayerInfo", ON, FIELD(dump_layers), "prints what `pliant inspect` does"},
    {"exportOutput", PATH, FIELD(export_output), "writes the outputs as JSON"},
    {"exportTimes", PATH, FIELD(export_times), "writes each run's times as JSON"},
    {"exportProfile", PATH, FIELD(export_profile), "writes each kernel's time as JSON"},
    {"exportLayerInfo", PATH, FIELD(export_layers), "writes the nodes' names as JSON"},
    {"help", ON, FIELD(help), "prints this"},
};

enum { FLAG_COUNT = sizeof FLAGS / sizeof *FLAGS };

// These tune TensorRT, or only permit something, so every result is right without them.
static const char HINTS[] =
    " workspace memPoolSize builderOptimizationLevel avgTiming minTiming tacticSources heuristic"
    " timingCacheFile noBuilderCache noCompilationCache errorOnTimingCacheMiss maxAuxStreams"
    " maxTactics preview profilingVerbosity nvtxMode hardwareCompatibilityLevel versionCompatible"
    " vc asyncFileReader decomposableAttentions explicitPrecision enablePluginOverride"
    " excludeLeanRuntime useRuntime directIO explicitBatch allocationStrategy threads verbose"
    " useCudaGraph noCudaGraph useSpinWait noSpinWait separateProfileRun exposeDMA useManagedMemory"
    " persistentCacheRatio precisionConstraints int8 fp8 int4 allowGPUFallback tempdir"
    " tempfileControls tilingOptimizationLevel l2LimitForTiling monitorMemory pluginInstanceNorm pi"
    " runtimePlatform maxNbTactics sparsity=enable sparsity=disable infStreams=1 streams=1 ";

static const char REFUSED[] =
    " plugins staticPlugins dynamicPlugins setPluginsToSerialize ignoreParsedPluginLibs calib"
    " calibProfile minShapesCalib optShapesCalib maxShapesCalib refit dumpRefit stripWeights"
    " stripAllWeights weightless sparsity useDLACore buildDLAStandalone layerDeviceTypes safe"
    " consistency restricted allowWeightStreaming weightStreamingBudget markDebug"
    " markUnfusedTensorsAsDebugTensors saveDebugTensors saveAllDebugTensors infStreams streams"
    " dumpRawBindingsToFile dumpOptimizationProfile getPlanVersionOnly leanDLLPath"
    " uff uffInput uffNHWC deploy model output batch maxBatch ";

static const char *const SHAPE_FLAGS[] = {"minShapes", "optShapes", "maxShapes"};

static bool is_listed(const char *list, const char *word) {
  return !strchr(word, ' ') && strstr(list, format_string(" %s ", word));
}

void print_flags(void) {
  printf("usage: pliant trtexec --onnx=MODEL|--loadEngine=ENGINE [flags]\n\n"
         "example: pliant trtexec --onnx=model.onnx --saveEngine=model.plan --fp16\n\n"
         "  --minShapes=, --optShapes=, --maxShapes=, --profile=\n"
         "                          profiles, which give the shapes to time and set no limit\n");
  for (int k = 0; k < FLAG_COUNT; k++)
    printf("  --%-21s %s\n", format_string("%s%s", FLAGS[k].name, FLAGS[k].kind >= TEXT ? "=" : ""),
           FLAGS[k].help);
  printf("\naccepted, with no effect:%s\n\nrefused:%s\n", HINTS, REFUSED);
}

static const char *needed(const char *name, const char *value) {
  if (!value || !*value) die(EXIT_USAGE, "--%s needs a value, as in --%s=VALUE", name, name);
  return value;
}

static double number(const char *name, const char *value) {
  char *end;
  double result = strtod(needed(name, value), &end);
  if (*end || !(result >= 0 && result <= 1e9))
    die(EXIT_USAGE, "--%s is %s, but must be a number from 0 to 1e9", name, value);
  return result;
}

static bool set_plain(trtexec_flags *flags, const char *name, const char *value) {
  for (int k = 0; k < FLAG_COUNT; k++) {
    if (strcmp(name, FLAGS[k].name) != 0) continue;
    void *field = (char *)flags + FLAGS[k].offset;
    if (FLAGS[k].kind == TEXT)
      *(const char **)field = needed(name, value);
    else if (FLAGS[k].kind == PATH)
      *(const char **)field = native_path(needed(name, value));
    else if (FLAGS[k].kind == NUMBER)
      *(double *)field = number(name, value);
    else if (value)
      die(EXIT_USAGE, "--%s takes no value", name);
    else
      *(bool *)field = FLAGS[k].kind == ON;
    return true;
  }
  return false;
}

typedef struct {
  trtexec_flags flags;
  int profile, most; // that the next shapes belong to, and the room for them
  bool *numbered;    // per profile: whether --profile has named it
} reader;

static bool set_profile(reader *r, const char *name, const char *value) {
  bool known = !strcmp(name, "profile");
  if (known) {
    double index = number(name, value);
    if (index != floor(index) || index >= r->most)
      die(EXIT_USAGE, "--profile is %s, but profiles must be numbered from 0 with no gaps", value);
    r->profile = (int)index;
    if (r->numbered[r->profile]) die(EXIT_USAGE, "--profile=%s is given twice", value);
    r->numbered[r->profile] = true;
  }
  for (int k = MIN; k <= MAX; k++) {
    if (strcmp(name, SHAPE_FLAGS[k]) != 0) continue;
    r->flags.profiles[r->profile].shapes[k] = parse_shapes(name, needed(name, value));
    known = r->numbered[r->profile] = true;
  }
  if (known && r->profile >= r->flags.profile_count) r->flags.profile_count = r->profile + 1;
  return known;
}

// The later list would silently take the place of the earlier.
static void require_once(const char *name, const void *earlier) {
  if (earlier) die(EXIT_USAGE, "--%s is given twice; join its lists with a comma", name);
}

static void read_flag(reader *r, const char *argument) {
  if (!strcmp(argument, "-h")) argument = "--help";
  if (strncmp(argument, "--", 2) != 0)
    die(EXIT_USAGE, "%s is not a flag; they are written --flag or --flag=value", argument);
  char *value = format_string("%s", argument + 2);
  const char *name = strsep(&value, "=");
  if (!strcmp(name, "shapes")) require_once(name, r->flags.shapes);
  if (!strcmp(name, "loadInputs")) require_once(name, r->flags.load_inputs);
  if (!strcmp(name, "layerPrecisions")) require_once(name, r->flags.layer_precisions);
  if (!strcmp(name, "layerOutputTypes")) require_once(name, r->flags.layer_types);
  for (int k = MIN; k <= MAX; k++)
    if (!strcmp(name, SHAPE_FLAGS[k]))
      require_once(name, r->flags.profiles[r->profile].shapes[k].tensors);
  if (set_plain(&r->flags, name, value) || set_profile(r, name, value)) return;
  if (is_listed(HINTS, name) || is_listed(HINTS, argument + 2))
    log_line('I', "%s has no effect on pliant", argument);
  else if (is_listed(REFUSED, name))
    die(EXIT_USAGE, "pliant does not support %s", argument);
  else
    die(EXIT_USAGE, "Unknown option: %s", argument);
}

static void check_layer_types(const trtexec_flags *flags, const char *name, const char *given) {
  if (!given) return;
  if ((flags->fp16 || flags->bf16) && (strstr(given, ":fp32") || strstr(given, "+fp32")))
    die(EXIT_USAGE,
        "pliant does not support --%s of fp32 with --fp16, --bf16 or --best: it chooses for itself "
        "which "
        "layers stay in fp32",
        name);
  log_line('I', "--%s has no effect on pliant", name);
}

trtexec_flags read_flags(int argc, char **argv) {
  reader r = {{.percentiles = "90,95,99",
               .warm_up = 200,
               .duration = 3,
               .iterations = 10,
               .average_runs = 10,
               .profiles = allocate((size_t)argc, sizeof(profile_flags))},
              .most = argc,
              .numbered = allocate((size_t)argc, sizeof(bool))};
  for (int k = 1; k < argc; k++) read_flag(&r, argv[k]);
  const trtexec_flags *flags = &r.flags;
  if (flags->help) return r.flags;
  if (!flags->onnx && !flags->load_engine)
    die(EXIT_USAGE, "give --onnx=MODEL or --loadEngine=ENGINE; --help lists the flags");
  if (flags->onnx && flags->load_engine) {
    log_line('I', "--onnx has no effect beside --loadEngine");
    if (flags->save_engine) die(EXIT_USAGE, "--saveEngine can't be combined with both of those");
  }
  if (flags->strongly_typed && (flags->fp16 || flags->bf16))
    die(EXIT_USAGE, "--stronglyTyped can't be combined with --fp16, --bf16 or --best");
  for (int k = 0; k < flags->profile_count; k++)
    if (!r.numbered[k]) die(EXIT_USAGE, "--profile=%d is missing", k);
  check_layer_types(flags, "layerPrecisions", flags->layer_precisions);
  check_layer_types(flags, "layerOutputTypes", flags->layer_types);
  read_percentiles(flags);
  if (!flags->profile_count && flags->shapes && !flags->load_engine)
    r.flags.profiles[r.flags.profile_count++].shapes[OPT] = parse_shapes("shapes", flags->shapes);
  return r.flags;
}
