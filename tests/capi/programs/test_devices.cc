// Several CPUs, packed handles, custom devices, and memory that is lent.
#include <string>

#include "eager.h"
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api_experimental.h"
#include "tensorflow/c/eager/dlpack.h"
#ifdef HEADRACE
#include "headrace/tape.h"
#endif

#define CUSTOM "/job:localhost/replica:0/task:0/device:CUSTOM:0"

static void two_cpus() {
  Handle two = number(2), there = run_on("/device:CPU:1", "Neg", two, nullptr);
  SAME(TFE_TensorHandleDeviceName(there, s), CPU1);
  SAME(TFE_TensorHandleDeviceType(there, s), "CPU");
  CHECK(TFE_TensorHandleDeviceID(there, s) == 1);
  GIVES(run("Mul", two, there), -4);
  CHECK(TFE_ContextGetDevicePlacementPolicy(ctx) == TFE_DEVICE_PLACEMENT_SILENT);
  TFE_ContextSetThreadLocalDevicePlacementPolicy(ctx, TFE_DEVICE_PLACEMENT_EXPLICIT);
  CHECK(TFE_ContextGetDevicePlacementPolicy(ctx) == TFE_DEVICE_PLACEMENT_EXPLICIT);
  run("Mul", two, there);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_ContextSetThreadLocalDevicePlacementPolicy(ctx, TFE_DEVICE_PLACEMENT_SILENT);
  run_on("/device:GPU:0", "Neg", two, nullptr);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_ContextSetSoftDevicePlacement(ctx, 1, s);
  GIVES(run_on("/device:GPU:0", "Neg", two, nullptr), -2);
  TFE_ContextSetSoftDevicePlacement(ctx, 0, s);
}

static void packed_variables() {
  Handle copies[] = {variable("copy", CPU0), variable("copy", CPU1)};
  run("AssignVariableOp", copies[0], number(1)), run("AssignVariableOp", copies[1], number(20));
  int count = 2;
  Handle packed = TFE_CreatePackedTensorHandle(ctx, copies, &count, s);
  SAME(TFE_TensorHandleDeviceName(packed, s), "/job:localhost/replica:0/task:0/device:COMPOSITE:0");
  CHECK(!TFE_TensorHandleResolve(packed, s));
  FAILS(TF_INVALID_ARGUMENT);

  TF_Graph* graph = TF_NewGraph();
  TF_OperationDescription* d = TF_NewOperation(graph, "Placeholder", "v");
  TF_SetAttrType(d, "dtype", TF_RESOURCE);
  TF_Output v = {TF_FinishOperation(d, s), 0}, reads[2];
  for (int i : {0, 1}) {
    d = TF_NewOperation(graph, "ReadVariableOp", i ? "second" : "first");
    TF_AddInput(d, v);
    TF_SetAttrType(d, "dtype", TF_FLOAT);
    TF_SetDevice(d, i ? CPU1 : CPU0);
    reads[i] = {TF_FinishOperation(d, s), 0};
  }
  add_function("sum_of_copies", graph, 1, &v, node(graph, "AddV2", &reads[0], &reads[1]));
  GIVES(run("sum_of_copies", packed, nullptr), 21);
}

static int returned;

static void device_memory() {
  alignas(64) static float values[] = {1, 2};
  int64_t dims[] = {2};
  auto lend = [&](const char* device) {
    return TFE_NewTensorHandleFromDeviceMemory(
        ctx, device, TF_FLOAT, dims, 1, values, 8, [](void*, size_t, void*) { returned++; },
        nullptr, s);
  };
  returned = 0;
  Handle h = lend(CPU0);
  CHECK(TFE_TensorHandleDevicePointer(h, s) == values &&
        TFE_TensorHandleDeviceMemorySize(h, s) == 8);
  GIVES(run("Neg", h, nullptr), -2);
  CHECK(returned == 0);
  TFE_DeleteTensorHandle(h);
  CHECK(returned == 1 && !lend("GPU:0") && returned == 2);
  FAILS(TF_INVALID_ARGUMENT);
}

// The layout of DLPack's DLManagedTensor.
struct Managed {
  void* data;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t offset;
  void* owner;
  void (*deleter)(Managed*);
};

