/* TF_AddGradients uses the gradient that TF_GraphCopyFunction was given. */
#include "graph.h"

static TF_Function* function_of(const char* name, const char* type, int count) {
  TF_Graph* g = TF_NewGraph();
  TF_Output inputs[] = {placeholder(g, "a"), count == 2 ? placeholder(g, "b") : NONE};
  TF_Output result = op(g, type, "result", inputs[0], inputs[1]);
  return TF_GraphToFunction(g, name, 0, -1, NULL, count, inputs, 1, &result, NULL, NULL, NULL, s);
}

static void check_slope(TF_Graph* g) {
  TF_Output x = named(g, "x"), y = named(g, "y"), slope;
  TF_AddGradients(g, &y, 1, &x, 1, NULL, s, &slope);
  OK();
  NEAR(once(g, y, x, 2.5), 4);
  NEAR(once(g, slope, x, 2.5), 2.5 * 4);
}

int main(void) {
  s = TF_NewStatus();
  TF_Graph *g = TF_NewGraph(), *copy = TF_NewGraph();
  TF_GraphCopyFunction(g, function_of("whole", "Floor", 1), function_of("times", "Mul", 2), s);
  OK();
  op(g, "Square", "y", op(g, "whole", "call", placeholder(g, "x"), NONE), NONE);
  TF_GraphImportGraphDef(copy, graph_def_of(g), TF_NewImportGraphDefOptions(), s);
  check_slope(g);
  check_slope(copy);

  TF_GraphCopyFunction(g, function_of("odd", "Sin", 1), function_of("too_few", "Cos", 1), s);
  TF_Output x = named(g, "x"), y = op(g, "odd", "wrong", x, NONE), slope;
  TF_AddGradients(g, &y, 1, &x, 1, NULL, s, &slope);
  FAILS(TF_INVALID_ARGUMENT);
  return 0;
}
