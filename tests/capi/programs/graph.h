/* Short ways to build and run graphs. Each asserts that it succeeds, except `attempt`. */
#ifndef GRAPH_H
#define GRAPH_H
#include "check.h"

static const TF_Output NONE = {NULL, 0};

static TF_OperationDescription* begin(TF_Graph* g, const char* type, const char* name, TF_Output a,
                                      TF_Output b) {
  TF_OperationDescription* d = TF_NewOperation(g, type, name);
  if (a.oper) TF_AddInput(d, a);
  if (b.oper) TF_AddInput(d, b);
  return d;
}
static TF_Output attempt(TF_OperationDescription* d) {
  TF_Output output = {TF_FinishOperation(d, s), 0};
  return output;
}
static TF_Output finish(TF_OperationDescription* d) {
  TF_Output output = attempt(d);
  OK();
  return output;
}
static TF_Output op(TF_Graph* g, const char* type, const char* name, TF_Output a, TF_Output b) {
  return finish(begin(g, type, name, a, b));
}
static TF_Output named(TF_Graph* g, const char* name) {
  TF_Output output = {TF_GraphOperationByName(g, name), 0};
  CHECK(output.oper);
  return output;
}
/* A Placeholder, VariableV2 or VarHandleOp. */
static TF_Output source(TF_Graph* g, const char* type, const char* name, TF_DataType dtype, int rank,
                        const int64_t* dims) {
  TF_OperationDescription* d = TF_NewOperation(g, type, name);
  TF_SetAttrType(d, "dtype", dtype);
  TF_SetAttrShape(d, "shape", dims, rank);
  if (*type == 'V') TF_SetAttrString(d, "shared_name", name, strlen(name));
  return finish(d);
}
static TF_Output placeholder(TF_Graph* g, const char* name) {
  return source(g, "Placeholder", name, TF_FLOAT, -1, NULL);
}
/* Deletes the tensor. */
static TF_Output constant(TF_Graph* g, const char* name, TF_Tensor* value) {
  TF_OperationDescription* d = TF_NewOperation(g, "Const", name);
  TF_SetAttrType(d, "dtype", TF_TensorType(value));
  TF_SetAttrTensor(d, "value", value, s);
  TF_DeleteTensor(value);
  return finish(d);
}
static TF_Session* session_of(TF_Graph* g) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_NewSession(g, options, s);
  OK();
  TF_DeleteSessionOptions(options);
  return session;
}
/* The first element, after which the tensor is deleted. */
static float take(TF_Tensor* t) {
  CHECK(t && TF_TensorType(t) == TF_FLOAT);
  float value = *(float*)TF_TensorData(t);
  TF_DeleteTensor(t);
  return value;
}
/* The value of y when x, unless it is NONE, is fed a scalar. */
static float evaluate(TF_Session* session, TF_Output y, TF_Output x, float value) {
  TF_Tensor *fed = float_scalar(value), *result;
  TF_SessionRun(session, NULL, &x, &fed, x.oper != NULL, &y, &result, 1, NULL, 0, NULL, s);
  OK();
  TF_DeleteTensor(fed);
  return take(result);
}
static float once(TF_Graph* g, TF_Output y, TF_Output x, float value) {
  TF_Session* session = session_of(g);
  float result = evaluate(session, y, x, value);
  TF_DeleteSession(session, s);
  return result;
}
static void perform(TF_Session* session, TF_Output target) {
  const TF_Operation* oper = target.oper;
  TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, &oper, 1, NULL, s);
  OK();
}
static TF_Buffer* graph_def_of(TF_Graph* g) {
  TF_Buffer* buffer = TF_NewBuffer();
  TF_GraphToGraphDef(g, buffer, s);
  OK();
  return buffer;
}
static int count_operations(TF_Graph* g) {
  size_t position = 0;
  int count = 0;
  while (TF_GraphNextOperation(g, &position)) count++;
  return count;
}
static int contains(const TF_Buffer* buffer, const char* text) {
  for (size_t at = 0, size = strlen(text); at + size <= buffer->length; at++) {
    if (!memcmp((const char*)buffer->data + at, text, size)) return 1;
  }
  return 0;
}
#endif