static void dlpack() {
  alignas(64) static float values[] = {1, 2, 3, 4};
  int64_t shape[] = {2, 2}, by_columns[] = {1, 2};
  Managed lent = {values, 1,     0,          2, 2,       32,
                  1,      shape, by_columns, 0, nullptr, [](Managed*) { returned++; }};
  returned = 0;
  CHECK(!tensorflow::TFE_HandleFromDLPack(&lent, s, ctx) && returned == 0);
  FAILS(TF_INVALID_ARGUMENT);
  lent.strides = nullptr;
  Handle h = tensorflow::TFE_HandleFromDLPack(&lent, s, ctx);
  GIVES(run("MatMul", h, h), 22);
  auto* device = static_cast<int32_t*>(tensorflow::TFE_GetDLDevice(h, s));
  CHECK(device[0] == 1 && device[1] == 0);
  free(device);
  auto* back = static_cast<Managed*>(tensorflow::TFE_HandleToDLPack(h, s));
  TFE_DeleteTensorHandle(h);
  CHECK(back->data == values && back->rank == 2 && back->bits == 32 && returned == 0);
  tensorflow::TFE_CallDLManagedTensorDeleter(back);
  CHECK(returned == 1);
#ifdef HEADRACE
  CHECK(!tensorflow::TFE_HandleToDLPack(variable("", ""), s));
  FAILS(TF_INVALID_ARGUMENT);
#endif
}

// A device that wraps handles of the CPU, and notes what it is asked.
static std::string events;
static int wrappers, devices_deleted;

static Handle wrap(Handle inner, TF_Status* status, const char* device = CUSTOM) {
  TFE_CustomDeviceTensorHandleMethods methods;
  methods.num_dims = [](void* h, TF_Status* s) { return TFE_TensorHandleNumDims(Handle(h), s); };
  methods.dim = [](void* h, int i, TF_Status* s) { return TFE_TensorHandleDim(Handle(h), i, s); };
  methods.deallocator = [](void* h) { TFE_DeleteTensorHandle(Handle(h)), wrappers--; };
  wrappers++;
  return TFE_NewCustomDeviceTensorHandle(ctx, device, TFE_TensorHandleDataType(inner), inner,
                                         methods, status);
}

static Handle unwrap(Handle h, TF_Status* status) {
  if (strcmp(TFE_TensorHandleDeviceName(h, status), CUSTOM)) return h;
  return Handle(TFE_TensorHandleDevicePointer(h, status));
}

static TFE_CustomDevice wrapping_device() {
  TFE_CustomDevice device;
  device.copy_tensor_to_device = [](TFE_Context*, Handle h, TF_Status* status, void*) {
    events += "in ";
    return wrap(TFE_TensorHandleCopySharingTensor(h, status), status);
  };
  device.copy_tensor_from_device = [](TFE_Context* ctx, Handle h, const char* to, TF_Status* status,
                                      void*) {
    events += "out ";
    return TFE_TensorHandleCopyToDevice(unwrap(h, status), ctx, to, status);
  };
  device.execute = [](const TFE_Op* original, int* count, Handle* outputs, TF_Status* status,
                      void*) {
    std::string name = TFE_OpGetName(original, status);
    events += name + (*TFE_OpGetDevice(original, status) ? "! " : " ");
    if (name == "Exp") return TF_SetStatus(status, TF_DATA_LOSS, "The device refuses.");
    TFE_Op* op = TFE_NewOp(TFE_OpGetContext(original, status), name.c_str(), status);
    TFE_OpAddAttrs(op, TFE_OpGetAttrs(original));
    for (int i = 0; i < TFE_OpGetFlatInputCount(original, status); i++)
      TFE_OpAddInput(op, unwrap(TFE_OpGetFlatInput(original, i, status), status), status);
    TFE_Execute(op, outputs, count, status);
    TFE_DeleteOp(op);
    for (int i = 0; i < *count && !TF_GetCode(status); i++) outputs[i] = wrap(outputs[i], status);
  };
  device.pack = [](TFE_Context*, Handle* handles, int count, TF_Status* status, void*) {
    events += "pack ";
    return TFE_TensorHandleCopySharingTensor(handles[count - 1], status);
  };
  device.shall_pin_to_this_device = [](const TFE_Op* op, TF_Status* status) {
    return strcmp(TFE_OpGetName(op, status), "Abs") != 0;
  };
  device.delete_device = [](void* count) { ++*static_cast<int*>(count); };
  return device;
}

