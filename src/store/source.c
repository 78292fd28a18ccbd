#include "store/source.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const char *folder_of(arena *a, const char *path) {
  return dirname(arena_printf(a, "%s", path));
}

static const char *resolved(arena *a, const char *path) {
  char real[PATH_MAX];
  if (!realpath(path, real)) fail(STATUS_IO, "cannot open %s: %s", path, strerror(errno));
  return arena_printf(a, "%s", real);
}

static bytes map_file(source *s, const char *path, bool may_be_engine) {
  PUSH(&s->arena, s->files, (mapped_file){0});
  mapped_file *file = &s->files.items[s->files.count - 1];
  fail_on(file_map(path, &file->contents, &file->info));
  char real[PATH_MAX]; // a file that is given by its descriptor may have no other name
  file->path = arena_printf(&s->arena, "%s", realpath(path, real) ? real : path);
  file->may_change = !may_be_engine || !engine_file_detect(file->contents);
  return file->contents;
}

static bool is_inside(const char *path, const char *folder) {
  size_t length = strlen(folder);
  return !strncmp(path, folder, length) && (path[length] == '/' || length == 1);
}

// A model may read only its own folder. If it is itself a link, as in Hugging Face's cache, the
// folder that the link leads to counts too.
static const char *locate(source *s, const char *location) {
  arena *a = &s->arena;
  char *relative = arena_printf(a, "/%s/", location);
  for (char *c = relative; (c = strchr(c, '\\'));) *c = '/';
  bool plain =
      relative[1] != '/' && strstr(relative, ":/") != relative + 2 && !strstr(relative, "/../");
  relative[strlen(relative) - 1] = 0;
  const char *folder = folder_of(a, s->path),
             *path = plain ? resolved(a, arena_printf(a, "%s%s", folder, relative)) : "";
  if (!is_inside(path, resolved(a, folder)) && !is_inside(path, folder_of(a, resolved(a, s->path))))
    fail(STATUS_MODEL, "its external data, %s, lies outside the model's folder", location);
  return path;
}

static bytes open_external(void *context, const char *location) {
  source *s = context;
  bytes *contents = map_get_string(&s->external, location);
  if (contents) return *contents;
  contents = NEW(&s->arena, bytes, 1);
  *contents = map_file(s, locate(s, location), false);
  const char *other = onnx_failed_download(*contents);
  if (other) fail(STATUS_MODEL, "its external data, %s, is %s", location, other);
  map_put_string(&s->external, location, contents);
  return *contents;
}

static bytes open_weights(void *context, const char *location) {
  (void)location;
  return ((const engine_file *)context)->weights;
}

static void parse(source *s, bytes data) {
  s->external.arena = &s->arena;
  if (!engine_file_detect(data)) {
    s->model = onnx_parse_model(&s->arena, data,
                                (onnx_files){s->path ? open_external : NULL, s, &s->files});
    return;
  }
  engine_file file = engine_file_read(&s->arena, data);
  s->options = file.options;
  s->model = onnx_parse_model(&s->arena, file.model, (onnx_files){open_weights, &file, &s->files});
  s->model = onnx_apply_edits(&s->arena, s->model, s->options.edits);
  if (!s->model->graph.outputs.count) fail(STATUS_MODEL, "this engine file has no outputs");
}

void source_edit(source *s, onnx_edits edits) {
  EACH(edit, edits) {
    edit->name = arena_printf(&s->arena, "%s", edit->name);
    PUSH(&s->arena, s->options.edits, *edit);
  }
  s->model = onnx_apply_edits(&s->arena, s->model, edits);
}

typedef struct {
  source *source;
  bytes data;
} open_job;

static void map_model(void *argument) {
  open_job *job = argument;
  job->data = map_file(job->source, job->source->path, true);
}

static void parse_file(void *argument) {
  const open_job *job = argument;
  parse(job->source, job->data);
}

static void parse_bytes(void *argument) {
  open_job *job = argument;
  parse(job->source, (bytes){arena_copy(&job->source->arena, job->data.data, job->data.size, 1),
                             job->data.size});
}

static status *parse_and_explain(void (*parser)(void *), open_job *job) {
  status *failure = arena_try(parser, job);
  if (!failure || failure->code != STATUS_MODEL || onnx_other_format(job->data) ||
      !onnx_has_windows_line_ends(job->data))
    return failure;
  return status_within(failure, "it has line ends of Windows, so it is text or was copied as text");
}

status *source_open(source *s, const char *path) {
  open_job job = {s};
  s->path = path;
  TRY(arena_try(map_model, &job));
  status *failure = parse_and_explain(parse_file, &job);
  s->path = NULL;
  return status_within(failure, "%s", path);
}

status *source_open_bytes(source *s, bytes data) {
  return parse_and_explain(parse_bytes, &(open_job){s, data});
}

void source_close(source *s) {
  EACH(file, s->files) file_unmap(file->contents);
  arena_free(&s->arena);
}

const mapped_file *source_find_file(const source *s, const char *path) {
  struct stat target;
  if (stat(path, &target)) return NULL;
  EACH(file, s->files)
    if (file->info.st_dev == target.st_dev && file->info.st_ino == target.st_ino) return file;
  return NULL;
}

static status *refuse_to_write(const char *path, const char *reason) {
  return status_new(STATUS_IO, "cannot write %s: %s; choose another name", path, reason);
}

#define WAS_READ "the model was read from that file"

status *source_write(const source *s, const char *path, bytes contents) {
  if (source_find_file(s, path)) return refuse_to_write(path, WAS_READ);
  return file_replace(path, &contents, 1, 0666);
}

// A model that came as bytes, or through an engine file, is known only by its name.
static bool holds_onnx(const char *path) {
  const char *suffix = strrchr(path, '.');
  if (!suffix || strcasecmp(suffix, ".onnx") != 0) return false;
  bytes contents;
  status_free(file_map(path, &contents, NULL));
  bool result = contents.size && !engine_file_detect(contents);
  file_unmap(contents);
  return result;
}

typedef struct {
  const source *source;
  const char *precision, *path;
  arena arena;
} save_job;

static void save(void *argument) {
  save_job *job = argument;
  engine_options options = job->source->options;
  options.precision = job->precision;
  piece_list pieces = engine_file_write(&job->arena, job->source->model, &options);
  fail_on(file_replace(job->path, pieces.items, pieces.count, 0666));
}

status *source_save(const source *s, const char *precision, const char *path) {
  const mapped_file *file = source_find_file(s, path);
  if (file && file->may_change) return refuse_to_write(path, WAS_READ);
  if (holds_onnx(path)) return refuse_to_write(path, "an engine file would replace an ONNX model");
  TRY(files_check(&s->files));
  save_job job = {s, precision, path};
  status *failure = arena_try(save, &job);
  arena_free(&job.arena);
  return failure;
}
