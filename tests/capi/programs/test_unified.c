/* The unified API. */
#include "unified.h"

static Tensor model(TF_ExecutionContext* c, Tensor x, Tensor y) {
  return apply(c, "Mul", apply(c, "Mul", apply(c, "AddV2", x, y), x), apply(c, "Neg", y, NULL));
}

static void misuse(void) {
  TF_SetTracingImplementation("absent", s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_AddFunctionParameter(eager, TF_FLOAT, (TF_Shape){0, NULL}, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_OutputList* outputs = TF_NewOutputList();
  CHECK(!TF_FinalizeFunction(eager, outputs, s));
  FAILS(TF_INVALID_ARGUMENT);
  TF_AbstractOp* op = TF_NewAbstractOp(eager);
  TF_AbstractOpSetOpType(op, "Absent", s);
  FAILS(TF_NOT_FOUND);
  TF_AbstractOpSetOpName(op, "name", s);
  FAILS(TF_INVALID_ARGUMENT);

  TF_ExecutionContext* graph = TF_CreateFunction("faulty", s);
  Tensor x = TF_AddFunctionParameter(graph, TF_FLOAT, (TF_Shape){2, (int64_t[]){2, 3}}, s);
  CHECK(!TF_AbstractTensorGetEagerTensor(x, s));
  FAILS(TF_INVALID_ARGUMENT);
  CHECK(!TF_ExecutionContextGetTFEContext(graph, s));
  FAILS(TF_INVALID_ARGUMENT);
  CHECK(!apply(graph, "MatMul", x, x));
  FAILS(TF_INVALID_ARGUMENT);
#ifdef HEADRACE
  CHECK(!apply(eager, "Neg", x, NULL));
  FAILS(TF_INVALID_ARGUMENT);
#endif
  op = TF_NewAbstractOp(graph);
  TF_AbstractOpSetOpName(op, "early", s);
  FAILS(TF_FAILED_PRECONDITION);
  TF_AbstractOpSetOpType(op, "Neg", s);
  TF_AbstractOpSetOpName(op, "name", s);
  TF_AbstractOpSetOpType(op, "Abs", s);
  FAILS(TF_FAILED_PRECONDITION);
  TF_OutputListSetNumOutputs(outputs, 0, s);
  TF_ExecuteOperation(op, 1, &x, outputs, s);
  FAILS(TF_INVALID_ARGUMENT);
  CHECK(TF_OutputListNumOutputs(outputs) == 0);
  TF_DeleteAbstractOp(op), TF_DeleteAbstractTensor(x), TF_DeleteExecutionContext(graph);
}

int main(void) {
  start_unified();
  TF_SetTracingImplementation("graphdef", s);
  check_both_modes("model", model, 2, 3, -30);
  misuse();
  TF_DeleteExecutionContext(eager);
  return 0;
}
