// Executors, cancellation, and several threads in one context.
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "eager.h"
#include "tensorflow/c/eager/c_api_experimental.h"

static void errors_stay_until_cleared() {
  TFE_Executor *original = TFE_ContextGetExecutorForThread(ctx),
               *queue = TFE_NewExecutor(true, true, 4);
  CHECK(!TFE_ExecutorIsAsync(original) && TFE_ExecutorIsAsync(queue));
  TFE_ContextSetExecutorForThread(ctx, queue);
  Handle one = number(1), total = variable("total", "");
  run("AssignVariableOp", total, one);
  for (int i = 0; i < 50; i++) run("AssignAddVariableOp", total, one);
  GIVES(read_variable(total), 51);

  Handle spoilt = run("MatMul", one, one);
  OK();
  CHECK(TFE_TensorHandleDataType(spoilt) == TF_FLOAT);
  TFE_ExecutorWaitForAllPendingNodes(queue, s);
  FAILS(TF_INVALID_ARGUMENT);
  run("Neg", one, nullptr);
  FAILS(TF_INVALID_ARGUMENT);
  std::thread([&] {
    s = TF_NewStatus();
    GIVES(run("Neg", one, nullptr), -1);
  }).join();
  TFE_ExecutorClearError(queue);
  GIVES(run("Neg", one, nullptr), -1);
  TFE_TensorHandleNumDims(spoilt, s);
  FAILS(TF_INVALID_ARGUMENT);

  run("MatMul", one, one);
  TFE_ContextAsyncWait(ctx, s);
  FAILS(TF_INVALID_ARGUMENT);
  GIVES(run("Neg", one, nullptr), -1);
  TFE_ContextSetExecutorForThread(ctx, original);
  run("MatMul", one, one);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_DeleteExecutor(queue);
  TFE_DeleteExecutor(original);
}

static void callbacks_run_once() {
  static TFE_CancellationManager* manager = TFE_NewCancellationManager();
  int calls = 0;
  TFE_CancelCallback count = {[](void* calls) {
                                CHECK(TFE_CancellationManagerIsCancelling(manager));
                                ++*static_cast<int*>(calls);
                              },
                              &calls};
  TFE_CancellationToken kept = TFE_CancellationManagerGetToken(manager),
                        dropped = TFE_CancellationManagerGetToken(manager);
  CHECK(TFE_CancellationManagerRegisterCallback(manager, kept, &count, "kept"));
  CHECK(TFE_CancellationManagerRegisterCallback(manager, dropped, &count, "dropped"));
  CHECK(TFE_CancellationManagerTryDeregisterCallback(manager, dropped));
  CHECK(!TFE_CancellationManagerIsCancelled(manager));
  TFE_CancellationManagerStartCancel(manager);
  TFE_CancellationManagerStartCancel(manager);
  CHECK(TFE_CancellationManagerIsCancelled(manager) &&
        !TFE_CancellationManagerIsCancelling(manager));
  CHECK(!TFE_CancellationManagerRegisterCallback(manager, dropped, &count, "late"));
  CHECK(!TFE_CancellationManagerDeregisterCallback(manager, kept));
  TFE_DeleteCancellationManager(manager);
  CHECK(calls == 1);
}

// The op would never end by itself, so it does not matter whether it has started when it is
// cancelled.
static void check_cancelled(TFE_Op* op) {
  TFE_CancellationManager* manager = TFE_NewCancellationManager();
  TFE_OpSetCancellationManager(op, manager, s);
  std::thread canceller([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    TFE_CancellationManagerStartCancel(manager);
  });
  finish(op);
  if (TF_GetCode(s) == TF_OK) TFE_ContextAsyncWait(ctx, s);
  FAILS(TF_CANCELLED);
  canceller.join();
  TFE_DeleteCancellationManager(manager);
}

static void endless_ops_can_be_cancelled() {
  TF_DataType type = TF_FLOAT;
  TFE_Op* op = op_on("FIFOQueueV2", nullptr, nullptr);
  TFE_OpSetAttrTypeList(op, "component_types", &type, 1);
  op = op_on("QueueDequeueV2", finish(op), nullptr);
  TFE_OpSetAttrTypeList(op, "component_types", &type, 1);
  check_cancelled(op);

  add_on_itself("holds", "Equal"), add_on_itself("same", "Maximum");
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = node(graph, "Placeholder", nullptr, nullptr);
  TF_OperationDescription* loop = TF_NewOperation(graph, "While", "loop");
  TF_AddInputList(loop, &x, 1);
  TF_SetAttrFuncName(loop, "cond", "holds", 5);
  TF_SetAttrFuncName(loop, "body", "same", 4);
  add_function("spin", graph, 1, &x, {TF_FinishOperation(loop, s), 0});
  check_cancelled(op_on("spin", number(1), nullptr));
}

static void threads_share_a_context() {
  const int kThreads = 4, kSteps = 100;
  static std::atomic<int> freed;
  freed = 0;
  add_on_itself("twice", "AddV2");
  Handle total = variable("sum", "");
  run("AssignVariableOp", total, number(0));
  std::vector<std::thread> threads;
  for (int i = 0; i < kThreads; i++) {
    threads.emplace_back([&] {
      s = TF_NewStatus();
      for (int step = 0; step < kSteps; step++) {
        float* one = static_cast<float*>(aligned_alloc(64, 64));
        *one = 1;
        auto release = [](void* data, size_t, void*) { free(data), ++freed; };
        Handle x = handle_of(TF_NewTensor(TF_FLOAT, nullptr, 0, one, 4, release, nullptr));
        Handle two = run("twice", x, nullptr);
        run("AssignAddVariableOp", total, two);
        OK();
        TFE_DeleteTensorHandle(x), TFE_DeleteTensorHandle(two);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  GIVES(read_variable(total), 2 * kThreads * kSteps);
  CHECK(freed == kThreads * kSteps);
}

// Bindings keep their context in such an object, which is destroyed after the library's own are.
static struct AtExit {
  ~AtExit() { TFE_DeleteContext(ctx); }
} at_exit;

int main() {
  callbacks_run_once();
  for (int is_async : {0, 1}) {
    start(nullptr, is_async);
    if (!is_async) errors_stay_until_cleared();
    threads_share_a_context();
    endless_ops_can_be_cancelled();
    if (!is_async) TFE_DeleteContext(ctx);
  }
}
