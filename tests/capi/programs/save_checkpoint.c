/* Loads the model in argv[1], runs its saver with the path argv[2], and prints the status. */
#include "graph.h"

static TF_Session* load(const char* folder, const char* tag, TF_Graph* g, TF_Buffer* meta) {
  return TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, folder, &tag, 1, g, meta, s);
}

int main(int argc, char** argv) {
  s = TF_NewStatus();
  TF_Graph* g = TF_NewGraph();
  TF_Buffer* meta = TF_NewBuffer();
  CHECK(!load(argv[2], "serve", g, NULL));
  FAILS(TF_NOT_FOUND);
  CHECK(!load(argv[1], "train", g, NULL));
  FAILS(TF_NOT_FOUND);
  TF_Session* session = load(argv[1], "serve", g, meta);
  CHECK(session && contains(meta, "serving_default"));
  CHECK(!load(argv[1], "serve", g, NULL));
  FAILS(TF_INVALID_ARGUMENT);

  TF_Tensor* path = TF_AllocateTensor(TF_STRING, NULL, 0, sizeof(TF_TString));
  TF_TString_Copy(TF_TensorData(path), argv[2], strlen(argv[2]));
  TF_Output prefix = named(g, "saver_filename");
  const TF_Operation* save = named(g, "saved").oper;
  TF_SessionRun(session, NULL, &prefix, &path, 1, NULL, NULL, 0, &save, 1, NULL, s);
  printf("%d %s\n", TF_GetCode(s), TF_Message(s));
  return 0;
}
