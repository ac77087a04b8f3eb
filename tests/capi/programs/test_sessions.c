/* Running graphs: variables, functions, loops, gradients, partial runs and threads. */
#include <pthread.h>

#include "graph.h"

static TF_Output read_variable(TF_Graph* g, const char* name, TF_Output handle) {
  TF_OperationDescription* d = begin(g, "ReadVariableOp", name, handle, NONE);
  TF_SetAttrType(d, "dtype", TF_FLOAT);
  return finish(d);
}

static void old_variables(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output w = source(g, "VariableV2", "w", TF_FLOAT, 0, NULL), grad;
  CHECK((int)TF_OperationOutputType(w) == TF_FLOAT + 100);
  TF_Output init = op(g, "Assign", "init", w, constant(g, "four", float_scalar(4)));
  TF_Output loss = op(g, "Square", "loss", op(g, "Identity", "read", w, NONE), NONE);
  TF_AddGradients(g, &loss, 1, &w, 1, NULL, s, &grad);
  OK();
  TF_Output rate = constant(g, "rate", float_scalar(0.25f));
  TF_OperationDescription* d = begin(g, "ApplyGradientDescent", "step", w, rate);
  TF_AddInput(d, grad);
  TF_Output step = finish(d);

  TF_Session *session = session_of(g), *other = session_of(g);
  TF_DeleteGraph(g);
  perform(session, init);
  perform(session, step);
  NEAR(evaluate(session, step, NONE, 0), 1);
  NEAR(evaluate(session, w, NONE, 0), 1);
  NEAR(evaluate(session, loss, w, 5), 25);
  TF_Tensor* result = (TF_Tensor*)s;
  TF_SessionRun(other, NULL, NULL, NULL, 0, &loss, &result, 1, NULL, 0, NULL, s);
  FAILS(TF_FAILED_PRECONDITION);
  CHECK(!result);
  TF_DeleteSession(session, s);
  TF_DeleteSession(other, s);
}

static void keep(void* data, size_t len, void* arg) {}

