// Operators that prepare the features of classical models.
#include "onnx/ops/formula.h"

static ir_node *listed(const op_context *c, const char *name) {
  const onnx_attribute *attribute = op_attribute(c, name);
  if (!attribute || !attribute->ints.count) op_fail("it has no %s", name);
  return ir_constant(c->graph, DTYPE_I64, AXES(op_number(c, attribute->ints.count)),
                     attribute->ints.items);
}

// How often each of `count` n-grams, which start at `first` in the pool, occurs in each row.
static ir_node *occurrences(const op_context *c, ir_node *rows, int n, int64_t first,
                            int64_t count) {
  int64_t skips = n == 1 ? 0 : op_int(c, "max_skip_count", 0);
  if (skips < 0 || skips > INT32_MAX) op_fail("its max_skip_count is out of range");
  sym length = rows->shape.at[1];
  ir_axes shape = {2, {rows->shape.at[0], op_number(c, count)}}, at = ir_positions(&shape, 0);
  ir_axes places = {2, {sym_min(op_number(c, skips + 1), length), length}},
          place = ir_positions(&places, 2);
  sym found = op_number(c, 1);
  for (int k = 0; k < n; k++) {
    sym i = sym_add(place.at[1], sym_scale(sym_offset(place.at[0], 1), k));
    sym wanted = AT(listed(c, "pool_int64s"), sym_offset(sym_scale(at.at[1], n), first + k));
    found = sym_and(found, sym_and(sym_lt(i, length), sym_eq(AT(rows, at.at[0], i), wanted)));
  }
  return ir_reduce(c->graph, DTYPE_I64, OP_IADD, &shape, &places, found);
}

static ir_node *tf_idf(op_context *c) {
  enum { TF, IDF, LONGEST_GRAM = 64 };
  static const char *const modes[] = {"TF", "IDF", "TFIDF", NULL};
  ir_node *x = op_index_input(c, 0), *columns = listed(c, "ngram_indexes"),
          *starts = listed(c, "ngram_counts");
  ir_node *rows = x->shape.count == 1 ? ir_reshape(x, AXES(op_number(c, 1), x->shape.at[0]))
                                      : op_ranked(c, 0, 2);
  int64_t pool = ir_static_size(&listed(c, "pool_int64s")->shape),
          sizes = ir_static_size(&starts->shape), width = 0, gram = 0;
  EACH(column, op_attribute(c, "ngram_indexes")->ints) {
    if (*column < 0 || *column > INT32_MAX) op_fail("its ngram_indexes are out of range");
    width = max64(width, *column + 1);
  }
  if (sizes > LONGEST_GRAM)
    op_unsupported("pliant does not support n-grams longer than %d", LONGEST_GRAM);
  ir_node *counts = op_zeros(c, DTYPE_I64, AXES(rows->shape.at[0], op_number(c, width)));
  for (int n = 1; n <= sizes; n++) {
    const int64_t *start = starts->data;
    int64_t first = start[n - 1], end = n < sizes ? start[n] : pool;
    if (first < 0 || end < first || end > pool ||
        gram + (end - first) / n > ir_static_size(&columns->shape))
      op_fail("its ngram_counts do not fit its pool and its ngram_indexes");
    gram += (end - first) / n;
    if (n < op_int(c, "min_gram_length", 0) || n > op_int(c, "max_gram_length", 0)) continue;
    ir_node *found = occurrences(c, rows, n, first, (end - first) / n);
    ir_axes at = ir_positions(&found->shape, 2);
    counts = ir_scatter(counts, OP_IADD, &found->shape,
                        AXES(at.at[0], AT(columns, sym_offset(at.at[1], gram - (end - first) / n))),
                        ir_at(found, &at));
  }
  int mode = op_choice(c, "mode", modes);
  sym value = as_float(mode == IDF ? is_above(op_element(counts), 0) : op_element(counts));
  const onnx_attribute *weights = op_attribute(c, "weights");
  if (mode != TF && weights && weights->floats.count) {
    if (weights->floats.count < width) op_fail("it has too few weights");
    value = sym_mul(value, AT(ir_constant(c->graph, DTYPE_F32, AXES(counts->shape.at[1]),
                                          weights->floats.items),
                              sym_index(1, counts->shape.at[1])));
  }
  ir_node *y = op_typed(counts, DTYPE_F32, value);
  return x->shape.count == 1 ? op_flat(y) : y;
}

static ir_node *binarizer(op_context *c) {
  ir_node *x = op_input(c, 0);
  sym value = op_element(x);
  if (value->type == DTYPE_I64) value = as_double(value);
  return op_like(x, sym_cast(is_above(value, op_float(c, "threshold", 0)), x->type));
}

static ir_node *array_feature_extractor(op_context *c) {
  ir_node *x = op_input_of_rank(c, 0, 1);
  if (x->shape.count == 1) x = ir_reshape(x, AXES(op_number(c, 1), x->shape.at[0]));
  return OP(c, "Gather", "axis=-1", x, op_flat(op_index_input(c, 1)));
}

const op_row features_ops[] = {
    {"TfIdfVectorizer", tf_idf},
    {"ai.onnx.ml.ArrayFeatureExtractor", array_feature_extractor},
    {"ai.onnx.ml.Binarizer", binarizer},
    {NULL},
};
