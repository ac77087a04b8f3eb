/* Runs one piece of code eagerly, or traces it and calls the function. */
#ifndef UNIFIED_H
#define UNIFIED_H
#include "eager.h"
#include "tensorflow/c/eager/c_api_unified_experimental.h"

typedef TF_AbstractTensor* Tensor;
typedef Tensor Model(TF_ExecutionContext*, Tensor x, Tensor y);
static TF_ExecutionContext* eager;

static void start_unified(void) {
  s = TF_NewStatus();
  eager = TF_NewEagerExecutionContext(TFE_NewContextOptions(), s);
  ctx = TF_ExecutionContextGetTFEContext(eager, s);
  OK();
}

static Tensor abstract(float value) {
  return TF_CreateAbstractTensorFromEagerTensor(number(value), s);
}

/* The one output of an op, or NULL if it fails. */
static Tensor apply(TF_ExecutionContext* context, const char* type, Tensor a, Tensor b) {
  TF_AbstractOp* op = TF_NewAbstractOp(context);
  TF_OutputList* outputs = TF_NewOutputList();
  TF_AbstractOpSetOpType(op, type, s);
  if (context != eager) TF_AbstractOpSetOpName(op, type, s);
  if (!strcmp(type, "ReadVariableOp")) TF_AbstractOpSetAttrType(op, "dtype", TF_FLOAT, s);
  TF_OutputListSetNumOutputs(outputs, 1, s);
  TF_ExecuteOperation(op, b ? 2 : 1, (Tensor[]){a, b}, outputs, s);
  Tensor result = TF_GetCode(s) ? NULL : TF_OutputListGet(outputs, 0);
  TF_DeleteOutputList(outputs), TF_DeleteAbstractOp(op);
  return result;
}

static TF_AbstractFunction* trace(const char* name, Model model) {
  TF_ExecutionContext* graph = TF_CreateFunction(name, s);
  Tensor x = TF_AddFunctionParameter(graph, TF_FLOAT, (TF_Shape){0, NULL}, s);
  Tensor y = TF_AddFunctionParameter(graph, TF_FLOAT, (TF_Shape){-1, NULL}, s);
  TF_OutputList* outputs = TF_NewOutputList();
  TF_OutputListPushBack(outputs, model(graph, x, y), s);
  TF_AbstractFunction* function = TF_FinalizeFunction(graph, outputs, s);
  OK();
  TF_DeleteOutputList(outputs);
  return function;
}

static void check_both_modes(const char* name, Model model, float x, float y, float expected) {
  GIVES(TF_AbstractTensorGetEagerTensor(model(eager, abstract(x), abstract(y)), s), expected);
  TF_AbstractFunction* function = trace(name, model);
  TF_ExecutionContextRegisterFunction(eager, function, s);
  TF_DeleteAbstractFunction(function);
  GIVES(TF_AbstractTensorGetEagerTensor(apply(eager, name, abstract(x), abstract(y)), s), expected);
}
#endif
