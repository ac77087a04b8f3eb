/* Finds the square root of 2 by gradient descent on (x * x - 2)^2, one op at a time. */
#include <headrace/tape.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensorflow/c/c_api_experimental.h>

static TF_Status* status;
static TF_ExecutionContext* context;

static TF_AbstractTensor* number(float value) {
  TFE_TensorHandle* h = TFE_NewTensorHandleFromScalar(TF_FLOAT, &value, sizeof value, status);
  return TF_CreateAbstractTensorFromEagerTensor(h, status);
}

static TF_AbstractTensor* apply(const char* type, TF_AbstractTensor* a, TF_AbstractTensor* b) {
  TF_AbstractOp* op = TF_NewAbstractOp(context);
  TF_OutputList* outputs = TF_NewOutputList();
  TF_AbstractOpSetOpType(op, type, status);
  TF_ExecuteOperation(op, 2, (TF_AbstractTensor*[]){a, b}, outputs, status);
  if (TF_GetCode(status) != TF_OK) fprintf(stderr, "%s\n", TF_Message(status)), exit(1);
  TF_AbstractTensor* result = TF_OutputListGet(outputs, 0);
  TF_DeleteOutputList(outputs);
  TF_DeleteAbstractOp(op);
  return result;
}

int main(void) {
  status = TF_NewStatus();
  context = TF_NewEagerExecutionContext(TFE_NewContextOptions(), status);
  TF_AbstractTensor *x = number(1), *two = number(2), *rate = number(0.05f);
  for (int step = 0; step < 20; step++) {
    HR_Tape* tape = HR_NewTape(context, status);
    HR_TapeWatch(tape, x, status);
    TF_AbstractTensor *square = apply("Mul", x, x), *change;
    TF_AbstractTensor* loss = apply("SquaredDifference", square, two);
    HR_TapeGradient(tape, loss, rate, 1, &x, &change, status);
    HR_DeleteTape(tape);
    TF_AbstractTensor* used[] = {x, square, loss, change};
    x = apply("Sub", x, change);
    for (int i = 0; i < 4; i++) TF_DeleteAbstractTensor(used[i]);
  }
  TF_Tensor* root = TFE_TensorHandleResolve(TF_AbstractTensorGetEagerTensor(x, status), status);
  printf("%.4f\n", *(float*)TF_TensorData(root));
  return 0;
}
