// Builds or loads the engine, and gives it inputs.
#include <stdlib.h>
#include <string.h>

#include "cli/trtexec/trtexec.h"

static const char *command_line;

// Scripts look for these lines.
static void print_state(const char *state) {
  print_text(stdout, format_string("&&&& %s TensorRT.trtexec [TensorRT v101600] [pliant %s] #%s\n",
                                   state, pliant_version(), command_line));
}

static void fail_as_trtexec(const char *message) {
  log_line('E', "%s", message);
  print_state("FAILED");
  exit(1);
}

static pliant_type read_format(const char *flag, const char *format) {
  static const struct {
    const char *name;
    pliant_type type;
  } TYPES[] = {{"fp32:chw", PLIANT_FLOAT32},  {"fp16:chw", PLIANT_FLOAT16},
               {"bf16:chw", PLIANT_BFLOAT16}, {"int32:chw", PLIANT_INT32},
               {"int64:chw", PLIANT_INT64},   {"uint8:chw", PLIANT_UINT8},
               {"bool:chw", PLIANT_BOOL}};
  for (size_t k = 0; k < sizeof TYPES / sizeof *TYPES; k++)
    if (!strcmp(format, TYPES[k].name)) return TYPES[k].type;
  die(EXIT_USAGE,
      "pliant does not support --%s=%s: it takes fp32, fp16, bf16, int32, int64, uint8 or bool, "
      "with the layout chw",
      flag, format);
}

// What an input or output becomes if TensorRT lacks its type.
static pliant_type nearest_type(pliant_type type) {
  if (type == PLIANT_INT16 || type == PLIANT_UINT16) return PLIANT_INT32;
  if (type == PLIANT_UINT32 || type == PLIANT_UINT64) return PLIANT_INT64;
  return type == PLIANT_FLOAT64 ? PLIANT_FLOAT32 : type;
}

static bool has_foreign_types(const pliant_engine_info *info) {
  bool found = false;
  for (int k = 0; k < info->input_count; k++)
    found |= nearest_type(info->inputs[k].type) != info->inputs[k].type;
  for (int k = 0; k < info->output_count; k++)
    found |= nearest_type(info->outputs[k].type) != info->outputs[k].type;
  return found;
}

// Adds the tensors whose type changes to `to`, and gives their number.
static int read_formats(const char *flag, const char *given, const pliant_tensor *tensors,
                        int count, pliant_tensor *to) {
  int listed = 1, changed = 0;
  for (const char *c = given; c && *c; c++) listed += *c == ',';
  if (listed != 1 && listed != count)
    die(EXIT_FAULT, "--%s has %d formats, but must have 1 or %d", flag, listed, count);
  char *rest = given ? format_string("%s", given) : NULL;
  for (int k = 0; k < count; k++) {
    pliant_type type = given ? read_format(flag, listed == 1 ? given : strsep(&rest, ","))
                             : nearest_type(tensors[k].type);
    if (type != tensors[k].type)
      to[changed++] = (pliant_tensor){format_string("%s", tensors[k].name), type};
  }
  return changed;
}

// The profiles and the formats go by the model's inputs and outputs, so those are read first.
static void read_interface(const trtexec_flags *flags, pliant_options *options) {
  const pliant_engine_info *info =
      pliant_engine_get_info(open_engine(flags->onnx, &(pliant_options){"reference"}));
  options->note = profiles_note(flags, info);
  pliant_tensor *types =
      allocate((size_t)info->input_count + (size_t)info->output_count, sizeof *types);
  int count =
      read_formats("inputIOFormats", flags->input_formats, info->inputs, info->input_count, types);
  options->types = types;
  options->type_count = count + read_formats("outputIOFormats", flags->output_formats,
                                             info->outputs, info->output_count, types + count);
}

static pliant_engine *build(const trtexec_flags *flags) {
  pliant_options options = {getenv("PLIANT_TRT_DEVICE")};
  if (flags->device) options.device = format_string("cuda:%s", flags->device);
  double start = now();
  if (!flags->load_engine) {
    options.precision = flags->fp16      ? "fp16"
                        : flags->bf16    ? "bf16"
                        : flags->no_tf32 ? "fp32"
                                         : "tf32";
    if (flags->profile_count || flags->input_formats || flags->output_formats)
      read_interface(flags, &options);
  }
  pliant_engine *engine =
      open_engine(flags->load_engine ? flags->load_engine : flags->onnx, &options);
  if (!flags->load_engine && has_foreign_types(pliant_engine_get_info(engine))) {
    read_interface(flags, &options);
    engine = open_engine(flags->onnx, &options);
  }
  const pliant_engine_info *info = pliant_engine_get_info(engine);
  log_line('I', "Selected Device: %s, %s", info->device, info->precision);
  if (info->fallback) log_line('W', "%s", info->fallback);
  log_line('I', "Engine %s in %g sec.", flags->load_engine ? "deserialized" : "built",
           now() - start);
  return engine;
}

