/* eager/c_api.h: handles, ops with every kind of attribute, variables and functions. */
#include "eager.h"

static int freed;
static void count_free(void* data, size_t length, void* arg) { freed++; }

static Handle matrix(void) {
  return handle_of(tensor_of(TF_FLOAT, 2, (int64_t[]){2, 3}, (float[]){1, 2, 3, 4, 5, 6}));
}

static void handles(void) {
  Handle m = matrix(), twin = TFE_TensorHandleCopySharingTensor(m, s);
  TFE_DeleteTensorHandle(m);
  CHECK(TFE_TensorHandleDataType(twin) == TF_FLOAT && TFE_TensorHandleNumDims(twin, s) == 2);
  CHECK(TFE_TensorHandleDim(twin, 1, s) == 3 && TFE_TensorHandleNumElements(twin, s) == 6);
  SAME(TFE_TensorHandleDeviceName(twin, s), CPU0);
  SAME(TFE_TensorHandleBackingDeviceName(twin, s), CPU0);
  TFE_TensorDebugInfo* info = TFE_TensorHandleTensorDebugInfo(twin, s);
  CHECK(TFE_TensorDebugInfoOnDeviceNumDims(info) == 2 &&
        TFE_TensorDebugInfoOnDeviceDim(info, 0) == 2);
  TFE_DeleteTensorDebugInfo(info);
  GIVES(TFE_TensorHandleCopyToDevice(twin, ctx, "CPU:0", s), 6);
  CHECK(!TFE_TensorHandleCopyToDevice(twin, ctx, "GPU:0", s));
  FAILS(TF_INVALID_ARGUMENT);
  CHECK(TFE_TensorHandleNumDims(NULL, s) == -1);
  FAILS(TF_INVALID_ARGUMENT);
#ifdef HEADRACE
  CHECK(TFE_TensorHandleDim(twin, 2, s) == -1);
  FAILS(TF_INVALID_ARGUMENT);
  CHECK(!TFE_TensorHandleResolve(m, s));
  FAILS(TF_INVALID_ARGUMENT);
  TFE_TensorHandleDim(twin, 2, s), TFE_TensorHandleDim(twin, 0, s);
  OK();
#endif
  TFE_DeleteTensorHandle(twin);
  TFE_DeleteTensorHandle(NULL);
}

static void memory_outlives_its_tensor_and_handle(void) {
  static float values[16] __attribute__((aligned(64))) = {7};
  Handle h = handle_of(TF_NewTensor(TF_FLOAT, NULL, 0, values, 4, count_free, NULL));
  TFE_Op* op = op_on("Neg", h, NULL);
  TFE_DeleteTensorHandle(h);
  CHECK(freed == 0);
  CHECK(TFE_OpGetFlatInputCount(op, s) == 1 && TFE_OpGetFlatInput(op, 0, s) == h);
  CHECK(TFE_TensorHandleDataType(h) == TF_FLOAT);
  GIVES(finish(op), -7);
  CHECK(freed == 1);
}

