/* Compiles a spec while running, and launches it: on the GPU, or on the emulator without one. */

#include <cuda_runtime_api.h>
#include <fusec/fusec.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char spec[] = "kernel centre(x: f32[N, C]) {\n"
                           "  return x - mean(x, dim=1, keepdim=true)\n"
                           "}\n";

static int gpus;

static void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(fusec_status status) {
  if (status != FUSEC_OK)
    fail(fusec_last_error());
}

static void checkCuda(cudaError_t status) {
  if (status != cudaSuccess)
    fail(cudaGetErrorString(status));
}

/* Memory that the kernel can reach. It lasts until the program ends. */
static void *allocate(size_t bytes) {
  void *memory = NULL;
  if (gpus)
    checkCuda(cudaMalloc(&memory, bytes));
  else if (bytes && !(memory = malloc(bytes)))
    fail("out of memory");
  return memory;
}

static void copy(void *to, const void *from, size_t bytes) {
  if (gpus)
    checkCuda(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  else
    memcpy(to, from, bytes);
}

int main(void) {
  if (cudaGetDeviceCount(&gpus) != cudaSuccess)
    gpus = 0;

  float values[] = {1, 2, 6, 10, 20, 60};
  int64_t shape[] = {2, 3};
  DLTensor x = {.data = allocate(sizeof values),
                .device = {gpus ? kDLCUDA : kDLCPU, 0},
                .ndim = 2,
                .dtype = {kDLFloat, 32, 1},
                .shape = shape};
  copy(x.data, values, sizeof values);

  fusec_kernel *kernel;
  fusec_plan *plan;
  size_t bytes;
  check(fusec_compile(spec, strlen(spec), NULL, &kernel));
  check(fusec_plan_create(kernel, &x, 1, &plan));
  check(fusec_workspace_bytes(plan, &x, 1, NULL, 0, &bytes));

  DLTensor y = *fusec_plan_result(plan, 0);
  y.data = allocate(y.shape[0] * y.shape[1] * sizeof(float));
  check(fusec_launch(plan, &x, 1, &y, 1, /*seed=*/0, allocate(bytes), bytes, /*stream=*/NULL));

  copy(values, y.data, sizeof values);
  printf("%g %g %g, %g %g %g\n", values[0], values[1], values[2], values[3], values[4], values[5]);
  fusec_plan_destroy(plan);
  fusec_kernel_destroy(kernel);
  return 0;
}
