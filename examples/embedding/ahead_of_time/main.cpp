// Calls a kernel that was generated while building. The program needs only the CUDA runtime.

#include "row_norms.h"

#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <vector>

static void check(cudaError_t status) {
  if (status == cudaSuccess)
    return;
  std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

int main() {
  constexpr int64_t kRows = 3, kColumns = 100;
  std::vector<float> x, norms(kRows);
  for (float value : {1.0F, -2.0F, 3.0F})
    x.insert(x.end(), kColumns, value);

  float *deviceX = nullptr, *deviceNorms = nullptr;
  void *workspace = nullptr;
  check(cudaMalloc(&deviceX, x.size() * sizeof(float)));
  check(cudaMalloc(&deviceNorms, kRows * sizeof(float)));
  check(cudaMalloc(&workspace, row_norms_workspace_bytes(kRows)));
  check(cudaMemcpy(deviceX, x.data(), x.size() * sizeof(float), cudaMemcpyHostToDevice));

  check(row_norms(deviceX, /*scale=*/0.5F, deviceNorms, kRows, workspace, /*stream=*/nullptr));

  check(cudaMemcpy(norms.data(), deviceNorms, kRows * sizeof(float), cudaMemcpyDeviceToHost));
  std::printf("%g %g %g\n", norms[0], norms[1], norms[2]);
  check(cudaFree(deviceX));
  check(cudaFree(deviceNorms));
  check(cudaFree(workspace));
}
