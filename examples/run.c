// Runs a model that has one float32 input of rank 1, named x.
#include <pliant.h>
#include <stdio.h>

int main(int argc, char **argv) {
  float data[] = {1, 2, 3};
  pliant_tensor x = {.name = "x", .type = PLIANT_FLOAT32, .rank = 1, .shape = {3}, .data = data};
  pliant_engine *engine = NULL;
  pliant_context *context = NULL;
  const pliant_tensor *y = NULL;

  pliant_status *status = pliant_engine_load(argc > 1 ? argv[1] : "model.onnx", NULL, &engine);
  if (!status) status = pliant_context_create(engine, &context);
  if (!status) status = pliant_run(context, &x, 1, NULL, &y);
  if (status)
    fprintf(stderr, "error: %s\n", pliant_status_message(status));
  else
    printf("%s has %lld elements; the first is %g\n", y->name, (long long)y->shape[0],
           *(float *)y->data);

  int failed = status != NULL;
  pliant_status_free(status);
  pliant_context_free(context);
  pliant_engine_free(engine);
  return failed;
}
