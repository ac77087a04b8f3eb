/* Statuses, buffers, tensors and strings. */
#include <errno.h>

#include "check.h"

#ifndef TENSORFLOW_C_TF_TSTRING_H_
#error "Bindings choose their format of strings by this macro."
#endif

static int calls;
static void count_tensor(void* data, size_t len, void* arg) { calls += arg == &calls; }
static void count_buffer(void* data, size_t length) { calls++; }
static void visit(const char* key, const char* value, void* seen) { strcat(seen, value); }

static void statuses(void) {
  char seen[8] = "";
  SAME(TF_Message(s), "");
  TF_SetStatus(s, TF_CANCELLED, "stop");
  SAME(TF_Message(s), "stop");
  TF_SetPayload(s, "key", "a");
  TF_SetPayload(s, "key", "b");
  TF_ForEachPayload(s, visit, seen);
  SAME(seen, "b");
  FAILS(TF_CANCELLED);
  TF_SetStatusFromIOError(s, ENOENT, "some file");
  CHECK(strstr(TF_Message(s), "some file"));
  FAILS(TF_NOT_FOUND);
  TF_SetStatusFromIOError(s, ENOSPC, "disk");
  FAILS(TF_RESOURCE_EXHAUSTED);
  TF_DeleteStatus(NULL);
}

static void buffers(void) {
  TF_Buffer* b = TF_NewBufferFromString("a\0b", 3);
  CHECK(TF_GetBuffer(b).length == 3 && !memcmp(b->data, "a\0b", 3));
  TF_DeleteBuffer(b);
  b = TF_NewBuffer();
  CHECK(!b->data && !b->length);
  b->data_deallocator = count_buffer;
  calls = 0;
  TF_DeleteBuffer(b);
  TF_DeleteBuffer(NULL);
  CHECK(calls == 1);
}

static void tensors(void) {
  static float memory[32] __attribute__((aligned(64))) = {1, 2, 3, 4, 5, 6, 7};
  int64_t dims[] = {2, 3}, flat[] = {24};
  CHECK(TF_DataTypeSize(TF_HALF) == 2 && TF_DataTypeSize(TF_COMPLEX128) == 16);
  CHECK(TF_DataTypeSize(TF_STRING) == 0 && TF_DataTypeSize(TF_RESOURCE) == 0);
  CHECK(TF_DataTypeSize(TF_INT4) == 1);

  calls = 0;
  TF_Tensor* t = TF_NewTensor(TF_FLOAT, dims, 2, memory, 24, count_tensor, &calls);
  CHECK(TF_TensorData(t) == memory && TF_TensorIsAligned(t) && TF_TensorType(t) == TF_FLOAT);
  CHECK(TF_NumDims(t) == 2 && TF_Dim(t, 1) == 3 && TF_TensorElementCount(t) == 6);
  CHECK(TF_TensorByteSize(t) == 24 && !TF_TensorMaybeMove(t));
  TF_Tensor* bytes = TF_AllocateTensor(TF_UINT8, NULL, 0, 1);
  TF_TensorBitcastFrom(t, TF_UINT8, bytes, dims, 2, s);
  FAILS(TF_INVALID_ARGUMENT);
  TF_TensorBitcastFrom(t, TF_UINT8, bytes, flat, 1, s);
  OK();
  TF_DeleteTensor(t);
  CHECK(calls == 0 && TF_TensorData(bytes) == memory && TF_Dim(bytes, 0) == 24);
  TF_SetShape(bytes, (int64_t[]){4, 6}, 2);
  CHECK(TF_Dim(bytes, 1) == 6);
  TF_DeleteTensor(bytes);
  CHECK(calls == 1);

  t = TF_NewTensor(TF_FLOAT, dims, 2, memory + 1, 24, count_tensor, &calls);
  CHECK(calls == 2 && TF_TensorIsAligned(t) && ((float*)TF_TensorData(t))[5] == 7);
  TF_DeleteTensor(t);
  CHECK(!TF_NewTensor(TF_FLOAT, dims, 2, memory, 20, count_tensor, &calls) && calls == 3);
  TF_DeleteTensor(NULL);
  t = float_scalar(1);
  CHECK(TF_TensorMaybeMove(t) == t);
  TF_DeleteTensor(t);

#ifdef HEADRACE
  CHECK(!TF_NewTensor(99, dims, 2, memory, 24, count_tensor, &calls) && calls == 4);
  CHECK(!TF_NewTensor(TF_FLOAT, NULL, 2, memory, 24, count_tensor, &calls) && calls == 5);
  CHECK(!TF_AllocateTensor(TF_FLOAT, (int64_t[]){-1}, 1, 4));
  CHECK(!TF_AllocateTensor(TF_FLOAT, dims, 2, (size_t)-1));
  TF_DeleteTensor(t);
  CHECK(TF_NumDims(t) == -1 && !TF_TensorData(NULL) && calls == 5);
#endif
}

static void strings(void) {
  const char* text = "a string that is too long for the struct";
  TF_TString a, b;
  CHECK(sizeof a == 24);
  TF_StringInit(&a);
  TF_TString_Init(&b);
  TF_StringCopy(&a, text, 22);
  CHECK(TF_StringGetType(&a) == TF_TSTR_SMALL && TF_TString_GetSize(&a) == 22);
  TF_TString_AppendN(&a, text + 22, strlen(text) - 22);
  CHECK(TF_StringGetType(&a) == TF_TSTR_LARGE && TF_StringGetCapacity(&a) == 47);
  SAME(TF_StringGetDataPointer(&a), text);
  TF_TString_Move(&b, &a);
  CHECK(TF_StringGetSize(&a) == 0 && TF_StringGetSize(&b) == strlen(text));
  TF_TString_Assign(&a, &b);
  TF_TString_Resize(&b, 1, 0);
  TF_TString_Resize(&b, 3, '!');
  TF_TString_Append(&a, &b);
  SAME(TF_TString_GetDataPointer(&a) + strlen(text), "a!!");
  TF_StringAssignView(&a, text, 8);
  CHECK(TF_TString_GetType(&a) == TF_TSTR_VIEW && TF_TString_GetDataPointer(&a) == text);
  TF_TString_GetMutableDataPointer(&a)[0] = 'A';
  SAME(TF_TString_GetDataPointer(&a), "A string");
  TF_StringDealloc(&a);
  TF_TString_Dealloc(&b);
}

int main(void) {
  s = TF_NewStatus();
  statuses();
  buffers();
  tensors();
  strings();
  TF_DeleteStatus(s);
  return 0;
}
