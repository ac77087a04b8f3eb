/* Creates, runs and deletes things argv[1] times, and prints the resident kilobytes after a fifth
   of that and at the end. */
#define _POSIX_C_SOURCE 200809L
#include "graph.h"
#include "memory.h"

static TF_Graph* build(void) {
  TF_Graph* g = TF_NewGraph();
  op(g, "Square", "y", placeholder(g, "x"), NONE);
  op(g, "Identity", "same", source(g, "Placeholder", "text", TF_STRING, 0, NULL), NONE);
  return g;
}

static void whole_graph(void) {
  TF_Graph* g = build();
  TF_DeleteBuffer(graph_def_of(g));
  NEAR(once(g, named(g, "y"), named(g, "x"), 3), 9);
  TF_DeleteGraph(g);
}

int main(int argc, char** argv) {
  long cycles = atol(argv[1]);
  s = TF_NewStatus();
  TF_Graph* g = build();
  TF_Session* session = session_of(g);
  TF_Output x = named(g, "x"), y = named(g, "y"), text = named(g, "text"), same = named(g, "same");
  TF_Tensor *string = TF_AllocateTensor(TF_STRING, NULL, 0, sizeof(TF_TString)), *result;
  TF_TString_Resize(TF_TensorData(string), 1000, 'a');
  for (long i = 0; i < cycles; i++) {
    if (i == cycles / 5) printf("%ld ", resident());
    TF_DeleteStatus(s);
    s = TF_NewStatus();
    TF_Tensor* fed = lent_floats(i % 100);
    TF_SessionRun(session, NULL, &x, &fed, 1, &y, &result, 1, NULL, 0, NULL, s);
    CHECK(take(result) == (i % 100) * (i % 100));
    if (i % 10 == 0) {
      TF_SessionRun(session, NULL, &text, &string, 1, &same, &result, 1, NULL, 0, NULL, s);
      OK();
      TF_DeleteTensor(result);
      TF_SessionRun(session, NULL, &text, &fed, 1, &same, &result, 1, NULL, 0, NULL, s);
      CHECK(TF_GetCode(s) == TF_INVALID_ARGUMENT);
    }
    TF_DeleteTensor(fed);
    CHECK(returned == i + 1);
    if (i % 1000 == 0) TF_SetStatus(s, TF_OK, ""), whole_graph();
  }
  printf("%ld\n", resident());
  return 0;
}