static void attributes(void) {
  Handle m = matrix();
  TFE_Op* op = op_on("MatMul", m, m);
  TFE_OpSetAttrBool(op, "transpose_b", 1);
  unsigned char is_list = 1;
  CHECK(TFE_OpGetAttrType(op, "transpose_a", &is_list, s) == TF_ATTR_BOOL && !is_list);
  CHECK(TFE_OpNameGetAttrType(ctx, "Conv2D", "strides", &is_list, s) == TF_ATTR_INT && is_list);
  TFE_OpGetAttrType(op, "absent", &is_list, s);
  FAILS(TF_INVALID_ARGUMENT);
  SAME(TFE_OpGetName(op, s), "MatMul");
  SAME(TFE_OpGetDevice(op, s), "");
  CHECK(TFE_OpGetContext(op, s) == ctx);
  GIVES(finish(op), 77);

  op = op_on("LeakyRelu", run("Neg", m, NULL), NULL);
  TFE_OpSetAttrFloat(op, "alpha", 0.5);
  TFE_OpSetAttrType(op, "T", TF_DOUBLE); /* Too late: the input has given it. */
  TFE_OpSetAttrInt(op, "passed_over", 1);
  GIVES(finish(op), -3);

  op = op_on("Bucketize", m, NULL);
  TFE_OpSetAttrFloatList(op, "boundaries", (float[]){2, 4, 9}, 3);
  op = op_on("Cast", finish(op), NULL);
  TFE_OpSetAttrType(op, "DstT", TF_FLOAT);
  GIVES(finish(op), 2);

  op = op_on("Const", NULL, NULL);
  TF_Tensor* value = tensor_of(TF_FLOAT, 2, (int64_t[]){1, 1}, (float[]){2.5});
  TFE_OpSetAttrTensor(op, "value", value, s);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  TF_DeleteTensor(value);
  op = op_on("Squeeze", finish(op), NULL);
  TFE_OpSetAttrIntList(op, "squeeze_dims", (int64_t[]){1}, 1);
  op = op_on("EnsureShape", finish(op), NULL);
  TFE_OpSetAttrShape(op, "shape", (int64_t[]){-1}, 1, s);
  op = op_on("AsString", finish(op), NULL);
  TFE_OpSetAttrInt(op, "precision", 2);
  TFE_OpSetAttrInt(op, "width", 6);
  TFE_OpSetAttrString(op, "fill", "0 and more", 1);
  TF_Tensor* text = TFE_TensorHandleResolve(finish(op), s);
  OK();
  SAME(TF_StringGetDataPointer(TF_TensorData(text)), "002.50");

  op = op_on("PaddingFIFOQueueV2", NULL, NULL);
  TFE_OpSetAttrTypeList(op, "component_types", (TF_DataType[]){TF_FLOAT}, 1);
  TFE_OpSetAttrShapeList(op, "shapes", (const int64_t*[]){(int64_t[]){-1, 2}}, (int[]){2}, 1, s);
  op = op_on("QueueEnqueueV2", finish(op), NULL);
  TFE_OpAddInputList(op, &m, 1, s);
  finish(op);
  FAILS(TF_INVALID_ARGUMENT);

  op = op_on("VarHandleOp", NULL, NULL);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  TFE_OpSetAttrShape(op, "shape", NULL, -1, s);
  TFE_OpSetAttrStringList(op, "allowed_devices", (const void*[]){CPU0}, (size_t[]){strlen(CPU0)},
                          1);
  CHECK(TFE_TensorHandleDataType(finish(op)) == TF_RESOURCE);
}

static void lists(void) {
  Handle m = matrix(), axis = handle_of(int_scalar(1)), parts[4];
  TFE_Op* op = op_on("Split", axis, m);
  CHECK(TFE_OpGetOutputLength(op, "output", s) == -1);
  FAILS(TF_NOT_FOUND);
  TFE_OpSetAttrInt(op, "num_split", 3);
  CHECK(TFE_OpGetOutputLength(op, "output", s) == 3 && TFE_OpGetInputLength(op, "value", s) == 1);
  TFE_OpGetInputLength(op, "absent", s);
  FAILS(TF_INVALID_ARGUMENT);
  int count = 4;
  TFE_Execute(op, parts, &count, s);
  CHECK(count == 3 && TFE_OpGetFlatInputCount(op, s) == 0);
  TFE_OpAddInput(op, axis, s), TFE_OpAddInput(op, m, s);
  count = 2;
  TFE_Execute(op, parts, &count, s);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_DeleteOp(op);

  op = op_on("ConcatV2", NULL, NULL);
  TFE_OpAddInputList(op, parts, 2, s);
  TFE_OpAddInput(op, axis, s);
  CHECK(TFE_OpGetInputLength(op, "values", s) == 2);
  GIVES(finish(op), 5);

  op = op_on("AddN", NULL, NULL);
  TFE_OpSetAttrInt(op, "N", 3);
  TFE_OpSetAttrType(op, "T", TF_FLOAT);
  TFE_OpAddInputList(op, parts, 3, s);
  GIVES(finish(op), 15);

  op = op_on("IdentityN", NULL, NULL);
  TFE_OpAddInputList(op, (Handle[]){axis, m}, 2, s);
  TFE_Execute(op, parts, &count, s);
  CHECK(TFE_TensorHandleDataType(parts[0]) == TF_INT32);
  GIVES(parts[1], 6);
  TFE_DeleteOp(op);
}

