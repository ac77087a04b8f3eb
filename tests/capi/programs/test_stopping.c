/* Runs that end early: at a timeout, when their session is closed, and after TF_Reset. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <unistd.h>

#include "graph.h"

/* A RunOptions with a timeout_in_ms of 20, and a ConfigProto with that operation_timeout_in_ms. */
static const TF_Buffer SOON = {"\x10\x14", 2, NULL}, IMPATIENT = {"\x58\x14", 2, NULL};
static TF_Graph* g;
static TF_Output enqueue, dequeue;

static void add_queue(void) {
  TF_DataType type = TF_FLOAT;
  TF_OperationDescription* d = begin(g, "FIFOQueueV2", "queue", NONE, NONE);
  TF_SetAttrTypeList(d, "component_types", &type, 1);
  TF_Output queue = finish(d), seven = constant(g, "seven", float_scalar(7));
  d = begin(g, "QueueEnqueueV2", "enqueue", queue, NONE);
  TF_AddInputList(d, &seven, 1);
  enqueue = finish(d);
  d = begin(g, "QueueDequeueV2", "dequeue", queue, NONE);
  TF_SetAttrTypeList(d, "component_types", &type, 1);
  dequeue = finish(d);
}

static TF_Output endless_loop(void) {
  TF_Output start = constant(g, "start", float_scalar(1)), result;
  TF_WhileParams loop = TF_NewWhile(g, &start, 1, s);
  TF_Output zero = constant(loop.cond_graph, "zero", float_scalar(0));
  loop.cond_output = op(loop.cond_graph, "Greater", "goes_on", loop.cond_inputs[0], zero);
  loop.body_outputs[0] = op(loop.body_graph, "Sqrt", "root", loop.body_inputs[0], NONE);
  loop.name = "loop";
  TF_FinishWhile(&loop, s, &result);
  OK();
  return result;
}

static void fails(TF_Session* session, const TF_Buffer* options, TF_Output output, TF_Code code) {
  TF_Tensor* result = NULL;
  TF_SessionRun(session, options, NULL, NULL, 0, &output, &result, 1, NULL, 0, NULL, s);
  FAILS(code);
  CHECK(!result);
}

static void timeouts(void) {
  TF_Session* session = session_of(g);
  fails(session, &SOON, dequeue, TF_DEADLINE_EXCEEDED);
  perform(session, enqueue);
  NEAR(evaluate(session, dequeue, NONE, 0), 7);
  fails(session, &SOON, endless_loop(), TF_DEADLINE_EXCEEDED);
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, IMPATIENT.data, IMPATIENT.length, s);
  fails(TF_NewSession(g, options, s), NULL, dequeue, TF_DEADLINE_EXCEEDED);
}

static void* wait_in_vain(void* session) {
  s = TF_NewStatus();
  fails(session, NULL, dequeue, TF_CANCELLED);
  return NULL;
}

static void closing_wakes_a_run(void) {
  TF_Session* session = session_of(g);
  pthread_t thread;
  pthread_create(&thread, NULL, wait_in_vain, session);
  usleep(100000);
  TF_CloseSession(session, s);
  pthread_join(thread, NULL);
}

static void reset(void) {
  TF_Session* session = session_of(g);
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Reset(options, NULL, 0, s);
  OK();
  fails(session, NULL, named(g, "seven"), TF_CANCELLED);
  NEAR(once(g, named(g, "seven"), NONE, 0), 7);
  TF_SetTarget(options, "nowhere");
  TF_Reset(options, NULL, 0, s);
  FAILS(TF_NOT_FOUND);
}

int main(void) {
  s = TF_NewStatus();
  g = TF_NewGraph();
  add_queue();
  timeouts();
  closing_wakes_a_run();
  reset();
  return 0;
}
