/* Misuse that is undefined in TensorFlow, and what Headrace promises beyond it. */
#include "graph.h"

static char heard[200];
static void listen_to(const char* message) { strncpy(heard, message, sizeof heard - 1); }

static void stale_pointers(void) {
  TF_Graph *g = TF_NewGraph(), *other = TF_NewGraph();
  TF_Output x = placeholder(g, "x"), foreign = placeholder(other, "x");
  TF_SetStatus(s, TF_INTERNAL, "from before");
  TF_GraphGetTensorNumDims(g, x, s);
  CHECK(TF_GetCode(s) == TF_OK && !*TF_Message(s));

  attempt(begin(g, "Neg", "y", foreign, NONE));
  FAILS(TF_INVALID_ARGUMENT);
  attempt(begin(g, "Neg", "y", (TF_Output){x.oper, 1}, NONE));
  CHECK(strstr(TF_Message(s), "no output 1"));
  FAILS(TF_INVALID_ARGUMENT);
  TF_OperationDescription* d = begin(g, "Neg", "y", x, NONE);
  TF_SetAttrIntList(d, "_list", NULL, 3);
  attempt(d);
  FAILS(TF_INVALID_ARGUMENT);
  attempt(d);
  FAILS(TF_INVALID_ARGUMENT);

  TF_Session* session = session_of(g);
  TF_Tensor *value = float_scalar(1), *result;
  TF_SessionRun(session, NULL, &foreign, &value, 1, &foreign, &result, 1, NULL, 0, NULL, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_DeleteTensor(value);
  TF_SessionRun(session, NULL, &x, &value, 1, &x, &result, 1, NULL, 0, NULL, s);
  CHECK(!result && strstr(TF_Message(s), "has been deleted"));
  FAILS(TF_INVALID_ARGUMENT);
  TF_DeleteSession(session, s);
  TF_DeleteGraph(g);
  TF_DeleteGraph(other);
  TF_RegisterLogListener(listen_to);
  CHECK(!TF_OperationName(x.oper) && strstr(heard, "has been deleted"));
}

static int returned;
static void give_back(void* data, size_t len, void* arg) { returned++; }

static void borrowed_memory(void) {
  static float memory[16] __attribute__((aligned(64))) = {1};
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x"), v = source(g, "VariableV2", "v", TF_FLOAT, 0, NULL);
  TF_Output set = op(g, "Assign", "set", v, x), same = op(g, "Identity", "same", x, NONE);
  TF_Output bad = op(g, "MatMul", "bad", x, x), one = constant(g, "one", float_scalar(1));
  TF_Session* session = session_of(g);
  TF_Tensor *lent = TF_NewTensor(TF_FLOAT, NULL, 0, memory, 4, give_back, NULL), *results[3];
  TF_SessionRun(session, NULL, &x, &lent, 1, &set, results, 1, NULL, 0, NULL, s);
  TF_SessionRun(session, NULL, &x, &lent, 1, &same, results + 1, 1, NULL, 0, NULL, s);
  TF_SessionRun(session, NULL, &x, &lent, 1, &bad, results + 2, 1, NULL, 0, NULL, s);
  FAILS(TF_INVALID_ARGUMENT);
  memory[0] = 2;
  CHECK(returned == 0);
  TF_DeleteTensor(lent);
  CHECK(returned == 1 && take(results[0]) == 1 && take(results[1]) == 1);
  NEAR(evaluate(session, v, NONE, 0), 1);

  TF_SessionRun(session, NULL, NULL, NULL, 0, &one, results, 1, NULL, 0, NULL, s);
  *(float*)TF_TensorData(results[0]) = 9;
  CHECK(take(results[0]) == 9 && evaluate(session, one, NONE, 0) == 1);
  NEAR(evaluate(session, same, x, 3), 3);
  TF_UpdateEdge(g, one, (TF_Input){same.oper, 0}, s);
  NEAR(evaluate(session, same, x, 3), 1);
  TF_DeleteSession(session, s);
  TF_DeleteGraph(g);
}

/* The gradient has to see the very draw that the result did. */
static void gradient_of_a_call_with_effects(void) {
  TF_Graph *body = TF_NewGraph(), *g = TF_NewGraph();
  TF_Output a = source(body, "Placeholder", "a", TF_FLOAT, 0, NULL);
  TF_OperationDescription* d = begin(body, "RandomUniform", "draw", op(body, "Shape", "shape", a, NONE), NONE);
  TF_SetAttrType(d, "dtype", TF_FLOAT);
  TF_Output scaled = op(body, "Mul", "scaled", finish(d), a);
  TF_Function* f = TF_GraphToFunction(body, "F", 0, -1, NULL, 1, &a, 1, &scaled, NULL, NULL, NULL, s);
  TF_GraphCopyFunction(g, f, NULL, s);
  TF_Output x = placeholder(g, "x"), fetches[] = {op(g, "F", "y", x, NONE), NONE};
  TF_AddGradients(g, fetches, 1, &x, 1, NULL, s, fetches + 1);
  OK();
  TF_Session* session = session_of(g);
  TF_Tensor *value = float_scalar(2), *results[2];
  TF_SessionRun(session, NULL, &x, &value, 1, fetches, results, 2, NULL, 0, NULL, s);
  OK();
  CHECK(take(results[0]) == 2 * take(results[1]));
  TF_DeleteSession(session, s), TF_DeleteFunction(f), TF_DeleteGraph(body), TF_DeleteGraph(g);
}

static void what_is_missing(void) {
  /* A GraphDef with the node "n" of the op "Unknown". */
  TF_Buffer graph_def = {"\x0a\x0c\x0a\x01n\x12\x07Unknown", 14, NULL};
  TF_Graph* g = TF_NewGraph();
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_GraphImportGraphDef(g, &graph_def, options, s);
  TF_Session* session = session_of(g);
  const TF_Operation* target = named(g, "n").oper;
  TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, &target, 1, NULL, s);
  FAILS(TF_NOT_FOUND);
  CHECK(!TF_LoadLibrary("ops.so", s));
  FAILS(TF_UNIMPLEMENTED);
}

int main(void) {
  s = TF_NewStatus();
  stale_pointers();
  borrowed_memory();
  gradient_of_a_call_with_effects();
  what_is_missing();
  return 0;
}