static void failures(void) {
  Handle m = matrix(), index = handle_of(int_scalar(0));
  CHECK(!TFE_NewOp(ctx, "Absent", s));
  FAILS(TF_NOT_FOUND);
  run("AddV2", m, index);
  FAILS(TF_INVALID_ARGUMENT);
  run("AddV2", m, NULL);
  FAILS(TF_INVALID_ARGUMENT);
  run("MatMul", m, m);
  FAILS(TF_INVALID_ARGUMENT);
  run("Sqrt", index, NULL);
  FAILS(TF_INVALID_ARGUMENT);
  run("Cast", m, NULL);
  FAILS(TF_NOT_FOUND);
  run_on("/device:GPU:0", "Neg", m, NULL);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_Op* op = op_on("MatMul", m, m);
  TFE_OpSetDevice(op, "no device", s);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_OpSetAttrInt(op, "transpose_a", 1);
  finish(op);
  FAILS(TF_INVALID_ARGUMENT);
  op = op_on("Neg", NULL, NULL);
  TFE_OpSetAttrType(op, "T", TF_DOUBLE);
  TFE_OpAddInput(op, m, s);
  finish(op);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_ContextOptionsSetConfig(options, "\xff\xff", 2, s);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_DeleteContextOptions(options);
#ifdef HEADRACE
  run("Neg", m, m);
  FAILS(TF_INVALID_ARGUMENT);
  op = op_on("Cast", m, NULL);
  TFE_OpSetAttrType(op, "DstT", (TF_DataType)999);
  finish(op);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_Execute(NULL, NULL, NULL, s);
  FAILS(TF_INVALID_ARGUMENT);
#endif
}

static void variables(void) {
  Handle v = variable("v", ""), same = variable("v", ""), other = variable("other", "");
  run("AssignVariableOp", v, number(1));
  Handle before = read_variable(same);
  run("AssignAddVariableOp", same, number(2));
  GIVES(read_variable(v), 3);
  GIVES(before, 1);
  read_variable(other);
  FAILS(TF_FAILED_PRECONDITION);

  TF_Graph* graph = TF_NewGraph();
  TF_OperationDescription* d = TF_NewOperation(graph, "VarHandleOp", "handle");
  TF_SetAttrType(d, "dtype", TF_FLOAT);
  TF_SetAttrShape(d, "shape", NULL, 0);
  TF_SetAttrString(d, "shared_name", "v", 1);
  TF_Output handle = {TF_FinishOperation(d, s), 0};
  d = TF_NewOperation(graph, "ReadVariableOp", "read");
  TF_AddInput(d, handle);
  TF_SetAttrType(d, "dtype", TF_FLOAT);
  add_function("by_name", graph, 0, NULL, (TF_Output){TF_FinishOperation(d, s), 0});
  GIVES(run("by_name", NULL, NULL), 3);
  run("AssignVariableOp", v, number(5));
  GIVES(run("by_name", NULL, NULL), 5);
}

static float seeded_draw(void) {
  TFE_Op* op =
      op_on("RandomUniform", handle_of(tensor_of(TF_INT32, 1, (int64_t[]){1}, (int[]){1})), 0);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  TFE_OpSetAttrInt(op, "seed", 1);
  return take(finish(op));
}

static void restarting_random_ops(void) {
  float first = seeded_draw();
  CHECK(seeded_draw() != first);
  TFE_ContextClearCaches(ctx);
  CHECK(seeded_draw() == first);
  TFE_Context* earlier = ctx;
  start(NULL, 0);
  CHECK(seeded_draw() == first);
  TFE_DeleteContext(ctx);
  ctx = earlier;
}