static void feeding(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = source(g, "Placeholder", "x", TF_FLOAT, 0, NULL), two = constant(g, "two", float_scalar(2));
  TF_Output y = op(g, "Mul", "y", x, two), z = op(g, "Neg", "z", y, NONE);
  TF_Session* session = session_of(g);
  NEAR(evaluate(session, z, y, 7), -7);
#ifdef HEADRACE
  NEAR(evaluate(session, x, x, 7), 7);
#endif
  TF_Tensor *values[] = {tensor_of(TF_FLOAT, 1, (int64_t[]){2}, (float[]){1, 3}), int_scalar(1)};
  TF_Tensor* results[2];
  TF_SessionRun(session, NULL, &x, values, 1, (TF_Output[]){z, z}, results, 2, NULL, 0, NULL, s);
  OK();
  CHECK(TF_Dim(results[0], 0) == 2 && ((float*)TF_TensorData(results[1]))[1] == -6);
  CHECK(TF_TensorIsAligned(results[0]) && take(results[0]) == take(results[1]));
  TF_Tensor* empty = TF_NewTensor(TF_FLOAT, (int64_t[]){3, 0}, 2, NULL, 0, keep, NULL);
  TF_SessionRun(session, NULL, &x, &empty, 1, &z, results, 1, NULL, 0, NULL, s);
  OK();
  CHECK(TF_Dim(results[0], 0) == 3 && TF_TensorByteSize(results[0]) == 0);
  TF_SessionRun(session, NULL, &x, values + 1, 1, &z, results, 1, NULL, 0, NULL, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_SessionRun(session, NULL, (TF_Output[]){x, x}, (TF_Tensor*[]){*values, *values}, 2, &z, results,
                1, NULL, 0, NULL, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, NULL, 0, NULL, s);
  FAILS(TF_INVALID_ARGUMENT);

  const char* text = "long enough\0 to be kept on the heap";
  TF_Output words = source(g, "Placeholder", "words", TF_STRING, -1, NULL);
  TF_Output doubled = op(g, "Add", "doubled", words, words);
  TF_Tensor* strings = TF_AllocateTensor(TF_STRING, (int64_t[]){2}, 1, 2 * sizeof(TF_TString));
  TF_TString* items = TF_TensorData(strings);
  TF_TString_Init(items), TF_TString_Init(items + 1);
  TF_TString_AssignView(items + 1, text, 35);
  TF_SessionRun(session, NULL, &words, &strings, 1, &doubled, results, 1, NULL, 0, NULL, s);
  OK();
  items = TF_TensorData(results[0]);
  CHECK(TF_TString_GetSize(items) == 0 && TF_TString_GetSize(items + 1) == 70);
  CHECK(!memcmp(TF_TString_GetDataPointer(items + 1) + 35, text, 35));

  TF_DeviceList* devices = TF_SessionListDevices(session, s);
  CHECK(TF_DeviceListCount(devices) == 1 && TF_DeviceListMemoryBytes(devices, 0, s) > 0);
  SAME(TF_DeviceListName(devices, 0, s), "/job:localhost/replica:0/task:0/device:CPU:0");
  SAME(TF_DeviceListType(devices, 0, s), "CPU");
  CHECK(TF_DeviceListIncarnation(devices, 0, s) && !TF_DeviceListName(devices, 1, s));
  FAILS(TF_INVALID_ARGUMENT);
  TF_DeleteDeviceList(devices);
  TF_DeleteSession(session, s);
  TF_DeleteGraph(g);
}

static void random_streams(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output shape = constant(g, "shape", tensor_of(TF_INT32, 1, (int64_t[]){1}, (int32_t[]){1}));
  TF_OperationDescription* d = begin(g, "RandomUniform", "draw", shape, NONE);
  TF_SetAttrType(d, "dtype", TF_FLOAT);
  TF_SetAttrInt(d, "seed", 1);
  TF_Output draw = finish(d), same = op(g, "Identity", "same", draw, NONE);
  TF_Session *a = session_of(g), *b = session_of(g);
  float first = evaluate(a, draw, NONE, 0), second = evaluate(a, same, NONE, 0);
  CHECK(first != second && evaluate(b, same, NONE, 0) == first && evaluate(b, same, NONE, 0) == second);
  TF_DeleteSession(a, s), TF_DeleteSession(b, s), TF_DeleteGraph(g);
}

static void functions(void) {
  TF_Graph *body = TF_NewGraph(), *g = TF_NewGraph();
  TF_Output args[] = {placeholder(body, "A"), placeholder(body, "b")};
  TF_Output product = op(body, "Mul", "product", args[0], args[1]), results[] = {product, args[0]};
  CHECK(!TF_GraphToFunction(body, "F", 0, 1, (const TF_Operation*[]){product.oper}, 1, args, 1,
                            results, NULL, NULL, NULL, s));
  FAILS(TF_INVALID_ARGUMENT);
  TF_GraphToFunction(body, "F", 0, -1, NULL, 2, args, 2, results, (const char*[]){"y", "y"}, NULL, NULL, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_Function* hashed = TF_GraphToFunction(body, "F", 1, -1, NULL, 2, args, 1, results, NULL, NULL, NULL, s);
  CHECK(!strncmp(TF_FunctionName(hashed), "F_", 2));
  TF_Function* f = TF_GraphToFunctionWithControlOutputs(
      body, "F", 0, -1, NULL, 2, args, 2, results, (const char*[]){"y", "first"}, 1,
      (const TF_Operation*[]){product.oper}, NULL, NULL, "Multiplies.", s);
  OK();
  TF_Buffer *proto = TF_NewBuffer(), *value = TF_NewBuffer();
  TF_FunctionSetAttrValueProto(f, "_note", "\x18\x05", 2, s);
  TF_FunctionToFunctionDef(f, proto, s);
  CHECK(contains(proto, "Multiplies.") && contains(proto, "product:z:0"));
  TF_DeleteFunction(f);
  f = TF_FunctionImportFunctionDef(proto->data, proto->length, s);
  TF_FunctionGetAttrValueProto(f, "_note", value, s);
  CHECK(value->length == 2);
  TF_FunctionGetAttrValueProto(f, "_other", value, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_GraphCopyFunction(g, f, NULL, s);
  TF_GraphCopyFunction(g, f, NULL, s);
  OK();
  TF_DeleteFunction(f);
  f = TF_GraphToFunction(body, "F", 0, -1, NULL, 2, args, 1, results, NULL, NULL, NULL, s);
  TF_GraphCopyFunction(g, f, NULL, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_DeleteFunction(f);
  CHECK(TF_GraphNumFunctions(g) == 1 && TF_GraphGetFunctions(g, &f, 3, s) == 1);
  SAME(TF_FunctionName(f), "F");
  TF_Output x = placeholder(g, "x"), call = op(g, "F", "call", x, x);
  NEAR(once(g, op(g, "Sub", "y", call, (TF_Output){call.oper, 1}), x, 5), 20);

  TF_OperationDescription* d = begin(body, "LeakyRelu", "leaky", args[0], NONE);
  TF_SetAttrPlaceholder(d, "alpha", "slope");
  TF_Output leaky = finish(d);
  TF_Function* open = TF_GraphToFunction(body, "Leaky", 0, 1, (const TF_Operation*[]){leaky.oper}, 1,
                                         args, 1, &leaky, NULL, NULL, NULL, s);
  TF_GraphCopyFunction(g, open, NULL, s);
  d = begin(g, "Leaky", "leaky", x, NONE);
  TF_SetAttrFloat(d, "slope", 0.5f);
  NEAR(once(g, finish(d), x, -4), -2);
#ifdef HEADRACE
  TF_Output y = named(g, "y"), grad;
  TF_AddGradients(g, &y, 1, &x, 1, NULL, s, &grad);
  OK();
  NEAR(once(g, grad, x, 5), 9);
  SAME(TF_OperationOpType(call.oper), "F");
#endif
  TF_DeleteFunction(f), TF_DeleteFunction(hashed), TF_DeleteFunction(open);
  TF_DeleteBuffer(proto), TF_DeleteBuffer(value), TF_DeleteGraph(body), TF_DeleteGraph(g);
}

/* Adds a loop that triples x while it is under the limit. */
static TF_Output triple(TF_Graph* g, TF_Output x, float limit, const char* name) {
  TF_WhileParams p = TF_NewWhile(g, &x, 1, s);
  OK();
  p.name = name;
  p.cond_output = op(p.cond_graph, "Less", "less", p.cond_inputs[0],
                     constant(p.cond_graph, "limit", float_scalar(limit)));
  TF_Output twice = op(p.body_graph, "Add", "twice", p.body_inputs[0], p.body_inputs[0]), result;
  p.body_outputs[0] = op(p.body_graph, "Add", "thrice", twice, p.body_inputs[0]);
  TF_FinishWhile(&p, s, &result);
  OK();
  return result;
}

static void loops(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x"), y = triple(g, x, 50, "loop"), grad, result;
  NEAR(once(g, y, x, 2), 54);
  TF_AddGradients(g, &y, 1, &x, 1, NULL, s, &grad);
  OK();
  NEAR(once(g, grad, x, 2), 27);

  TF_WhileParams p = TF_NewWhile(g, &x, 1, s);
  p.name = "outer";
  p.cond_output = op(p.cond_graph, "Less", "less", p.cond_inputs[0],
                     constant(p.cond_graph, "limit", float_scalar(20)));
  p.body_outputs[0] = op(p.body_graph, "Add", "next", triple(p.body_graph, p.body_inputs[0], 5, "inner"),
                         constant(p.body_graph, "ten", float_scalar(10)));
  TF_FinishWhile(&p, s, &result);
  OK();
  NEAR(once(g, result, x, 1), 29);

  TF_WhileParams unset = TF_NewWhile(g, &x, 1, s), dropped = TF_NewWhile(g, &x, 1, s);
  TF_FinishWhile(&unset, s, &result);
  FAILS(TF_INVALID_ARGUMENT);
  TF_AbortWhile(&dropped);
  TF_NewWhile(g, NULL, 0, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_DeleteGraph(g);
}

static void old_branches(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x"), limit = constant(g, "limit", float_scalar(50));
  TF_Output no = op(g, "Switch", "switch", x, op(g, "Less", "less", x, limit)), yes = {no.oper, 1};
  TF_Output branches[] = {op(g, "Neg", "no", no, NONE), op(g, "Square", "yes", yes, NONE)};
  TF_OperationDescription* d = TF_NewOperation(g, "Merge", "merged");
  TF_AddInputList(d, branches, 2);
  TF_Output merged = finish(d);
  NEAR(once(g, merged, x, 3), 9);
  NEAR(once(g, merged, x, 60), -60);
#ifdef HEADRACE
  TF_Output grad;
  TF_AddGradients(g, &merged, 1, &x, 1, NULL, s, &grad);
  OK();
  NEAR(once(g, grad, x, 3), 6);
  NEAR(once(g, grad, x, 60), -1);
#endif
  TF_DeleteGraph(g);
}

static void gradients(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x"), three = constant(g, "three", float_scalar(3)), grads[2], second;
  TF_Output ys[] = {op(g, "Mul", "a", op(g, "Square", "square", x, NONE), three), op(g, "Exp", "b", x, NONE)};
  TF_AddGradients(g, ys, 2, (TF_Output[]){x, three}, 2, (TF_Output[]){three, x}, s, grads);
  OK();
  CHECK(!strncmp(TF_OperationName(grads[0].oper), "gradients/", 10));
  NEAR(once(g, grads[0], x, 2), 3 * 12 + 2 * exp(2));
  NEAR(once(g, grads[1], x, 2), 3 * 4);
  TF_AddGradients(g, ys, 1, &x, 1, NULL, s, grads);
  CHECK(!strncmp(TF_OperationName(grads[0].oper), "gradients_1/", 12));
  TF_AddGradientsWithPrefix(g, "gradients", grads, 1, &x, 1, NULL, s, &second);
  FAILS(TF_INVALID_ARGUMENT);
  TF_AddGradients(g, ys + 1, 1, &three, 1, NULL, s, &second);
  FAILS(TF_INVALID_ARGUMENT);

  TF_Output v = source(g, "VarHandleOp", "v", TF_FLOAT, 0, NULL), value = read_variable(g, "value", v);
  TF_Output init = op(g, "AssignVariableOp", "init", v, three), loss = op(g, "Square", "loss", value, NONE);
  TF_AddGradientsWithPrefix(g, "slope", &loss, 1, &value, 1, NULL, s, &second);
  OK();
  CHECK(!strncmp(TF_OperationName(second.oper), "slope/", 6));
  TF_Buffer* held = TF_GetHandleShapeAndType(g, v);
  TF_Output handle = source(g, "Placeholder", "handle", TF_RESOURCE, 0, NULL);
  TF_SetHandleShapeAndType(g, handle, held->data, held->length, s);
  CHECK(TF_GraphGetTensorNumDims(g, read_variable(g, "other", handle), s) == 0);
  TF_Session* session = session_of(g);
  perform(session, init);
  NEAR(evaluate(session, second, NONE, 0), 6);
#ifdef HEADRACE
  TF_AddGradients(g, grads, 1, &x, 1, NULL, s, &second);
  NEAR(evaluate(session, second, x, 2), 6);
  TF_AddGradients(g, &loss, 1, &v, 1, NULL, s, &second);
  NEAR(evaluate(session, second, NONE, 0), 6);
#endif
  TF_DeleteBuffer(held), TF_DeleteSession(session, s), TF_DeleteGraph(g);
}

static void partial_runs(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output count = source(g, "VariableV2", "count", TF_FLOAT, 0, NULL);
  TF_Output feeds[] = {placeholder(g, "a"), placeholder(g, "b")};
  TF_Output init = op(g, "Assign", "init", count, constant(g, "one", float_scalar(1)));
  TF_Output grown = op(g, "Square", "grown", op(g, "AssignAdd", "add", count, feeds[0]), NONE);
  TF_Output fetches[] = {op(g, "Neg", "first", grown, NONE), op(g, "Add", "last", grown, feeds[1])};
  TF_Tensor *values[] = {float_scalar(2), float_scalar(100)}, *result;
  TF_Session* session = session_of(g);
  const char* handle;
  perform(session, init);
  TF_SessionPRunSetup(session, feeds, 2, fetches, 2, NULL, 0, &handle, s);
  OK();
  TF_SessionPRun(session, handle, feeds, values, 1, fetches, &result, 1, NULL, 0, s);
  NEAR(take(result), -9);
  TF_SessionPRun(session, handle, NULL, NULL, 0, fetches + 1, &result, 1, NULL, 0, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_SessionPRun(session, handle, feeds + 1, values + 1, 1, fetches + 1, &result, 1, NULL, 0, s);
  NEAR(take(result), 109);
  TF_DeletePRunHandle(handle);
  NEAR(evaluate(session, count, NONE, 0), 3);

  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, "\x0a", 1, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_SetConfig(options, "\x0a\x07\x0a\x03" "CPU\x10\x02", 9, s);
  TF_DeprecatedSession* old = TF_NewDeprecatedSession(options, s);
  TF_Buffer* graph_def = graph_def_of(g);
  const char *in[] = {"grown:0"}, *out[] = {"first"}, *absent[] = {"absent:0"};
  TF_ExtendGraph(old, graph_def->data, graph_def->length, s);
  TF_Run(old, NULL, in, values, 1, out, &result, 1, NULL, 0, NULL, s);
  NEAR(take(result), -2);
  TF_Run(old, NULL, in, values, 1, absent, &result, 1, NULL, 0, NULL, s);
  CHECK(TF_GetCode(s) && !result);
  TF_PRunSetup(old, in, 1, out, 1, NULL, 0, &handle, s);
  TF_PRun(old, handle, in, values + 1, 1, out, &result, 1, NULL, 0, s);
  NEAR(take(result), -100);
  TF_DeletePRunHandle(handle);
  TF_DeviceList* devices = TF_DeprecatedSessionListDevices(old, s);
  CHECK(TF_DeviceListCount(devices) == 2);
  TF_CloseDeprecatedSession(old, s);
  TF_DeleteDeprecatedSession(old, s);
  OK();
  TF_DeleteDeviceList(devices), TF_DeleteBuffer(graph_def), TF_DeleteSessionOptions(options);
  TF_DeleteSession(session, s), TF_DeleteGraph(g);
}

enum { THREADS = 4, TURNS = 200 };
static TF_Graph* shared_graph;
static TF_Session* shared_session;

static void* work(void* name) {
  s = TF_NewStatus();
  TF_Output x = named(shared_graph, "x"), y = op(shared_graph, "Square", name, x, NONE);
  for (int i = 0; i < TURNS; i++) {
    perform(shared_session, named(shared_graph, "add"));
    NEAR(evaluate(shared_session, y, x, i), i * i);
  }
  TF_DeleteStatus(s);
  return NULL;
}

static void threads(void) {
  TF_Graph* g = shared_graph = TF_NewGraph();
  TF_Output v = source(g, "VarHandleOp", "v", TF_FLOAT, 0, NULL), one = constant(g, "one", float_scalar(1));
  op(g, "AssignAddVariableOp", "add", v, one);
  placeholder(g, "x");
  shared_session = session_of(g);
  perform(shared_session, op(g, "AssignVariableOp", "init", v, one));
  pthread_t workers[THREADS];
  char* names[] = {"a", "b", "c", "d"};
  for (int i = 0; i < THREADS; i++) pthread_create(workers + i, NULL, work, names[i]);
  for (int i = 0; i < THREADS; i++) pthread_join(workers[i], NULL);
  NEAR(evaluate(shared_session, read_variable(g, "total", v), NONE, 0), 1 + THREADS * TURNS);
  TF_DeleteSession(shared_session, s), TF_DeleteGraph(g);
}

static char heard[64];
static void listen_to(const char* message) { strncpy(heard, message, 63); }

static void printing(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output text = op(g, "AsString", "text", constant(g, "n", int_scalar(42)), NONE);
  TF_RegisterLogListener(listen_to);
  TF_Session* session = session_of(g);
  perform(session, op(g, "PrintV2", "print", text, NONE));
  SAME(heard, "42\n");
  TF_DeleteSession(session, s), TF_DeleteGraph(g);
}

int main(void) {
  s = TF_NewStatus();
  old_variables();
  feeding();
  random_streams();
  functions();
#ifdef HEADRACE
  loops(); /* TensorFlow 2.22 builds these, but cannot run them. */
#endif
  old_branches();
  gradients();
  partial_runs();
  threads();
  printing();
  return 0;
}
