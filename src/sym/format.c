// Expressions as formulas for people.
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "sym/node.h"

// A shared subexpression is printed at each use, so a formula could be exponentially long.
enum { LONGEST_FORMULA = 400 };

static void format(text *out, sym e, size_t end);

static const char *infix(sym e) {
  if (e->kind != SYM_APPLY) return NULL;
  switch (e->op) {
  case OP_ADD:
  case OP_IADD: return " + ";
  case OP_SUB: return " - ";
  case OP_MUL:
  case OP_IMUL: return "*";
  case OP_DIV: return " / ";
  case OP_FLOOR_DIV: return " // ";
  case OP_FLOOR_MOD: return " % ";
  case OP_LT:
  case OP_ILT: return " < ";
  case OP_LE: return " <= ";
  case OP_EQ:
  case OP_IEQ: return " == ";
  case OP_AND: return " and ";
  case OP_OR: return " or ";
  default: return NULL;
  }
}

static void format_operand(text *out, sym e, size_t end) {
  bool brackets = e->kind == SYM_SUM || infix(e);
  text_printf(out, "%s", brackets ? "(" : "");
  format(out, e, end);
  text_printf(out, "%s", brackets ? ")" : "");
}

static void format_joined(text *out, sym e, const char *separator, size_t end) {
  for (int k = 0; k < e->count; k++) {
    if (k) text_printf(out, "%s", separator);
    (strpbrk(separator, ",<=") ? format : format_operand)(out, e->args[k], end);
  }
}

static uint64_t magnitude(int64_t x) { return x < 0 ? -(uint64_t)x : (uint64_t)x; }

// "Not" is held as 1 - x.
static bool format_negation(text *out, sym e, size_t end) {
  sym test = e->args[0];
  if (e->count != 1 || e->coefs[0] != -1 || e->value.i != 1 ||
      (!sym_is_op(test, OP_ILT) && !sym_is_op(test, OP_IEQ)))
    return false;
  format_joined(out, test, test->op == OP_ILT ? " >= " : " != ", end);
  return true;
}

static void format_sum(text *out, sym e, size_t end) {
  if (format_negation(out, e, end)) return;
  for (int k = 0; k < e->count; k++) {
    if (k || e->coefs[k] < 0) text_printf(out, "%s", !k ? "-" : e->coefs[k] < 0 ? " - " : " + ");
    if (magnitude(e->coefs[k]) != 1) text_printf(out, "%" PRIu64 "*", magnitude(e->coefs[k]));
    format_operand(out, e->args[k], end);
  }
  if (e->value.i)
    text_printf(out, " %c %" PRIu64, e->value.i < 0 ? '-' : '+', magnitude(e->value.i));
}

static void format_call(text *out, sym e, size_t end) {
  const char *name = e->op == OP_CAST ? dtype_name(e->type) : scalar_op_name(e->op);
  if (e->op == OP_IMIN || e->op == OP_IMAX) name++;
  if (e->kind != SYM_APPLY) name = e->kind == SYM_LOAD ? "load" : "checked";
  for (; *name; name++) text_printf(out, "%c", tolower((unsigned char)*name));
  text_printf(out, "(");
  format_joined(out, e, ", ", end);
  text_printf(out, ")");
}

static void format(text *out, sym e, size_t end) {
  if (out->size > end)
    text_printf(out, "...");
  else if (e->kind == SYM_CONST && e->type == DTYPE_I64)
    text_printf(out, "%" PRId64, e->value.i);
  else if (e->kind == SYM_CONST)
    text_printf(out, "%.9g", e->value.f);
  else if (e->kind == SYM_VAR)
    text_printf(out, "%s", e->pool->variables.items[e->value.i].name);
  else if (e->kind == SYM_INDEX)
    text_printf(out, "i%" PRId64, e->value.i);
  else if (e->kind == SYM_RESULT)
    text_printf(out, "result");
  else if (e->kind == SYM_SUM)
    format_sum(out, e, end);
  else if (e->kind == SYM_PRODUCT || infix(e))
    format_joined(out, e, e->kind == SYM_PRODUCT ? "*" : infix(e), end);
  else
    format_call(out, e, end);
}

void sym_format(text *out, sym e) { format(out, e, out->size + LONGEST_FORMULA); }