static void functions(void) {
  Handle three = number(3), yes = handle_of(tensor_of(TF_BOOL, 0, NULL, "\1"));
  add_on_itself("square", "Mul"), add_on_itself("twice", "AddV2");
  OK();
  add_on_itself("square", "Sub");
  FAILS(TF_INVALID_ARGUMENT);
  CHECK(TFE_ContextHasFunction(ctx, "square") && !TFE_ContextHasFunction(ctx, "Mul"));
  GIVES(run("square", three, NULL), 9);
  GIVES(run("square", matrix(), NULL), 36);
  run("square", yes, NULL);
  FAILS(TF_INVALID_ARGUMENT);

  TFE_Op *square = op_on("square", NULL, NULL), *twice = op_on("twice", NULL, NULL);
  TFE_Op* op = op_on("StatefulPartitionedCall", NULL, NULL);
  TFE_OpAddInputList(op, &three, 1, s);
  TFE_OpSetAttrTypeList(op, "Tout", (TF_DataType[]){TF_FLOAT}, 1);
  TFE_OpSetAttrFunction(op, "f", square);
  GIVES(finish(op), 9);
  op = op_on("If", yes, NULL);
  TFE_OpAddInputList(op, &three, 1, s);
  TFE_OpSetAttrTypeList(op, "Tout", (TF_DataType[]){TF_FLOAT}, 1);
  TFE_OpSetAttrFunctionName(op, "then_branch", "twice", 5);
  TFE_OpSetAttrFunction(op, "else_branch", square);
  GIVES(finish(op), 6);
  op = op_on("Case", handle_of(int_scalar(1)), NULL);
  TFE_OpAddInputList(op, &three, 1, s);
  TFE_OpSetAttrTypeList(op, "Tout", (TF_DataType[]){TF_FLOAT}, 1);
  TFE_OpSetAttrFunctionList(op, "branches", (const TFE_Op*[]){twice, square}, 2);
  GIVES(finish(op), 9);
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = node(graph, "Placeholder", NULL, NULL);
  add_function("is_finite", graph, 1, &x, node(graph, "IsFinite", &x, NULL));
  op = op_on("While", NULL, NULL);
  TFE_OpAddInputList(op, &three, 1, s);
  TFE_OpSetAttrFunctionName(op, "cond", "is_finite", 9);
  TFE_OpSetAttrFunction(op, "body", square);
  CHECK(isinf(take(finish(op))));
  TFE_DeleteOp(square), TFE_DeleteOp(twice);

  TFE_ContextRemoveFunction(ctx, "square", s);
  add_on_itself("square", "Sub");
  TFE_ContextEnableRunMetadata(ctx);
  TFE_ContextStartStep(ctx);
  GIVES(run("square", three, NULL), 0);
  TFE_ContextEndStep(ctx);
  TF_Buffer* metadata = TF_NewBuffer();
  TFE_ContextExportRunMetadata(ctx, metadata, s);
  CHECK(metadata->length > 0);
  TFE_ContextDisableRunMetadata(ctx);
  TF_DeleteBuffer(metadata);
  TFE_ContextRemoveFunction(ctx, "absent", s);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_ContextAddFunctionDef(ctx, "\xff\xff", 2, s);
  FAILS(TF_INVALID_ARGUMENT);
}

int main(void) {
  start(NULL, 0);
  TF_DeviceList* devices = TFE_ContextListDevices(ctx, s);
  CHECK(TF_DeviceListCount(devices) == 1);
  SAME(TF_DeviceListName(devices, 0, s), CPU0);
  TF_DeleteDeviceList(devices);
  handles();
  memory_outlives_its_tensor_and_handle();
  attributes();
  lists();
  failures();
  variables();
  restarting_random_ops();
  functions();
  TFE_DeleteContext(ctx);
  return 0;
}
