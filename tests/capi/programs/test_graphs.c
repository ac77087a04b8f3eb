/* Building, inspecting, editing, exporting and importing graphs, and the lists of ops. */
#include "graph.h"

static void edges(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = source(g, "Placeholder", "x", TF_FLOAT, 2, (int64_t[]){-1, 6});
  TF_Output axis = constant(g, "axis", int_scalar(1));
  TF_OperationDescription* d = begin(g, "Split", "split", axis, x);
  TF_SetAttrInt(d, "num_split", 3);
  TF_SetDevice(d, "/device:CPU:0");
  TF_Operation* split = finish(d).oper;
  TF_Output parts[] = {{split, 2}, {split, 0}, {split, 2}}, inputs[4];
  d = TF_NewOperation(g, "ConcatV2", "joined");
  TF_AddInputList(d, parts, 3);
  TF_AddInput(d, axis);
  TF_AddControlInput(d, x.oper);
  TF_ColocateWith(d, split);
  TF_Output joined = finish(d);

  SAME(TF_OperationOpType(split), "Split");
  SAME(TF_OperationDevice(split), "/device:CPU:0");
  CHECK(TF_OperationNumOutputs(split) == 3 && TF_OperationNumInputs(joined.oper) == 4);
  CHECK(TF_OperationOutputListLength(split, "output", s) == 3);
  CHECK(TF_OperationInputListLength(joined.oper, "values", s) == 3);
  CHECK(TF_OperationInputListLength(joined.oper, "other", s) == -1);
  FAILS(TF_INVALID_ARGUMENT);
  CHECK(TF_OperationInputType((TF_Input){joined.oper, 3}) == TF_INT32);
  CHECK(TF_OperationOutputType(joined) == TF_FLOAT);
  CHECK(TF_OperationInput((TF_Input){joined.oper, 0}).index == 2);
  TF_OperationAllInputs(joined.oper, inputs, 4);
  CHECK(inputs[1].oper == split && inputs[1].index == 0 && inputs[3].oper == axis.oper);
  TF_Input users[1];
  CHECK(TF_OperationOutputNumConsumers((TF_Output){split, 1}) == 0);
  CHECK(TF_OperationOutputConsumers(parts[0], users, 1) == 2 && users[0].oper == joined.oper);
  TF_Operation* found;
  CHECK(TF_OperationGetControlInputs(joined.oper, &found, 1) == 1 && found == x.oper);
  CHECK(TF_OperationGetControlOutputs(x.oper, &found, 1) == 1 && found == joined.oper);
  CHECK(TF_OperationNumControlInputs(x.oper) == 0 && TF_OperationNumControlOutputs(split) == 0);
  CHECK(count_operations(g) == 4);

  int64_t dims[2];
  TF_GraphGetTensorShape(g, parts[0], dims, 2, s);
  CHECK(dims[0] == -1 && dims[1] == 2);
  TF_GraphGetTensorShape(g, joined, dims, 1, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_GraphSetTensorShape(g, joined, (int64_t[]){5, 7}, 2, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_GraphSetTensorShape(g, joined, (int64_t[]){5, -1}, 2, s);
  TF_Output shape = op(g, "Shape", "shape", joined, NONE), any = placeholder(g, "any");
  CHECK(TF_GraphGetTensorNumDims(g, any, s) == -1);
  TF_GraphGetTensorShape(g, op(g, "Reshape", "reshaped", any, shape), dims, 2, s);
  CHECK(dims[0] == 5 && dims[1] == 6);

  TF_Tensor* value;
  TF_Output three = constant(g, "three", float_scalar(3));
  CHECK(TF_TryEvaluateConstant(g, op(g, "Square", "nine", three, NONE), &value, s));
  NEAR(take(value), 9);
  CHECK(!TF_TryEvaluateConstant(g, op(g, "Mul", "open", three, any), &value, s));
  OK();

  TF_RemoveAllControlInputs(g, joined.oper);
  TF_AddOperationControlInput(g, split, any.oper);
  CHECK(TF_OperationNumControlOutputs(x.oper) == 0 && TF_OperationNumControlInputs(split) == 1);
  TF_SetRequestedDevice(g, split, "/cpu:0");
  SAME(TF_OperationDevice(split), "/cpu:0");
  TF_UpdateEdge(g, x, (TF_Input){named(g, "nine").oper, 0}, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_UpdateEdge(g, three, (TF_Input){named(g, "nine").oper, 1}, s);
  FAILS(TF_OUT_OF_RANGE);
  TF_UpdateEdge(g, named(g, "nine"), (TF_Input){named(g, "open").oper, 0}, s);
  OK();
  CHECK(TF_OperationOutputNumConsumers(three) == 1);
  NEAR(once(g, named(g, "open"), any, 2), 18);

  int before = count_operations(g);
  CHECK(!attempt(begin(g, "AddV2", "mixed", x, axis)).oper);
  FAILS(TF_INVALID_ARGUMENT);
  attempt(begin(g, "AddV2", "few", x, NONE));
  FAILS(TF_INVALID_ARGUMENT);
  attempt(begin(g, "Sqrt", "of_ints", axis, NONE));
  FAILS(TF_INVALID_ARGUMENT);
  attempt(begin(g, "AddN", "not_a_list", x, NONE));
  FAILS(TF_INVALID_ARGUMENT);
  attempt(begin(g, "Cast", "no_type", x, NONE));
  FAILS(TF_INVALID_ARGUMENT);
  d = begin(g, "MatMul", "wrong_kind", any, any);
  TF_SetAttrInt(d, "transpose_a", 1);
  attempt(d);
  FAILS(TF_INVALID_ARGUMENT);
  CHECK(count_operations(g) == before);
  TF_DeleteGraph(g);
}

static int described(TF_Operation* oper, const char* name, int size, TF_AttrType type, int total) {
  TF_AttrMetadata m = TF_OperationGetAttrMetadata(oper, name, s);
  OK();
  return m.is_list == (size >= 0) && m.list_size == size && m.type == type && m.total_size == total;
}

static void attributes(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Tensor* given[] = {float_scalar(1.5f), float_scalar(2.5f)};
  const char shape_proto[] = {0x12, 2, 8, 7};
  TF_OperationDescription* d = TF_NewOperation(g, "NoOp", "n");
  TF_SetAttrString(d, "_s", "a\0b", 3);
  TF_SetAttrStringList(d, "_ss", (const void*[]){"ab", "cde"}, (size_t[]){2, 3}, 2);
  TF_SetAttrInt(d, "_i", -(1LL << 40));
  TF_SetAttrIntList(d, "_is", (int64_t[]){1, 2, 3}, 3);
  TF_SetAttrFloat(d, "_f", 0.25f);
  TF_SetAttrFloatList(d, "_fs", (float[]){1, 2}, 2);
  TF_SetAttrBool(d, "_b", 2);
  TF_SetAttrBoolList(d, "_bs", (unsigned char[]){0, 1}, 2);
  TF_SetAttrType(d, "_t", TF_HALF);
  TF_SetAttrTypeList(d, "_ts", (TF_DataType[]){TF_BOOL, TF_STRING}, 2);
  TF_SetAttrShape(d, "_open", NULL, -1);
  TF_SetAttrShapeList(d, "_shapes", (const int64_t*[]){(int64_t[]){2, -1}, NULL, (int64_t[]){4}},
                      (int[]){2, -1, 1}, 3);
  TF_SetAttrTensorShapeProto(d, "_shape", shape_proto, 4, s);
  TF_SetAttrTensorShapeProtoList(d, "_protos", (const void*[]){shape_proto}, (size_t[]){4}, 1, s);
  TF_SetAttrTensor(d, "_tensor", given[0], s);
  TF_SetAttrTensorList(d, "_tensors", given, 2, s);
  TF_SetAttrFuncName(d, "_func", "f", 1);
  TF_SetAttrValueProto(d, "_raw", "\x18\x05", 2, s);
  TF_SetAttrValueProto(d, "_broken", "\x18", 1, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_Operation* n = finish(d).oper;
  TF_DeleteTensor(given[0]);
  TF_DeleteTensor(given[1]);

  CHECK(described(n, "_s", -1, TF_ATTR_STRING, 3) && described(n, "_ss", 2, TF_ATTR_STRING, 5));
  CHECK(described(n, "_i", -1, TF_ATTR_INT, -1) && described(n, "_fs", 2, TF_ATTR_FLOAT, -1));
  CHECK(described(n, "_open", -1, TF_ATTR_SHAPE, -1) && described(n, "_shape", -1, TF_ATTR_SHAPE, 1));
  CHECK(described(n, "_shapes", 3, TF_ATTR_SHAPE, 3) && described(n, "_func", -1, TF_ATTR_FUNC, -1));
  TF_Output squeezed = op(g, "Squeeze", "squeezed", placeholder(g, "x"), NONE);
  CHECK(described(squeezed.oper, "squeeze_dims", 0, TF_ATTR_INT, -1));

  char text[8] = "";
  void* starts[2];
  size_t lengths[2];
  TF_OperationGetAttrString(n, "_s", text, 8, s);
  CHECK(!memcmp(text, "a\0b", 4));
  TF_OperationGetAttrStringList(n, "_ss", starts, lengths, 2, text, 4, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_OperationGetAttrStringList(n, "_ss", starts, lengths, 2, text, 5, s);
  CHECK(starts[1] == text + 2 && lengths[1] == 3 && !memcmp(text, "abcde", 5));
  int64_t ints[3] = {0}, *shapes[3];
  int ranks[3];
  TF_OperationGetAttrIntList(n, "_is", ints, 2, s);
  CHECK(ints[1] == 2 && ints[2] == 0);
  TF_OperationGetAttrInt(n, "_i", ints, s);
  TF_OperationGetAttrInt(n, "_raw", ints + 1, s);
  TF_OperationGetAttrShape(n, "_shape", ints + 2, 1, s);
  CHECK(ints[0] == -(1LL << 40) && ints[1] == 5 && ints[2] == 7);
  TF_OperationGetAttrShapeList(n, "_shapes", shapes, ranks, 3, ints, 3, s);
  CHECK(ranks[0] == 2 && ranks[1] == -1 && shapes[0][1] == -1 && shapes[2][0] == 4);
  float floats[3];
  unsigned char bools[3];
  TF_DataType types[3];
  TF_OperationGetAttrFloat(n, "_f", floats, s);
  TF_OperationGetAttrFloatList(n, "_fs", floats + 1, 2, s);
  TF_OperationGetAttrBool(n, "_b", bools, s);
  TF_OperationGetAttrBoolList(n, "_bs", bools + 1, 2, s);
  TF_OperationGetAttrType(n, "_t", types, s);
  TF_OperationGetAttrTypeList(n, "_ts", types + 1, 2, s);
  CHECK(floats[0] == 0.25f && floats[2] == 2 && !memcmp(bools, "\1\0\1", 3));
  CHECK(types[0] == TF_HALF && types[2] == TF_STRING);
  TF_OperationGetAttrTensor(n, "_tensor", given, s);
  NEAR(take(given[0]), 1.5);
  TF_OperationGetAttrTensorList(n, "_tensors", given, 2, s);
  NEAR(take(given[0]) + take(given[1]), 4);
  TF_Buffer *one = TF_NewBuffer(), *listed, *raw = TF_NewBuffer(), *node = TF_NewBuffer();
  TF_OperationGetAttrTensorShapeProto(n, "_shape", one, s);
  TF_OperationGetAttrTensorShapeProtoList(n, "_protos", &listed, 1, s);
  CHECK(one->length == 4 && !memcmp(one->data, shape_proto, 4) && !memcmp(listed->data, one->data, 4));
  TF_OperationGetAttrValueProto(n, "_raw", raw, s);
  TF_SetAttr(g, n, "_i", raw, s);
  TF_OperationGetAttrInt(n, "_i", ints, s);
  CHECK(ints[0] == 5);
  TF_OperationGetAttrValueProto(n, "_raw", raw, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_OperationGetAttrFloat(n, "_i", floats, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_ClearAttr(g, n, "_i", s);
  TF_OperationGetAttrInt(n, "_i", ints, s);
  FAILS(TF_NOT_FOUND);
  TF_OperationGetAttrIntList(n, "_i", ints, 1, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_OperationToNodeDef(n, node, s);
  CHECK(contains(node, "_tensors"));

  TF_Operation* negated = op(g, "Neg", "negated", squeezed, NONE).oper;
  CHECK(TF_OperationGetNumAttrs(negated) == 1 && TF_OperationGetAttrNameLength(negated, 0) == 1);
  TF_OperationGetAttrName(negated, 0, text, s);
  CHECK(text[0] == 'T' && TF_OperationGetAttrNameLength(negated, 1) == -1);
  TF_OperationGetAttrName(negated, 1, text, s);
  FAILS(TF_OUT_OF_RANGE);

  TF_Tensor* parsed = float_scalar(0);
  TF_Buffer proto = {"\x08\x01\x2a\x04\x00\x00\x20\x40", 8, NULL};
  TF_TensorFromProto(&proto, parsed, s);
  NEAR(take(parsed), 2.5);
  TF_DeleteBuffer(one), TF_DeleteBuffer(listed), TF_DeleteBuffer(raw), TF_DeleteBuffer(node);
  TF_DeleteGraph(g);
}

static void importing(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x"), two = constant(g, "two", float_scalar(2));
  TF_OperationDescription* d = begin(g, "Mul", "y", x, two);
  TF_AddControlInput(d, two.oper);
  TF_ColocateWith(d, two.oper);
  TF_Output y = finish(d), *outputs;
  TF_Buffer* graph_def = graph_def_of(g);

  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_GraphImportGraphDef(g, graph_def, options, s);
  FAILS(TF_INVALID_ARGUMENT);
  CHECK(count_operations(g) == 3);
  TF_ImportGraphDefOptionsSetUniquifyNames(options, 1);
  TF_GraphImportGraphDef(g, graph_def, options, s);
  OK();
  NEAR(once(g, named(g, "y_1"), named(g, "x_1"), 4), 8);

  TF_Operation *first = op(g, "NoOp", "first", NONE, NONE).oper, **opers, *control;
  TF_ImportGraphDefOptionsSetPrefix(options, "y");
  TF_ImportGraphDefOptionsSetUniquifyPrefix(options, 1);
  TF_ImportGraphDefOptionsSetDefaultDevice(options, "/device:CPU:0");
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, y);
  TF_ImportGraphDefOptionsAddInputMapping(options, "absent", 1, y);
  TF_ImportGraphDefOptionsRemapControlDependency(options, "two", y.oper);
  TF_ImportGraphDefOptionsAddControlDependency(options, first);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "y", 0);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "x", 0);
  TF_ImportGraphDefOptionsAddReturnOperation(options, "two");
  CHECK(TF_ImportGraphDefOptionsNumReturnOutputs(options) == 2);
  CHECK(TF_ImportGraphDefOptionsNumReturnOperations(options) == 1);
  TF_ImportGraphDefResults* results = TF_GraphImportGraphDefWithResults(g, graph_def, options, s);
  OK();
  int count, *indexes;
  const char** names;
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &outputs);
  CHECK(count == 2 && outputs[1].oper == y.oper);
  SAME(TF_OperationName(outputs[0].oper), "y_2/y");
  SAME(TF_OperationDevice(outputs[0].oper), "/device:CPU:0");
  NEAR(once(g, outputs[0], x, 3), 12);
  TF_ImportGraphDefResultsReturnOperations(results, &count, &opers);
  CHECK(count == 1 && TF_OperationGetControlInputs(opers[0], &control, 1) == 1 && control == first);
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, &count, &names, &indexes);
  CHECK(count == 1 && !strcmp(names[0], "absent") && indexes[0] == 1);
  char group[32] = "";
  void* start;
  size_t length;
  TF_OperationGetAttrStringList(outputs[0].oper, "_class", &start, &length, 1, group, 31, s);
  SAME(group, "loc:@y_2/two");
  TF_DeleteImportGraphDefResults(results);
  TF_DeleteImportGraphDefOptions(options);

  TF_Graph* other = TF_NewGraph();
  TF_Output returned;
  options = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsAddReturnOutput(options, "y", 0);
  TF_GraphImportGraphDefWithReturnOutputs(other, graph_def, options, &returned, 2, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_GraphImportGraphDefWithReturnOutputs(other, graph_def, options, &returned, 1, s);
  CHECK(returned.oper == named(other, "y").oper);
  TF_ImportGraphDefOptionsSetPrefix(options, "again");
  TF_ImportGraphDefOptionsAddReturnOutput(options, "y", 1);
  TF_GraphImportGraphDef(other, graph_def, options, s);
  FAILS(TF_INVALID_ARGUMENT);
  CHECK(count_operations(other) == 3);
  TF_DeleteImportGraphDefOptions(options);
  TF_DeleteBuffer(graph_def);
  TF_DeleteGraph(other);
  TF_DeleteGraph(g);
}

static void lists(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Buffer *ops = TF_GetAllOpList(), *op_def = TF_NewBuffer(), *versions = TF_NewBuffer();
  CHECK(contains(ops, "MatMul") && contains(ops, "RefSwitch") && TF_Version()[0] == '2');
  TF_GraphGetOpDef(g, "NoSuchOp", op_def, s);
  FAILS(TF_NOT_FOUND);
  TF_GraphGetOpDef(g, "MatMul", op_def, s);
  TF_GraphVersions(g, versions, s);
  CHECK(contains(op_def, "transpose_a") && versions->length);
  TF_Buffer *kernels = TF_GetRegisteredKernelsForOp("Neg", s), *all = TF_GetAllRegisteredKernels(s);
  TF_Buffer* none = TF_GetRegisteredKernelsForOp("NoSuchOp", s);
  CHECK(contains(kernels, "CPU") && all->length > kernels->length && !none->length);

  const char* text = "op { graph_op_name: 'Neg' summary: 'Turns round.' "
                     "in_arg { name: 'x' rename_to: 'operand' } }";
  TF_ApiDefMap* map = TF_NewApiDefMap(ops, s);
  TF_ApiDefMapPut(map, text, strlen(text), s);
  OK();
  TF_Buffer* api = TF_ApiDefMapGet(map, "Neg", 3, s);
  CHECK(contains(api, "Turns round.") && contains(api, "operand"));
  TF_ApiDefMapPut(map, text, strlen(text), s);
  FAILS(TF_FAILED_PRECONDITION);
  TF_DeleteApiDefMap(map);
  TF_Buffer* made[] = {ops, op_def, versions, kernels, all, none, api};
  for (int i = 0; i < 7; i++) TF_DeleteBuffer(made[i]);
  TF_DeleteGraph(g);
}

int main(void) {
  s = TF_NewStatus();
  edges();
  attributes();
  importing();
  lists();
  return 0;
}
