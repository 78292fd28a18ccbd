// Finds the variant that covers a call, and compiles one if none does.
#include "exec/run.h"

static void observe(search *s, const plan *p) {
  const sym_pool *pool = p->module->pool;
  for (int k = 0; k < pool->variables.count; k++)
    if (s->known[k])
      PUSH(&s->arena, s->witness, (observation){pool->variables.items[k].key, s->variables[k]});
}

static void try_variants(void *argument) {
  search *s = argument;
  for (int number = 0;; number++) {
    status *failure = executable_require(s->executable, number, &s->witness);
    if (failure && failure->code == STATUS_MODEL)
      fail_with(run_blame_inputs(s->executable->model, s->call, failure));
    fail_on(failure);
    failure = s->attempt(s, number);
    if (!failure || failure->code != STATUS_ASSUMPTION) {
      fail_on(failure);
      return;
    }
    status_free(failure);
    observe(s, s->executable->variants[number].plan);
  }
}

status *run_find_variant(search *s) {
  status *failure = arena_try(try_variants, s);
  arena_free(&s->arena);
  return failure;
}
