#include "Runtime/Executable.h"

#include "Runtime/Shapes.h"
#include "Support/Failure.h"
#include "Support/Host.h"

#include "llvm/ADT/STLExtras.h"

#include <array>

using namespace llvm;

namespace fusec {

constexpr size_t kMapRank = TensorMapPlan::kRank;
/// A kernel's arguments have 4 KB in all, so no more maps than this fit.
constexpr size_t kMaxMaps = 4096 / sizeof(CUtensorMap);

static CUtensorMapDataType mapDataType(const TensorMapPlan &plan) {
  if (plan.element == ElementType::F32)
    return plan.roundToTf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  return plan.element == ElementType::F16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                          : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

/// The driver describes no empty tensor, and no kernel reads one.
static Error encodeMap(const CudaDriver &driver, const TensorMapPlan &plan, CUdeviceptr address,
                       ArrayRef<int64_t> dims, bool aligned, CUtensorMap &map) {
  if (plan.sides.empty() || plan.sides.size() > kMapRank)
    return fail(Fault::Internal, "a tensor map has {0} axes", plan.sides.size());
  const int64_t bytes = bytesOf(plan.element);
  std::array<cuuint64_t, kMapRank> sizes{}, strides{};
  std::array<cuuint32_t, kMapRank> box{}, steps{};
  map.opaque[0] = address += plan.offset * bytes;
  for (size_t axis = 0; axis < kMapRank; ++axis) {
    auto read = [&](Size MapSide::*field, int64_t spare) {
      return axis < plan.sides.size() ? (plan.sides[axis].*field).evaluate(dims).value_or(0)
                                      : spare;
    };
    const int64_t stride = read(&MapSide::stride, 0), count = read(&MapSide::box, 1);
    const int64_t step = axis < plan.sides.size() ? plan.sides[axis].step : 1;
    map.opaque[1 + 3 * axis] = sizes[axis] = read(&MapSide::size, 1);
    if (sizes[axis] == 0)
      return Error::success();
    // Kernels address a map with `int`s.
    if (sizes[axis] > INT32_MAX)
      return fail(Fault::Input, "the sizes are too large: a matrix has an axis of {0}",
                  sizes[axis]);
    map.opaque[2 + 3 * axis] = stride;
    map.opaque[3 + 3 * axis] = count + (step << 16);
    strides[axis] = stride * bytes;
    box[axis] = count * step;
    steps[axis] = step;
  }
  if (!aligned)
    return Error::success();
  const bool swizzles = box[0] * bytes == TensorMapPlan::kSwizzledBytes;
  // The driver takes no stride for adjacent elements.
  return driver.check(driver.cuTensorMapEncodeTiled(
                          &map, mapDataType(plan), kMapRank, reinterpret_cast<void *>(address),
                          sizes.data(), &strides[1], box.data(), steps.data(),
                          CU_TENSOR_MAP_INTERLEAVE_NONE,
                          swizzles ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
                          CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                      "describe a tensor to the copy engine");
}

/// The argument's bits. The driver reads as many of the low bytes as the kernel declares.
static Expected<uint64_t> resolve(const Argument &argument, const LaunchPlan &plan,
                                  const DeviceCall &call) {
  switch (argument.source) {
  case Argument::Source::Param:
    return call.params[argument.index];
  case Argument::Source::Result:
    return call.results[argument.index];
  case Argument::Source::Dim:
    return call.dims[argument.index];
  case Argument::Source::Seed:
    return call.seed;
  case Argument::Source::Buffer:
    break;
  }
  Expected<int64_t> offset = evaluateSize(plan.buffers[argument.index].offset, call.dims);
  if (!offset)
    return offset.takeError();
  return alignTo(call.workspace, kWorkspaceAlignment) + *offset;
}

std::string variantName(const KernelLaunch &kernel, bool aligned) {
  if (!kernel.hasVariants())
    return kernel.name;
  return kernel.name + (aligned ? "<true>" : "<false>");
}

Expected<const KernelBinary &> compileKernel(const Program &program, size_t index, bool aligned,
                                             const Gpu &gpu, KernelCompiler &compiler) {
  Expected<std::string> arch = gpu.binaryArch(program.plan.arch);
  if (!arch)
    return arch.takeError();
  return compiler.compile(program.units[index], variantName(program.plan.kernels[index], aligned),
                          *arch);
}

Expected<std::unique_ptr<Executable>> Executable::load(const Program &program, const Gpu &gpu,
                                                       KernelCompiler &compiler) {
  std::unique_ptr<Executable> executable(new Executable(program, gpu, compiler));
  size_t count = program.plan.kernels.size();
  if (Error error = tryEachInParallel(
          count, [&](size_t index) { return executable->binary(index).takeError(); }))
    return error;
  for (auto [index, kernel] : enumerate(program.plan.kernels)) {
    Expected<const LoadedKernel &> loaded = executable->variant(index, /*aligned=*/true);
    if (!loaded)
      return loaded.takeError();
    if (kernel.cluster > 1)
      if (Error error = loaded->checkCluster(gpu, kernel.cluster, kernel.threads))
        return error;
  }
  return executable;
}

Expected<const LoadedKernel &> Executable::variant(size_t index, bool aligned) const {
  const KernelLaunch &kernel = program.plan.kernels[index];
  return variants[2 * index + aligned].get(gpu, kernel.name, kernel.sharedBytes,
                                           [&] { return binary(index, aligned); });
}

Error Executable::launchKernel(size_t index, const DeviceCall &call) const {
  const KernelLaunch &kernel = program.plan.kernels[index];
  Expected<int64_t> blocks = evaluateSize(kernel.blocks, call.dims);
  if (!blocks)
    return blocks.takeError();
  if (*blocks <= 0)
    return Error::success();

  SmallVector<uint64_t, 64> values(kernel.arguments.size());
  SmallVector<void *, 64> pointers;
  std::array<CUtensorMap, kMaxMaps> maps;
  size_t mapCount = 0;
  bool allAligned = true;
  for (auto [argument, value] : zip_equal(kernel.arguments, values)) {
    if (Error error = resolve(argument, program.plan, call).moveInto(value))
      return error;
    allAligned &= argument.alignment == 0 || value % argument.alignment == 0;
  }
  for (auto [argument, value] : zip_equal(kernel.arguments, values)) {
    if (!argument.map) {
      pointers.push_back(&value);
      continue;
    }
    if (mapCount == kMaxMaps)
      return fail(Fault::Internal, "{0} takes too many tensor maps", kernel.name);
    CUtensorMap &map = maps[mapCount++] = {};
    pointers.push_back(&map);
    if (Error error = encodeMap(gpu.driver, *argument.map, value, call.dims, allAligned, map))
      return error;
  }
  Expected<const LoadedKernel &> loaded = variant(index, allAligned);
  if (!loaded)
    return loaded.takeError();
  // Older drivers cannot capture an early start in a graph.
  const bool startsEarly = gpu.capability >= 90 && gpu.driver.version >= 12030;
  return loaded->launch(kernel.cappedGrid(*blocks), kernel.threads, pointers.data(), call.stream,
                        startsEarly);
}

Error Executable::launch(const DeviceCall &call) const {
  for (size_t index = 0; index < program.plan.kernels.size(); ++index)
    if (Error error = launchKernel(index, call))
      return error;
  return Error::success();
}

} // namespace fusec
