// The list of custom operators, which only grows.
#include "onnx/custom.h"

#include <pthread.h>
#include <string.h>

#include "onnx/op.h"

static _Atomic(const custom_op *) newest;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

const custom_op *custom_find(const onnx_node *node) {
  const custom_op *op = newest;
  while (op && (strcmp(op->name, node->op) != 0 || strcmp(op->domain, node->domain) != 0))
    op = op->next;
  return op;
}

status *custom_register(custom_op *op) {
  pthread_mutex_lock(&lock);
  bool taken = op_find(&(onnx_node){.op = op->name, .domain = op->domain});
  op->next = newest;
  if (!taken) newest = op;
  pthread_mutex_unlock(&lock);
  if (!taken) return NULL;
  return status_new(STATUS_ARGUMENT, "there is already an operator %s%s%s", op->domain,
                    *op->domain ? "." : "", op->name);
}
