// Adds the operator example.Twice, which repeats a vector, and runs a model that uses it on [1, 2,
// 3].
//   custom_operator MODEL DEVICE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "pliant.h"

// A real operator would launch its own kernel on `stream`. This one needs only the driver's copy.
static int copy_on_gpu(void *to, const void *from, size_t size, void *stream) {
  int (*copy)(void *, const void *, size_t, void *);
  *(void **)&copy = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyDtoDAsync_v2");
  return copy(to, from, size, stream);
}

static const char *twice(void *place, const pliant_operator_call *call) {
  const pliant_tensor *x = &call->inputs[0];
  size_t size = (size_t)x->shape[0] * pliant_type_size(x->type);
  *(const char **)place = x->on_gpu ? "cuda" : "cpu";
  for (size_t k = 0; size && k < 2; k++) {
    char *to = (char *)call->outputs[0].data + k * size;
    if (!x->on_gpu)
      memcpy(to, x->data, size);
    else if (copy_on_gpu(to, x->data, size, call->stream))
      return "the copy failed";
  }
  return NULL;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  const char *place = "nothing";
  pliant_engine *engine = NULL;
  pliant_context *context = NULL;
  const pliant_tensor x = {"x", PLIANT_FLOAT32, 1, {3}, (float[]){1, 2, 3}}, *y = NULL;
  pliant_status *status = pliant_register_operator(&(pliant_operator){
      "example", "Twice", "[N] -> [2 * N]", twice, (void *)&place, .takes_gpu_tensors = true});
  if (!status) status = pliant_engine_load(argv[1], &(pliant_options){argv[2]}, &engine);
  if (!status) status = pliant_context_create(engine, &context);
  if (!status) status = pliant_run(context, &x, 1, NULL, &y);
  if (status) {
    fprintf(stderr, "%s\n", pliant_status_message(status));
  } else {
    printf("on %s:", place);
    for (int64_t k = 0; k < y->shape[0]; k++)
      printf(" %g", pliant_element_get(y->type, y->data, k));
    printf("\n");
  }
  int exit_status = status != NULL;
  pliant_status_free(status);
  pliant_context_free(context);
  pliant_engine_free(engine);
  return exit_status;
}
