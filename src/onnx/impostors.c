// Names the files that people most often have in place of a model or a tensor.
#include <string.h>

#include "onnx/model.h"

typedef struct {
  const char *start, *description;
} format;

#define WEB_PAGE "an HTML or XML page; download the raw file"
#define PLAN "a TensorRT plan; give pliant the ONNX file that it was built from"

// No weights start with one of these by chance.
static const format DOWNLOADS[] = {
    {"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"},
    {"<!doctype", WEB_PAGE},
    {"<html", WEB_PAGE},
    {"<?xml", WEB_PAGE},
};

// No protobuf message of ONNX starts with one of these.
static const format OTHERS[] = {
    {"<", WEB_PAGE},
    {"{", "a JSON file"},
    {"PK\3\4", "a zip archive or a PyTorch checkpoint"},
    {"\x1F\x8B", "a gzip archive; unpack it"},
    {"\x93NUMPY", "a NumPy array"},
    {"\x89PLIANT\r", "an engine file with line ends of Windows; copy it as binary"},
    {"ftrt", PLAN},
    {"ptrt", PLAN},
};

static const char *find(const format *formats, int count, bytes data) {
  for (const format *f = formats; f < formats + count; f++)
    if (data.size >= strlen(f->start) &&
        !strncasecmp((const char *)data.data, f->start, strlen(f->start)))
      return f->description;
  return NULL;
}

const char *onnx_failed_download(bytes data) {
  enum { LOOKED_AT = 256 };
  // Text may start with blank lines and a byte order mark.
  for (int k = 0;
       k < LOOKED_AT && data.size && *data.data && strchr(" \t\r\n\xEF\xBB\xBF", *data.data); k++)
    data = (bytes){data.data + 1, data.size - 1};
  return find(DOWNLOADS, COUNT_OF(DOWNLOADS), data);
}

const char *onnx_other_format(bytes data) {
  const char *found = onnx_failed_download(data);
  return found ? found : find(OTHERS, COUNT_OF(OTHERS), data);
}

bool onnx_has_windows_line_ends(bytes data) {
  enum { ENOUGH = 1000 };
  int count = 0;
  for (size_t at = 1; at < data.size && count < ENOUGH; at++) {
    if (data.data[at] != '\n') continue;
    if (data.data[at - 1] != '\r') return false;
    count++;
  }
  return count > 2;
}
