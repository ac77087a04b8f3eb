/* Runs a SavedModel on one row of floats: predict MODEL INPUT OUTPUT NUMBER... */
#include <stdio.h>
#include <stdlib.h>
#include <tensorflow/c/c_api.h>

static void check(TF_Status* status) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

int main(int argc, char** argv) {
  if (argc < 5) return 2;
  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  const char* tag = "serve";
  TF_Session* session =
      TF_LoadSessionFromSavedModel(options, NULL, argv[1], &tag, 1, graph, NULL, status);
  check(status);

  int64_t dims[] = {1, argc - 4};
  TF_Tensor *x = TF_AllocateTensor(TF_FLOAT, dims, 2, dims[1] * sizeof(float)), *y;
  for (int i = 0; i < dims[1]; i++) ((float*)TF_TensorData(x))[i] = atof(argv[4 + i]);
  TF_Output input = {TF_GraphOperationByName(graph, argv[2]), 0};
  TF_Output output = {TF_GraphOperationByName(graph, argv[3]), 0};
  TF_SessionRun(session, NULL, &input, &x, 1, &output, &y, 1, NULL, 0, NULL, status);
  check(status);
  for (int i = 0; i < TF_TensorElementCount(y); i++) printf("%g\n", ((float*)TF_TensorData(y))[i]);

  TF_DeleteTensor(x);
  TF_DeleteTensor(y);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}
