/* Assertions for the test programs, which share one status for each thread. */
#ifndef CHECK_H
#define CHECK_H
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

static __thread TF_Status* s;

static void check(int holds, const char* what, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s does not hold. Status %d: %s\n", file, line, what,
          s ? (int)TF_GetCode(s) : 0, s ? TF_Message(s) : "");
  exit(1);
}

#define CHECK(condition) check(!!(condition), #condition, __FILE__, __LINE__)
#define OK() CHECK(TF_GetCode(s) == TF_OK)
/* TensorFlow does not always clear the status on success, so this does. */
#define FAILS(code) (CHECK(TF_GetCode(s) == (code) && *TF_Message(s)), TF_SetStatus(s, TF_OK, ""))
#define NEAR(a, b) CHECK(fabs((double)(a) - (double)(b)) <= 1e-5 * (1 + fabs((double)(b))))
#define SAME(a, b) CHECK(strcmp(a, b) == 0)

static TF_Tensor* tensor_of(TF_DataType dtype, int rank, const int64_t* dims, const void* values) {
  size_t size = TF_DataTypeSize(dtype);
  for (int i = 0; i < rank; i++) size *= dims[i];
  TF_Tensor* t = TF_AllocateTensor(dtype, dims, rank, size);
  memcpy(TF_TensorData(t), values, size);
  return t;
}
static TF_Tensor* float_scalar(float value) { return tensor_of(TF_FLOAT, 0, NULL, &value); }
static TF_Tensor* int_scalar(int32_t value) { return tensor_of(TF_INT32, 0, NULL, &value); }
#endif
