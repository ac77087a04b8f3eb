// Shape inference, attributes as messages, and checkpoints.
#include <string>
#include <vector>

#include "eager.h"
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api_experimental.h"

using Sizes = std::vector<int64_t>;
static const Sizes kAnyRank = {-2};

static std::string text(TF_Buffer* buffer) {
  std::string bytes(static_cast<const char*>(buffer->data), buffer->length);
  TF_DeleteBuffer(buffer);
  return bytes;
}
static bool holds(const std::string& whole, const std::string& part) {
  return whole.find(part) + 1;
}

static Sizes inferred(TFE_Op* op, std::vector<Sizes> inputs, std::vector<TF_Tensor*> values = {}) {
  TF_ShapeAndTypeList *given = TF_NewShapeAndTypeList(inputs.size()), *found = nullptr;
  for (size_t i = 0; i < inputs.size(); i++) {
    if (inputs[i] == kAnyRank)
      TF_ShapeAndTypeListSetUnknownShape(given, i);
    else
      TF_ShapeAndTypeListSetShape(given, i, inputs[i].data(), inputs[i].size());
  }
  TFE_InferShapes(op, given, values.empty() ? nullptr : values.data(), nullptr, nullptr, &found,
                  nullptr, s);
  Sizes sizes = kAnyRank;
  if (found && found->items->num_dims >= 0)
    sizes.assign(found->items->dims, found->items->dims + found->items->num_dims);
  TF_DeleteShapeAndTypeList(given), TF_DeleteShapeAndTypeList(found), TFE_DeleteOp(op);
  return sizes;
}
static TFE_Op* op(const char* name) { return op_on(name, nullptr, nullptr); }

static void shapes() {
  CHECK(inferred(op("MatMul"), {{3, 2}, {-1, 4}}) == Sizes({3, 4}));
  CHECK(inferred(op("MatMul"), {kAnyRank, {2, 4}}) == Sizes({-1, 4}));
  CHECK(inferred(op("Neg"), {kAnyRank}) == kAnyRank);
  int64_t two = 2;
  int32_t wanted[] = {-1, 2};
  TF_Tensor* sizes = tensor_of(TF_INT32, 1, &two, wanted);
  CHECK(inferred(op("Reshape"), {{2, 3, 2}, {2}}, {nullptr, sizes}) == Sizes({6, 2}));
  CHECK(inferred(op("Reshape"), {{2, 3, 2}, {2}}) == Sizes({-1, -1}));
  TFE_Op* pack = op("Pack");
  TFE_OpSetAttrInt(pack, "N", 2);
  TFE_OpSetAttrInt(pack, "axis", 1);
  CHECK(inferred(pack, {{5}, {-1}}) == Sizes({5, 2}));
  OK();
  inferred(op("MatMul"), {{3, 2}, {3, 3}});
  FAILS(TF_INVALID_ARGUMENT);
#ifdef HEADRACE
  inferred(op("MatMul"), {{3, 2}});
  FAILS(TF_INVALID_ARGUMENT);
  TFE_Op* make = op("VarHandleOp");
  TFE_OpSetAttrType(make, "dtype", TF_DOUBLE);
  TFE_OpSetAttrShape(make, "shape", &two, 1, s);
  TF_ShapeAndTypeList *handle, **contents, *value;
  TFE_InferShapes(make, nullptr, nullptr, nullptr, nullptr, &handle, &contents, s);
  TFE_OpReset(make, "ReadVariableOp", nullptr, s);
  TFE_OpSetAttrType(make, "dtype", TF_DOUBLE);
  TFE_InferShapes(make, handle, nullptr, nullptr, contents, &value, nullptr, s);
  OK();
  CHECK(value->items->dtype == TF_DOUBLE && value->items->num_dims == 1 &&
        *value->items->dims == 2);
  TF_DeleteShapeAndTypeListArray(contents, 1);
#endif
}

static void attributes_as_messages() {
  float minus = -4;
  Handle x = TFE_NewTensorHandleFromScalar(TF_FLOAT, &minus, 4, s);
  TFE_Op *first = op_on("LeakyRelu", x, nullptr), *second = op("Neg");
  const std::string half("\x25\0\0\0\x3f", 5);
  TFE_OpSetAttrValueProto(first, "alpha", half.data(), half.size(), s);
  TF_Buffer* buffer = TF_NewBuffer();
  TFE_OpAttrsSerialize(TFE_OpGetAttrs(first), buffer, s);
  std::string all = text(buffer);
  CHECK(holds(all, "LeakyRelu") && holds(all, "alpha\x12\x05" + half) &&
        holds(all, "T\x12\x02\x30\x01"));
  TFE_OpReset(second, "LeakyRelu", CPU0, s);
  SAME(TFE_OpGetDevice(second, s), CPU0);
  TFE_OpAddAttrs(second, TFE_OpGetAttrs(first));
  TFE_OpAddInput(second, x, s);
  GIVES(finish(second), -2);
  TFE_OpSetAttrValueProto(first, "alpha", "\xff\xff", 2, s);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_DeleteOp(first);
}

