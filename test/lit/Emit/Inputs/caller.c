// Calls two launchers from C, in ways that they answer without a GPU.
#include "names.h"
#include "product.h"

#include <stdio.h>

static void callProduct(const char *label, int64_t rows, int64_t depth, void *workspace) {
  const cudaError_t status = product(NULL, NULL, 1, NULL, NULL, rows, depth, 0, workspace, NULL);
  printf("%s: %s, %zu bytes\n", label, cudaGetErrorName(status),
         product_workspace_bytes(rows, depth));
}

int main(void) {
  char workspace[1];
  callProduct("negative", 4, -1, workspace);
  callProduct("too few rows", 2, 8, workspace);
  callProduct("overflow", INT64_MAX, 8, workspace);
  callProduct("overflow beside a zero", INT64_MAX, 0, workspace);
  callProduct("grid", (int64_t)1 << 41, 8, workspace);
  callProduct("no workspace", 4, 8, NULL);
  printf("other file: %s, %zu bytes\n",
         cudaGetErrorName(stream(NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL)),
         stream_workspace_bytes(5));
  return 0;
}
