#include "Jit/Placement.h"

#include "Support/Failure.h"

using namespace llvm;

namespace fusec {

static std::string describe(DLDevice where) {
  if (where.device_type == kDLCUDA)
    return formatv("on cuda:{0}", where.device_id);
  if (where.device_type == kDLCUDAManaged)
    return "in managed memory";
  if (where.device_type == kDLCPU || where.device_type == kDLCUDAHost)
    return "in host memory";
  return formatv("on a device of DLPack type {0}", static_cast<int>(where.device_type));
}

Expected<Placement> Placement::choose(const JitOptions &options, const Declaration &declaration,
                                      ArrayRef<DLTensor> params) {
  if (options.device == Device::Emulator || options.device == Device::Reference)
    return Placement{options.device};
  std::optional<int> ordinal = options.ordinal;
  bool wantsGpu = options.device == Device::Cuda, hasTensor = false;
  for (auto [declared, tensor] : zip_equal(declaration.params, params)) {
    if (declared.byValue)
      continue;
    hasTensor = true;
    wantsGpu |= is_contained({kDLCUDA, kDLCUDAManaged}, tensor.device.device_type);
    if (tensor.device.device_type == kDLCUDA && !ordinal)
      ordinal = tensor.device.device_id;
  }
  if (hasTensor && !wantsGpu)
    return Placement{Device::Emulator};
  Expected<const Gpu &> gpu = ordinal ? Gpu::get(*ordinal) : Gpu::current();
  if (gpu)
    return Placement{Device::Cuda, &*gpu};
  if (wantsGpu)
    return gpu.takeError();
  consumeError(gpu.takeError());
  return Placement{Device::Emulator};
}

Error Placement::checkReach(StringRef name, DLDevice where) const {
  bool reachable = gpu ? where.device_type == kDLCUDAManaged ||
                             (where.device_type == kDLCUDA && where.device_id == gpu->ordinal)
                       : where.device_type == kDLCPU || where.device_type == kDLCUDAHost;
  if (reachable)
    return Error::success();
  return fail(Fault::Input, "'{0}' is {1}; expected it {2}", name, describe(where),
              describe(memory()));
}

} // namespace fusec