// The data of each is the path of its file.
static pliant_shapes input_files(const trtexec_flags *flags) {
  char *rest = flags->load_inputs ? format_string("%s", flags->load_inputs) : NULL;
  pliant_tensor *entries = allocate(rest ? strlen(rest) : 0, sizeof *entries);
  pliant_shapes files = {entries};
  for (char *item; (item = strsep(&rest, ","));) {
    char *colon = strrchr(item, ':');
    if (!colon) die(EXIT_USAGE, "--loadInputs has \"%s\", where it takes NAME:FILE", item);
    if (colon - item > 2 && colon[-2] == ':' && starts_with_drive(colon - 1)) colon -= 2;
    entries[files.count++] = (pliant_tensor){unquoted(item, (int)(colon - item)),
                                             .data = (void *)native_path(colon + 1)};
  }
  return files;
}

static void load_data(const trtexec_flags *flags, const pliant_engine_info *info,
                      pliant_tensor *inputs) {
  pliant_shapes files = input_files(flags);
  require_inputs(files, info, "--loadInputs");
  unsigned short state[3] = {0, 0, 0x330E};
  for (pliant_tensor *t = inputs; t < inputs + info->input_count; t++) {
    const pliant_tensor *file = find_named(files, t->name);
    size_t wanted = (size_t)element_count(t) * pliant_type_size(t->type), size = wanted;
    if (file)
      t->data = read_file(file->data, &size);
    else if (!t->data)
      fill_randomly(t, state);
    if (size != wanted)
      die(EXIT_FAULT, "%s has %zu bytes, but %s is %s %s and needs %zu", (const char *)file->data,
          size, t->name, pliant_type_name(t->type), shape_text(t), wanted);
    log_line('I', "Input binding for %s with dimensions %s is created.", t->name, shape_text(t));
  }
}

static void infer(const trtexec_flags *flags, pliant_engine *engine) {
  const pliant_engine_info *info = pliant_engine_get_info(engine);
  bool guessed;
  pliant_tensor *inputs = choose_shapes(flags, info, info->note, &guessed);
  pliant_status *status = pliant_engine_output_shapes(
      engine, inputs, info->input_count, allocate((size_t)info->output_count, sizeof *inputs));
  const char *lacks = status ? "--shapes" : "--loadInputs";
  if (!guessed) check(status);
  if (!status) {
    load_data(flags, info, inputs);
    status = measure(flags, engine, inputs);
  }
  // A build does not fail because of sizes or data that were made up here.
  bool wants_results = (flags->shapes && !flags->save_engine) || flags->load_engine ||
                       flags->load_inputs || flags->dump_output || flags->dump_profile ||
                       flags->export_output || flags->export_times || flags->export_profile;
  pliant_code code = pliant_status_code(status);
  if (wants_results || (code != PLIANT_ERROR_SHAPE && code != PLIANT_ERROR_INPUT)) {
    check(status);
    return;
  }
  log_line('W', "The engine is built, but is not timed. Give %s, because %s", lacks,
           pliant_status_message(status));
  pliant_status_free(status);
}

static void spare_inputs(const trtexec_flags *flags, const char *path) {
  pliant_shapes files = input_files(flags);
  for (int k = 0; k < files.count; k++)
    if (same_file(path, files.tensors[k].data))
      die(EXIT_FAULT, "cannot write %s: --loadInputs reads that file", path);
}

static void check_export(const trtexec_flags *flags, const pliant_engine *engine,
                         const char *path) {
  if (!path) return;
  spare_inputs(flags, path);
  if (pliant_engine_came_from(engine, path) || (flags->onnx && same_file(path, flags->onnx)))
    die(EXIT_FAULT, "cannot write %s: the model was read from that file", path);
  if (flags->save_engine && same_file(path, flags->save_engine))
    die(EXIT_FAULT, "cannot write %s: the engine was saved to that file", path);
}

int command_trtexec(int argc, char **argv) {
  command_line = "";
  for (int k = 0; k < argc; k++) command_line = format_string("%s %s", command_line, argv[k]);
  report_failure = fail_as_trtexec;
  print_state("RUNNING");
  trtexec_flags flags = read_flags(argc, argv);
  if (flags.help) {
    print_flags();
    return 0;
  }
  log_line('I', "This is pliant %s, standing in for TensorRT", pliant_version());
  if (flags.save_engine) spare_inputs(&flags, flags.save_engine);
  pliant_engine *engine = build(&flags);
  if (flags.save_engine) check(pliant_engine_save(engine, flags.save_engine));
  check_export(&flags, engine, flags.export_layers);
  check_export(&flags, engine, flags.export_output);
  check_export(&flags, engine, flags.export_profile);
  check_export(&flags, engine, flags.export_times);
  if (flags.dump_layers) {
    char *report;
    check(pliant_engine_describe(engine, &report));
    log_line('I', "Layer Information:\n%s", report);
    free(report);
  }
  if (flags.export_layers) report_layers(&flags, engine);
  if (!flags.skip_inference) infer(&flags, engine);
  print_state("PASSED");
  return 0;
}
