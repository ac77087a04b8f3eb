/* Like cycles.c, for the eager API. The rarer cycles cover each kind of object. */
#define _POSIX_C_SOURCE 200809L
#include "headrace/tape.h"
#include "memory.h"
#include "tensorflow/c/eager/c_api_experimental.h"
#include "tensorflow/c/eager/dlpack.h"
#include "unified.h"

static void with_a_tape(Handle x) {
  HR_Tape* tape = HR_NewTape(eager, s);
  HR_TapeWatch(tape, (Tensor)x, s);
  Tensor y = apply(eager, "Square", (Tensor)x, NULL), gradient;
  HR_TapeGradient(tape, y, NULL, 1, (Tensor*)&x, &gradient, s);
  HR_DeleteTape(tape), TF_DeleteAbstractTensor(y);
  GIVES((Handle)gradient, 6);
}

static void whole_context(int is_async) {
  TFE_Context* lasting = ctx;
  start(NULL, is_async);
  add_on_itself("twice", "AddV2");
  Handle v = variable("v", ""), one = number(1), two = run("twice", one, NULL);
  run("AssignVariableOp", v, two);
  GIVES(read_variable(v), 2);
  TFE_DeleteTensorHandle(v), TFE_DeleteTensorHandle(one), TFE_DeleteTensorHandle(two);
  TFE_DeleteContext(ctx);
  ctx = lasting;
}

int main(int argc, char** argv) {
  long cycles = atol(argv[1]);
  start_unified();
  add_on_itself("square", "Mul");
  for (long i = 0; i < cycles; i++) {
    if (i == cycles / 5) printf("%ld ", resident());
    Handle x = handle_of(lent_floats(3));
    GIVES(run("AddV2", x, x), 6);
    if (i % 10 == 0) {
      GIVES(run("square", x, NULL), 9);
      GIVES(TFE_HandleFromDLPack(TFE_HandleToDLPack(x, s), s, ctx), 3);
      TFE_Op* op = op_on("MatMul", x, x);
      CHECK(TFE_OpGetFlatInput(op, 0, s) == x && TFE_OpGetAttrs(op) && !finish(op));
      FAILS(TF_INVALID_ARGUMENT);
    }
    if (i % 50 == 0) with_a_tape(x);
    TFE_DeleteTensorHandle(x);
    CHECK(returned == i + 1);
    if (i % 1000 == 0) whole_context(i / 1000 % 2);
  }
  printf("%ld\n", resident());
  return 0;
}
