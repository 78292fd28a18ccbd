// What only a C caller can do with pliant.h.
#include <string.h>

#include "onnx/model.h"
#include "pliant.h"

#include "support.h"

static void put_text(text *out, uint32_t number, text inner) {
  wire_put_bytes(out, number, inner.data, inner.size);
}

// y = x with its elements in reverse order, which goes wrong if the two share memory unguarded.
static pliant_engine *load_reversal(void) {
  arena a = {0};
  text graph = {&a}, node = {&a}, file = {&a};
  static const char input[] =
      "\x0a\x01x\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x12\x00"; // float x[?]
  wire_put_bytes(&graph, GRAPH_INPUT, input, sizeof input - 1);
  wire_put_bytes(&graph, GRAPH_OUTPUT, "\x0a\x01y", 3);
  for (int k = 0; k < 2; k++) {
    text tensor = {&a};
    wire_put_varint(&tensor, TENSOR_DIMS, 1);
    wire_put_varint(&tensor, TENSOR_TYPE, DTYPE_I64);
    wire_put_bytes(&tensor, TENSOR_NAME, &"ab"[k], 1);
    wire_put_bytes(&tensor, TENSOR_RAW_DATA, &(int64_t){k ? INT64_MIN : -1}, 8);
    put_text(&graph, GRAPH_INITIALIZER, tensor);
  }
  for (const char *name = "xabaa"; *name; name++) wire_put_bytes(&node, 1, name, 1);
  wire_put_bytes(&node, 2, "y", 1);
  wire_put_bytes(&node, 4, "Slice", 5);
  put_text(&graph, GRAPH_NODE, node);
  wire_put_varint(&file, 1, 9);
  put_text(&file, MODEL_GRAPH, graph);
  wire_put_bytes(&file, 8, "\x10\x12", 2);
  pliant_engine *engine;
  assert_null(pliant_engine_load_bytes(file.data, file.size, &(pliant_options){"cpu"}, &engine));
  arena_free(&a);
  return engine;
}

enum { LENGTH = 5000 };

typedef struct {
  pliant_engine *engine;
  pliant_context *context;
  float data[LENGTH + 1];
  pliant_tensor x;
} fixture;

static int set_up(void **state) {
  static fixture f;
  f = (fixture){load_reversal(), .x = {"x", PLIANT_FLOAT32, 1, {LENGTH}, f.data}};
  for (int k = 0; k < LENGTH; k++) f.data[k] = (float)k;
  *state = &f;
  return pliant_context_create(f.engine, &f.context) != NULL;
}

static int tear_down(void **state) {
  fixture *f = *state;
  pliant_context_free(f->context);
  pliant_engine_free(f->engine);
  return 0;
}

static void *give(void *user, int output, size_t size) {
  return output == 0 && size == LENGTH * sizeof(float) ? user : NULL;
}

static void an_output_may_lie_over_its_input_at_any_address(void **state) {
  fixture *f = *state;
  const pliant_tensor *y;
  char *place = (char *)f->data + 1;
  assert_null(
      pliant_run(f->context, &f->x, 1, &(pliant_run_options){.allocate = give, .user = place}, &y));
  assert_ptr_equal(y->data, place);
  for (int k = 0; k < LENGTH; k++)
    assert_true(pliant_element_get(PLIANT_FLOAT32, place, k) == LENGTH - 1 - k);
}

static void an_output_may_be_the_next_input(void **state) {
  fixture *f = *state;
  const pliant_tensor *y;
  assert_null(pliant_run(f->context, &f->x, 1, NULL, &y));
  f->x.data = y->data;
  assert_null(pliant_run(f->context, &f->x, 1, NULL, &y));
  assert_memory_equal(y->data, f->data, LENGTH * sizeof(float));
}

static void expect_error(pliant_status *s, pliant_code code, const char *part) {
  assert_int_equal(pliant_status_code(s), code);
  assert_non_null(strstr(pliant_status_message(s), part));
  pliant_status_free(s);
}

static void misuse_is_an_error_and_the_context_still_works(void **state) {
  fixture *f = *state;
  const pliant_tensor *y;
  pliant_tensor twice[] = {f->x, f->x}, negative = f->x, empty = f->x;
  negative.shape[0] = -1;
  empty.data = NULL;
  expect_error(pliant_run(NULL, &f->x, 1, NULL, &y), PLIANT_ERROR_ARGUMENT, "must not be NULL");
  expect_error(pliant_run(f->context, twice, 2, NULL, &y), PLIANT_ERROR_INPUT, "x is given twice");
  expect_error(pliant_run(f->context, &negative, 1, NULL, &y), PLIANT_ERROR_SHAPE, "negative");
  expect_error(pliant_run(f->context, &empty, 1, NULL, &y), PLIANT_ERROR_ARGUMENT, "x has no data");
  expect_error(pliant_run(f->context, &f->x, 1, &(pliant_run_options){.allocate = give}, &y),
               PLIANT_ERROR_MEMORY, "output y needs 20000 bytes");
  assert_null(pliant_run(f->context, &f->x, 1, NULL, &y));
  assert_true(((const float *)y->data)[0] == LENGTH - 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(an_output_may_lie_over_its_input_at_any_address, set_up,
                                      tear_down),
      cmocka_unit_test_setup_teardown(an_output_may_be_the_next_input, set_up, tear_down),
      cmocka_unit_test_setup_teardown(misuse_is_an_error_and_the_context_still_works, set_up,
                                      tear_down),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
