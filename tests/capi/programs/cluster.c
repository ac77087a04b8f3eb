/* Two servers and their client in one process, on the ports argv[1] to argv[3] of loopback. */
#include "eager.h"
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api_experimental.h"

#define TASK(n) "/job:worker/replica:0/task:" #n
#define CPU(n) TASK(n) "/device:CPU:0"
static char** ports;

static TF_Buffer* definition(int task, int task_count) {
  char text[512];
  int end =
      sprintf(text, "job_name: 'worker' task_index: %d cluster { job { name: 'worker' ", task);
  for (int i = 0; i < task_count; i++)
    end += sprintf(text + end, "tasks { key: %d value: '127.0.0.1:%s' } ", i, ports[i]);
  strcpy(text + end, "} } protocol: 'grpc'");
  TF_Buffer* buffer = TFE_GetServerDef(text, s);
  OK();
  return buffer;
}

static TF_Server* serve(int task) {
  TF_Buffer* own = definition(task, 3);
  TF_Server* server = TF_NewServer(own->data, own->length, s);
  OK();
  TF_ServerStart(server, s);
  CHECK(strstr(TF_ServerTarget(server), ports[task]));
  return server;
}

int main(int argc, char** argv) {
  ports = argv + 1;
  start(NULL, 0);
  TF_Buffer *two = definition(0, 2), *three = definition(0, 3);
  TFE_ContextUpdateServerDef(ctx, 0, two->data, two->length, s);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_ContextSetServerDefWithTimeout(ctx, 0, two->data, two->length, 200, s, false);
  FAILS(TF_UNAVAILABLE);

  TF_Server* first = serve(1);
  TFE_ContextSetServerDef(ctx, 0, two->data, two->length, s);
  OK();
  CHECK(TFE_GetContextId(ctx) && TF_DeviceListCount(TFE_ContextListDevices(ctx, s)) == 2);
  Handle local = number(3), remote = run_on(CPU(1), "Neg", local, NULL), v = variable("v", CPU(1));
  SAME(TFE_TensorHandleDeviceName(local, s), CPU(0));
  SAME(TFE_TensorHandleDeviceName(remote, s), CPU(1));
  run("AssignVariableOp", v, remote);
  add_on_itself("square", "Mul");
  GIVES(run_on(CPU(1), "square", remote, NULL), 9);

  TF_Server* second = serve(2);
  TFE_ContextUpdateServerDef(ctx, 0, three->data, three->length, s);
  GIVES(
      run_on(CPU(2), "Mul", read_variable(v), TFE_TensorHandleCopyToDevice(local, ctx, CPU(2), s)),
      -9);
  CHECK(TFE_ContextCheckAlive(ctx, TASK(2), s));
  TF_ServerStop(second, s);
  TF_ServerJoin(second, s);
  CHECK(!TFE_ContextCheckAlive(ctx, TASK(2), s) && TFE_ContextCheckAlive(ctx, TASK(1), s));
  TFE_TensorHandleResolve(run_on(CPU(2), "Neg", local, NULL), s);
  CHECK(TF_GetCode(s) != TF_OK);

  TFE_DeleteContext(ctx);
  SAME(TFE_TensorHandleDeviceName(number(1), s), CPU0);
  TF_DeleteServer(first), TF_DeleteServer(second);
  return 0;
}
