/* Short ways to run ops in the test programs. */
#ifndef EAGER_H
#define EAGER_H
#include "check.h"
#include "tensorflow/c/eager/c_api.h"

#define CPU0 "/job:localhost/replica:0/task:0/device:CPU:0"
#define CPU1 "/job:localhost/replica:0/task:0/device:CPU:1"

typedef TFE_TensorHandle* Handle;
static TFE_Context* ctx;

static void start(const TF_Buffer* config, int is_async) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  if (!s) s = TF_NewStatus();
  if (config) TFE_ContextOptionsSetConfig(options, config->data, config->length, s);
  TFE_ContextOptionsSetAsync(options, is_async);
  ctx = TFE_NewContext(options, s);
  OK();
  TFE_DeleteContextOptions(options);
}

static Handle handle_of(TF_Tensor* t) {
  Handle h = TFE_NewTensorHandle(t, s);
  TF_DeleteTensor(t);
  return h;
}
static Handle number(float value) { return handle_of(float_scalar(value)); }

static TFE_Op* op_on(const char* name, Handle a, Handle b) {
  TFE_Op* op = TFE_NewOp(ctx, name, s);
  OK();
  if (a) TFE_OpAddInput(op, a, s);
  if (b) TFE_OpAddInput(op, b, s);
  return op;
}

/* Runs and deletes an op. Gives its output, or NULL if it has none or fails. */
static Handle finish(TFE_Op* op) {
  Handle result = NULL;
  int count = 1;
  TFE_Execute(op, &result, &count, s);
  TFE_DeleteOp(op);
  return result;
}
static Handle run(const char* name, Handle a, Handle b) { return finish(op_on(name, a, b)); }

static Handle run_on(const char* device, const char* name, Handle a, Handle b) {
  TFE_Op* op = op_on(name, a, b);
  TFE_OpSetDevice(op, device, s);
  OK();
  return finish(op);
}

/* The last element of a float tensor, whose handle it deletes. */
static float take(Handle h) {
  OK();
  TF_Tensor* t = TFE_TensorHandleResolve(h, s);
  OK();
  CHECK(TF_TensorType(t) == TF_FLOAT);
  float value = ((float*)TF_TensorData(t))[TF_TensorElementCount(t) - 1];
  TF_DeleteTensor(t);
  TFE_DeleteTensorHandle(h);
  return value;
}
#define GIVES(h, expected) \
  do {                     \
    float got = take(h);   \
    NEAR(got, expected);   \
  } while (0)

static Handle variable(const char* shared_name, const char* device) {
  TFE_Op* op = op_on("VarHandleOp", NULL, NULL);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  TFE_OpSetAttrShape(op, "shape", NULL, 0, s);
  TFE_OpSetAttrString(op, "shared_name", shared_name, strlen(shared_name));
  TFE_OpSetDevice(op, device, s);
  return finish(op);
}

static Handle read_variable(Handle v) {
  TFE_Op* op = op_on("ReadVariableOp", v, NULL);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  return finish(op);
}

/* A node on up to two inputs, of which the first is given by its type alone if it is NULL. */
static TF_Output node(TF_Graph* graph, const char* type, const TF_Output* a, const TF_Output* b) {
  static int serial;
  char name[16];
  snprintf(name, sizeof name, "n%d", serial++);
  TF_OperationDescription* d = TF_NewOperation(graph, type, name);
  if (a)
    TF_AddInput(d, *a);
  else
    TF_SetAttrType(d, "dtype", TF_FLOAT);
  if (b) TF_AddInput(d, *b);
  TF_Output output = {TF_FinishOperation(d, s), 0};
  OK();
  return output;
}

/* Adds a function of `count` floats and one result to the context, and deletes its graph. */
static void add_function(const char* name, TF_Graph* graph, int count, const TF_Output* inputs,
                         TF_Output result) {
  TF_Function* f =
      TF_GraphToFunction(graph, name, 0, -1, NULL, count, inputs, 1, &result, NULL, NULL, NULL, s);
  OK();
  TFE_ContextAddFunction(ctx, f, s);
  TF_DeleteFunction(f);
  TF_DeleteGraph(graph);
}

/* Adds the function x -> type(x, x). */
static void add_on_itself(const char* name, const char* type) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = node(graph, "Placeholder", NULL, NULL);
  add_function(name, graph, 1, &x, node(graph, type, &x, &x));
}
#endif