static float take_off(Handle h) {
  OK();
  SAME(TFE_TensorHandleDeviceName(h, s), CUSTOM);
  float value = take(TFE_TensorHandleCopyToDevice(h, ctx, CPU0, s));
  TFE_DeleteTensorHandle(h);
  return value;
}
#define HAPPENED(expected) \
  (check(events == expected, events.c_str(), __FILE__, __LINE__), events.clear())

static void gradient_of_a_call(Handle x) {
#ifdef HEADRACE
  TF_AbstractTensor *source = (TF_AbstractTensor*)x, *slope;
  HR_Tape* tape = HR_NewTape((TF_ExecutionContext*)ctx, s);
  HR_TapeWatch(tape, source, s);
  Handle y = run("square", x, nullptr);
  OK();
  HR_TapeGradient(tape, (TF_AbstractTensor*)y, nullptr, 1, &source, &slope, s);
  CHECK(take_off(Handle(slope)) == -6 && take_off(y) == 9);
  HR_DeleteTape(tape);
  events.clear();
#endif
}

static void custom_device() {
  devices_deleted = 0;
  TFE_RegisterCustomDevice(ctx, wrapping_device(), "CUSTOM:0", &devices_deleted, s);
  FAILS(TF_INVALID_ARGUMENT);
  TFE_RegisterCustomDevice(ctx, wrapping_device(), CPU0, &devices_deleted, s);
  FAILS(TF_ALREADY_EXISTS);
  TFE_RegisterCustomDevice(ctx, wrapping_device(), CUSTOM, &devices_deleted, s);
  CHECK(devices_deleted == 2 && TFE_IsCustomDevice(ctx, CUSTOM));

  Handle plain = number(-3), x = TFE_TensorHandleCopyToDevice(plain, ctx, CUSTOM, s);
  CHECK(TFE_TensorHandleNumDims(x, s) == 0 && take_off(run("Mul", plain, x)) == 9);
  CHECK(take_off(run_on(CUSTOM, "Neg", plain, nullptr)) == 3);
  HAPPENED("in Mul out Neg! out ");
  GIVES(run_on(CPU0, "Neg", x, nullptr), 3);
  GIVES(run("Abs", x, nullptr), 3);
  HAPPENED("Neg! out out ");
  run("Exp", x, nullptr);
  FAILS(TF_DATA_LOSS);

  Handle both[] = {plain, x};
  TFE_Op* op = op_on("AddN", nullptr, nullptr);
  TFE_OpAddInputList(op, both, 2, s);
  add_on_itself("square", "Mul");
  int count = 2;
  CHECK(take_off(finish(op)) == -6 && take_off(run("square", x, nullptr)) == 9);
  TFE_DeleteTensorHandle(TFE_CreatePackedTensorHandle(ctx, both, &count, s));
  HAPPENED("Exp AddN out square out pack ");
  gradient_of_a_call(x);

  Handle v = variable("custom", CUSTOM);
  run("AssignVariableOp", v, plain);
  CHECK(take_off(read_variable(v)) == -3);
  HAPPENED("VarHandleOp! AssignVariableOp ReadVariableOp out ");

  CHECK(!wrap(number(1), s, CPU1));
  FAILS(TF_INVALID_ARGUMENT);
  for (Handle h : {x, v}) TFE_DeleteTensorHandle(h);
  TFE_ContextAsyncWait(ctx, s);
  CHECK(wrappers == 0);
}

int main() {
  start(TF_CreateConfig(0, 0, 2), 0);
  two_cpus();
  packed_variables();
  device_memory();
  dlpack();
  for (int is_async : {0, 1}) {
    if (is_async) start(nullptr, 1);
    custom_device();
    TFE_DeleteContext(ctx);
    CHECK(devices_deleted == 3);
  }
}