static void functions_come_back() {
  add_on_itself("square", "Mul");
  TF_Buffer* buffer = TF_NewBuffer();
  TFE_ContextGetFunctionDef(ctx, "square", buffer, s);
  TF_Function* function = TFE_ContextGetFunction(ctx, "square", s);
  SAME(TF_FunctionName(function), "square");
  TF_Graph* graph = TF_NewGraph();
  TF_GraphCopyFunction(graph, function, nullptr, s);
  size_t length = 0;
  const char* shown = TF_FunctionDebugString(function, &length);
  CHECK(strstr(shown, "Mul") && length == strlen(shown));
  node(graph, "Placeholder", nullptr, nullptr);
  CHECK(strstr(TF_GraphDebugString(graph, &length), "Placeholder"));
  TF_GraphRemoveFunction(graph, "square", s);
  OK();
  CHECK(TF_GraphNumFunctions(graph) == 0);
  TF_GraphRemoveFunction(graph, "square", s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_DeleteFunction(function);
  TFE_ContextRemoveFunction(ctx, "square", s);
  CHECK(!TFE_ContextGetFunction(ctx, "square", s));
  FAILS(TF_NOT_FOUND);
  std::string definition = text(buffer);
  TFE_ContextAddFunctionDef(ctx, definition.data(), definition.size(), s);
  GIVES(run("square", number(5), nullptr), 25);
}

static Handle string_of(const char* value, int rank) {
  int64_t one = 1;
  TF_Tensor* t = TFE_AllocateHostTensor(ctx, TF_STRING, &one, rank, s);
  TF_StringCopy(static_cast<TF_TString*>(TF_TensorData(t)), value, strlen(value));
  return TFE_NewTensorHandleFromTensor(ctx, t, s);
}

static void checkpoints() {
  int64_t two = 2, size = 0;
  float values[] = {1, 8};
  Handle weights = handle_of(tensor_of(TF_FLOAT, 1, &two, values));
  TFE_Op* save = op_on("SaveV2", string_of("./saved", 0), string_of("w", 1));
  TFE_OpAddInput(save, string_of("", 1), s);
  TFE_OpAddInputList(save, &weights, 1, s);
  finish(save);
  TF_CheckpointReader* reader = TF_NewCheckpointReader("./saved", s);
  OK();
  CHECK(TF_CheckpointReaderSize(reader) == 1 && !TF_CheckpointReaderHasTensor(reader, "b"));
  SAME(TF_CheckpointReaderGetVariable(reader, 0), "w");
  TF_CheckpointReaderGetVariableShape(reader, "w", &size,
                                      TF_CheckpointReaderGetVariableNumDims(reader, "w"), s);
  CHECK(size == 2 && TF_CheckpointReaderGetVariableDataType(reader, "w") == TF_FLOAT);
  GIVES(handle_of(TF_CheckpointReaderGetTensor(reader, "w", s)), 8);
  TF_DeleteCheckpointReader(reader);
  CHECK(!TF_NewCheckpointReader("./absent", s));
  FAILS(TF_NOT_FOUND);
}

static void colocation_with_an_absent_node() {
  TF_Graph* graph = TF_NewGraph();
  TF_OperationDescription* d = TF_NewOperation(graph, "NoOp", "n");
  const void* group = "loc:@absent";
  size_t length = 11;
  TF_SetAttrStringList(d, "_class", &group, &length, 1);
  TF_FinishOperation(d, s);
  TF_Buffer* graph_def = TF_NewBuffer();
  TF_GraphToGraphDef(graph, graph_def, s);
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_GraphImportGraphDef(TF_NewGraph(), graph_def, options, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_ImportGraphDefOptionsSetValidateColocationConstraints(options, 0);
  TF_GraphImportGraphDef(TF_NewGraph(), graph_def, options, s);
  OK();
}

int main() {
  start(nullptr, 0);
  colocation_with_an_absent_node();
  CHECK(TF_OpIsStateful("RandomUniform", s) && !TF_OpIsStateful("MatMul", s));
  TF_OpIsStateful("Absent", s);
  FAILS(TF_NOT_FOUND);
  SAME(TF_GetNumberAttrForOpListInput("ConcatV2", 0, s), "N");
  CHECK(text(TF_CreateConfig(1, 1, 2)) ==
        "\x0a\x07\x0a\x03"
        "CPU\x10\x02\x28\x01\x32\x02\x20\x01\x52\x04\x1a\x02\x28\x01");
  CHECK(text(TF_CreateRunOptions(1)) == "\x08\x03");
  TF_Buffer* task = TF_NewBuffer();
  TFE_HostAddressSpace(ctx, task);
  CHECK(text(task) == "/job:localhost/replica:0/task:0" && TFE_GetContextId(ctx) == 0);
  TFE_ContextSetServerDef(ctx, 0, "\xff\xff", 2, s);
  FAILS(TF_INVALID_ARGUMENT);
  shapes();
  attributes_as_messages();
  functions_come_back();
  checkpoints();
#ifdef HEADRACE
  CHECK(!TFE_MonitoringNewCounter1("/count", s, "A counter.", "label"));
  FAILS(TF_UNIMPLEMENTED);
#endif
}
