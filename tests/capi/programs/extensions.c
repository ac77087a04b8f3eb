/* Uses the op that the file argv[1] defines, and the filesystem plugin argv[2]. */
#define _GNU_SOURCE
#include <unistd.h>

#include "headrace/tape.h"
#include "unified.h"

static Tensor cube_and_slope(TF_ExecutionContext* c, Tensor x, Tensor y) {
  HR_Tape* tape = HR_NewTape(c, s);
  HR_TapeWatch(tape, x, s);
  Tensor cube = apply(c, "Cube", x, NULL), slope;
  HR_TapeGradient(tape, cube, y, 1, &x, &slope, s);
  HR_DeleteTape(tape);
  return apply(c, "AddV2", cube, slope);
}

static void op_from_python(const char* file, const char* compiled) {
  CHECK(!TFE_NewOp(ctx, "Cube", s));
  FAILS(TF_NOT_FOUND);
  for (int again = 0; again < 2; again++) {
    TF_Library* library = TF_LoadLibrary(file, s);
    OK();
    TF_Buffer ops = TF_GetOpList(library);
    CHECK(ops.length < 100 && memmem(ops.data, ops.length, "Cube", 4));
    TF_DeleteLibraryHandle(library);
  }
  GIVES(run("Cube", number(2), NULL), 8);
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = node(graph, "Placeholder", NULL, NULL);
  add_function("cube", graph, 1, &x, node(graph, "Cube", &x, NULL));
  GIVES(run("cube", number(3), NULL), 27);
  check_both_modes("cube_and_slope", cube_and_slope, 2, 10, 128);
  TF_LoadLibrary("absent.py", s);
  FAILS(TF_NOT_FOUND);
  TF_LoadLibrary(compiled, s);
  FAILS(TF_UNIMPLEMENTED);
}

static Handle path_of(const char* name) {
  char path[4096];
  snprintf(path, sizeof path, "posix://%s/%s", getcwd(NULL, 0), name);
  TF_Tensor* t = TF_AllocateTensor(TF_STRING, NULL, 0, sizeof(TF_TString));
  TF_StringCopy(TF_TensorData(t), path, strlen(path));
  return handle_of(t);
}

static void filesystem(const char* plugin) {
  run("ReadFile", path_of("absent"), NULL);
  FAILS(TF_UNIMPLEMENTED);
  TF_RegisterFilesystemPlugin(plugin, s);
  OK();
  run("ReadFile", path_of("absent"), NULL);
  FAILS(TF_NOT_FOUND);
  run("WriteFile", path_of("written"), path_of("contents"));
  CHECK(!access("written", R_OK));
  TF_Tensor* t = TFE_TensorHandleResolve(run("ReadFile", path_of("written"), NULL), s);
  CHECK(strstr(TF_StringGetDataPointer(TF_TensorData(t)), "/contents"));
}

int main(int argc, char** argv) {
  start_unified();
  op_from_python(argv[1], argv[2]);
  filesystem(argv[2]);
  return 0;
}
