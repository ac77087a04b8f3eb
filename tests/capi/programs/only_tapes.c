/* Gradients, eagerly and in traced functions. The expected values are worked out by hand. */
#include "headrace/tape.h"
#include "unified.h"

static HR_Tape* watching(TF_ExecutionContext* c, Tensor x) {
  HR_Tape* tape = HR_NewTape(c, s);
  HR_TapeWatch(tape, x, s);
  OK();
  return tape;
}

/* The gradient for one source. Deletes the tape. */
static Tensor slope(HR_Tape* tape, Tensor target, Tensor seed, Tensor x) {
  Tensor gradient = NULL;
  HR_TapeGradient(tape, target, seed, 1, &x, &gradient, s);
  OK();
  HR_DeleteTape(tape);
  return gradient;
}

static Tensor product(TF_ExecutionContext* c, Tensor x, Tensor y) {
  Tensor sine = apply(c, "Sin", x, NULL), result = apply(c, "Mul", sine, y);
  TF_DeleteAbstractTensor(sine);
  return result;
}

static Tensor both_sources(TF_ExecutionContext* c, Tensor x, Tensor y) {
  HR_Tape* tape = watching(c, x);
  HR_TapeWatch(tape, y, s);
  Tensor gradients[2], z = product(c, x, y);
  HR_TapeGradient(tape, z, NULL, 2, (Tensor[]){x, y}, gradients, s);
  CHECK(!slope(tape, apply(c, "Neg", x, NULL), NULL, y));
  return apply(c, "Sub", gradients[0], gradients[1]);
}

static Tensor second_order(TF_ExecutionContext* c, Tensor x, Tensor y) {
  HR_Tape *outer = watching(c, x), *inner = watching(c, x);
  return slope(outer, slope(inner, product(c, x, y), NULL, x), abstract(10), x);
}

static Tensor through_a_call(TF_ExecutionContext* c, Tensor x, Tensor y) {
  static TF_AbstractFunction* function;
  if (!function) function = trace("product", product);
  TF_ExecutionContextRegisterFunction(c, function, s);
  HR_Tape* tape = watching(c, x);
  return slope(tape, apply(c, "product", x, y), NULL, x);
}

static Tensor with_an_attribute(TF_ExecutionContext* c, Tensor x, Tensor y) {
  HR_Tape* tape = watching(c, x);
  TF_AbstractOp* op = TF_NewAbstractOp(c);
  TF_OutputList* outputs = TF_NewOutputList();
  TF_AbstractOpSetOpType(op, "LeakyRelu", s);
  TFE_OpSetAttrFloat((TFE_Op*)op, "alpha", 0.25);
  TF_ExecuteOperation(op, 1, &x, outputs, s);
  return slope(tape, TF_OutputListGet(outputs, 0), NULL, x);
}

static void descent_on_a_variable(void) {
  Handle v = variable("", ""), rate = number(0.25);
  run("AssignVariableOp", v, number(8));
  for (int step = 0; step < 3; step++) {
    HR_Tape* tape = watching(eager, (Tensor)v);
    Handle loss = run("Square", read_variable(v), NULL);
    run("AssignSubVariableOp", v,
        run("Mul", (Handle)slope(tape, (Tensor)loss, NULL, (Tensor)v), rate));
  }
  GIVES(read_variable(v), 1);
}

static void misuse(void) {
  Tensor x = abstract(1), index = (Tensor)handle_of(int_scalar(1)), gradient;
  HR_Tape* tape = watching(eager, x);
  HR_TapeWatch(tape, index, s);
  FAILS(TF_INVALID_ARGUMENT);
  HR_TapeGradient(tape, x, index, 1, &x, &gradient, s);
  FAILS(TF_INVALID_ARGUMENT);
  HR_DeleteTape(tape);
  HR_TapeWatch(tape, x, s);
  FAILS(TF_INVALID_ARGUMENT);
}

int main(void) {
  start_unified();
  check_both_modes("both_sources", both_sources, 1, 3, 3 * cos(1) - sin(1));
  check_both_modes("second_order", second_order, 1, 3, -30 * sin(1));
  check_both_modes("through_a_call", through_a_call, 1, 3, 3 * cos(1));
  check_both_modes("with_an_attribute", with_an_attribute, -1, 0, 0.25);
  descent_on_a_variable();
  misuse();
  return 0;
}
