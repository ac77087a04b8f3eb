/* For the programs that watch memory. */
#ifndef MEMORY_H
#define MEMORY_H
#include <unistd.h>

#include "check.h"

static long returned;
static void give_back(void* data, size_t len, void* arg) { free(data), returned++; }

/* A vector of one value, in memory whose return is counted. */
static TF_Tensor* lent_floats(float value) {
  float* data;
  CHECK(!posix_memalign((void**)&data, 64, 1024));
  for (int j = 0; j < 256; j++) data[j] = value;
  return TF_NewTensor(TF_FLOAT, (int64_t[]){256}, 1, data, 1024, give_back, NULL);
}

static long resident(void) {
  long pages = 0;
  FILE* file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE) / 1024;
}
#endif
