/* The timed half of c_api.py. It prints the median seconds of a call.

     c_api SECONDS eager OP SIZE     runs the op on two square matrices
     c_api SECONDS PATH OPTION...    runs a model, given pairs of an option and its value:
       -t TAG, -i TENSOR (its TensorProto is in the file iN), -o TENSOR (written to the file oN),
       -r OPERATION (run first), -n COUNT (of the calls before the outputs are written) */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"

enum { MOST = 64, MOST_TIMES = 1 << 20 };
static TF_Status* s;

static void check(void) {
  if (TF_GetCode(s)) fprintf(stderr, "%s\n", TF_Message(s)), exit(1);
}

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + 1e-9 * t.tv_nsec;
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static void measure(void (*call)(void), double seconds) {
  static double times[MOST_TIMES];
  int count = 0;
  for (double end = now() + seconds / 4; now() < end;) call();
  for (double end = now() + seconds; count < 5 || (now() < end && count < MOST_TIMES); count++) {
    double start = now();
    call();
    times[count] = now() - start;
  }
  qsort(times, count, sizeof *times, ascending);
  printf("%g\n", times[count / 2]);
}

static TFE_Context* context;
static TFE_TensorHandle* operand;
static const char* op_name;

static void execute(void) {
  TFE_TensorHandle* result;
  int count = 1;
  TFE_Op* op = TFE_NewOp(context, op_name, s);
  TFE_OpAddInput(op, operand, s);
  TFE_OpAddInput(op, operand, s);
  TFE_Execute(op, &result, &count, s);
  check();
  TFE_DeleteOp(op);
  TFE_DeleteTensorHandle(result);
}

static void prepare_op(const char* name, int64_t size) {
  TF_Tensor* t = TF_AllocateTensor(TF_FLOAT, (int64_t[]){size, size}, 2, size * size * 4);
  for (int i = 0; i < size * size; i++) ((float*)TF_TensorData(t))[i] = i % 7;
  context = TFE_NewContext(TFE_NewContextOptions(), s);
  check();
  op_name = name, operand = TFE_NewTensorHandle(t, s);
  execute();
}

static TF_Session* session;
static TF_Output feeds[MOST], fetches[MOST];
static TF_Tensor *inputs[MOST], *outputs[MOST];
static int feed_count, fetch_count;

static void run(void) {
  for (int i = 0; i < fetch_count; i++) TF_DeleteTensor(outputs[i]);
  TF_SessionRun(session, NULL, feeds, inputs, feed_count, fetches, outputs, fetch_count, NULL, 0,
                NULL, s);
  check();
}

static TF_Buffer* contents(const char* path) {
  FILE* file = fopen(path, "rb");
  fseek(file, 0, SEEK_END);
  TF_Buffer* buffer = TF_NewBuffer();
  buffer->data = malloc(buffer->length = ftell(file));
  rewind(file);
  buffer->length = fread((void*)buffer->data, 1, buffer->length, file);
  fclose(file);
  return buffer;
}

static TF_Output tensor_named(TF_Graph* graph, char* name) {
  char* colon = strrchr(name, ':');
  if (colon) *colon = '\0';
  return (TF_Output){TF_GraphOperationByName(graph, name), colon ? atoi(colon + 1) : 0};
}

/* Numbers are written as they are, and strings with a NUL after each. */
static void write_output(int index) {
  char path[16];
  sprintf(path, "o%d", index);
  FILE* file = fopen(path, "wb");
  TF_Tensor* t = outputs[index];
  if (TF_TensorType(t) != TF_STRING) fwrite(TF_TensorData(t), 1, TF_TensorByteSize(t), file);
  for (int i = 0; TF_TensorType(t) == TF_STRING && i < TF_TensorElementCount(t); i++) {
    TF_TString* item = (TF_TString*)TF_TensorData(t) + i;
    fwrite(TF_TString_GetDataPointer(item), 1, TF_TString_GetSize(item), file);
    fputc(0, file);
  }
  fclose(file);
}

static void prepare_model(const char* path, char** options) {
  const char* tags[MOST];
  int tag_count = 0;
  for (; !strcmp(*options, "-t"); options += 2) tags[tag_count++] = options[1];
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* defaults = TF_NewSessionOptions();
  if (tag_count) {
    session = TF_LoadSessionFromSavedModel(defaults, NULL, path, tags, tag_count, graph, NULL, s);
  } else {
    TF_GraphImportGraphDef(graph, contents(path), TF_NewImportGraphDefOptions(), s);
    check();
    session = TF_NewSession(graph, defaults, s);
  }
  for (check(); *options; options += 2, check()) {
    if (!strcmp(*options, "-i")) {
      char file[16];
      sprintf(file, "i%d", feed_count);
      inputs[feed_count] = TF_AllocateTensor(TF_FLOAT, NULL, 0, sizeof(float));
      TF_TensorFromProto(contents(file), inputs[feed_count], s);
      feeds[feed_count++] = tensor_named(graph, options[1]);
    } else if (!strcmp(*options, "-o")) {
      fetches[fetch_count++] = tensor_named(graph, options[1]);
    } else if (!strcmp(*options, "-r")) {
      const TF_Operation* target = TF_GraphOperationByName(graph, options[1]);
      TF_SessionRun(session, NULL, feeds, inputs, feed_count, NULL, NULL, 0, &target, 1, NULL, s);
    } else {
      for (int i = 0; i < atoi(options[1]); i++) run();
    }
  }
  for (int i = 0; i < fetch_count; i++) write_output(i);
}

int main(int argc, char** argv) {
  s = TF_NewStatus();
  int is_eager = !strcmp(argv[2], "eager");
  if (is_eager) prepare_op(argv[3], atoi(argv[4]));
  else prepare_model(argv[2], argv + 3);
  measure(is_eager ? execute : run, atof(argv[1]));
  return 0;
}
