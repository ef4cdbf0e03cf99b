#include "Jit/JitPlan.h"

#include "Support/Failure.h"

using namespace llvm;

namespace fusec {

Error checkCount(StringRef kernel, StringRef what, size_t expected, size_t found) {
  if (found == expected)
    return Error::success();
  return fail(Fault::Input, "{0} has {1} {2}{3}; found {4}", kernel, expected, what,
              expected == 1 ? "" : "s", found);
}

Expected<JitPlan> JitPlan::create(std::shared_ptr<const Code> code, const CallSizes &sizes,
                                  std::shared_ptr<const Code> backward) {
  JitPlan plan;
  if ((plan.backwardCode = std::move(backward)))
    plan.backwardSizes = sizes;
  plan.dims.assign(sizes.dims());
  if (Error error =
          evaluateSize(code->program.plan.workspaceBytes, plan.dims).moveInto(plan.kernelWorkspace))
    return error;
  const Signature &signature = code->signature();
  plan.slots.reserve(signature.params.size() + signature.results.size());
  for (const Port &port : signature.params)
    plan.slots.emplace_back(port, sizes, /*written=*/port.mut);
  for (const Port &port : signature.results) {
    Slot &slot = plan.slots.emplace_back(port, sizes, /*written=*/true);
    plan.described.push_back({nullptr, code->placement.memory(),
                              static_cast<int32_t>(slot.shape.size()), toDLPack(port.element),
                              slot.shape.data(), slot.strides.data(), 0});
  }
  plan.compiled = std::move(code);
  return plan;
}

Expected<JitPlan> JitPlan::backward() const {
  if (!backwardCode)
    return fail(Fault::Usage, "{0} has no backward pass; compile it with the option backward",
                compiled->signature().name);
  return create(backwardCode, *backwardSizes);
}

size_t JitPlan::countSaved() const {
  return !backwardCode ? 0 : count_if(compiled->signature().results, [&](const Port &result) {
    return any_of(backwardCode->signature().params,
                  [&](const Port &param) { return param.name == result.name; });
  });
}

Error JitPlan::view(ArrayRef<DLTensor> params, ArrayRef<DLTensor> results, Views &views) const {
  const Signature &signature = compiled->signature();
  if (Error error = checkCount(signature.name, "parameter", signature.params.size(), params.size()))
    return error;
  if (Error error = checkCount(signature.name, "result", signature.results.size(), results.size()))
    return error;
  for (ArrayRef<DLTensor> tensors : {params, results}) {
    for (const DLTensor &tensor : tensors) {
      Expected<TensorView> view =
          TensorView::create(slots[views.size()], tensor, compiled->placement);
      if (!view)
        return view.takeError();
      views.push_back(std::move(*view));
    }
  }
  return Error::success();
}

size_t JitPlan::workspaceBytes(const Views &views) const {
  if (!compiled->placement.gpu)
    return 0;
  size_t copies = 0;
  for (const TensorView &view : views)
    if (!view.direct)
      copies = SaturatingAdd<size_t>(copies, alignTo(view.slot->bytes, kWorkspaceAlignment));
  return SaturatingAdd<size_t>(kernelWorkspace, copies, copies > 0 ? kWorkspaceAlignment - 1 : 0);
}

Expected<size_t> JitPlan::workspaceBytes(ArrayRef<DLTensor> params,
                                         ArrayRef<DLTensor> results) const {
  Views views;
  if (Error error = view(params, results, views))
    return error;
  return workspaceBytes(views);
}

Error JitPlan::checkWorkspace(const JitCall &call, const Views &views) const {
  size_t needed = workspaceBytes(views), found = call.workspace ? call.workspaceBytes : 0;
  if (found < needed)
    return fail(Fault::Input, "the workspace has {0} bytes; these tensors need {1}", found, needed);
  auto begin = reinterpret_cast<uintptr_t>(call.workspace);
  for (const TensorView &view : views)
    if (std::max(begin, view.begin) < std::min(begin + needed, view.end))
      return fail(Fault::Input, "the workspace overlaps '{0}'", view.slot->port->name);
  return Error::success();
}

Error JitPlan::launchOnGpu(const JitCall &call, const Views &views) const {
  if (Error error = checkWorkspace(call, views))
    return error;
  Expected<ContextScope> context = ContextScope::enter(*compiled->placement.gpu);
  if (!context)
    return context.takeError();

  auto unused = reinterpret_cast<CUdeviceptr>(call.workspace);
  SmallVector<CUdeviceptr, 32> values;
  for (auto [index, view] : enumerate(views)) {
    const Slot &slot = *view.slot;
    if (view.direct) {
      values.push_back(slot.port->byValue ? cantFail(view.number()) : view.address);
      continue;
    }
    values.push_back(alignTo(unused, kWorkspaceAlignment));
    unused = values.back() + slot.bytes;
    if (index < call.params.size())
      if (Error error =
              compiled->copier->copy(values.back(), slot.strides, view.address, view.strides,
                                     slot.shape, bytesOf(slot.port->element), call.stream))
        return error;
  }
  if (Error error = compiled->executable->launch({ArrayRef(values).take_front(call.params.size()),
                                                  ArrayRef(values).drop_front(call.params.size()),
                                                  dims, call.seed, unused, call.stream}))
    return error;
  for (auto [view, value] : zip_equal(views, values))
    if (const Slot &slot = *view.slot; slot.written && !view.direct)
      if (Error error =
              compiled->copier->copy(view.address, view.strides, value, slot.strides, slot.shape,
                                     bytesOf(slot.port->element), call.stream))
        return error;
  return Error::success();
}

static HostTensor gather(const TensorView &view, ArrayRef<int64_t> dims) {
  const Slot &slot = *view.slot;
  HostTensor tensor{slot.port->element, {}, std::vector<std::byte>(slot.bytes)};
  for (const Size &size : slot.port->shape)
    tensor.shape.push_back(*size.evaluate(dims));
  const uint64_t number = slot.port->byValue ? cantFail(view.number()) : 0;
  copyStrided(tensor.bytes.data(), slot.strides,
              slot.port->byValue ? &number : reinterpret_cast<const void *>(view.address),
              view.strides, slot.shape, bytesOf(tensor.element));
  return tensor;
}

Error JitPlan::runOnHost(const JitCall &call, const Views &views) const {
  HostCall host{.dims = {dims.begin(), dims.end()}, .seed = call.seed};
  if (compiled->signature().deviceSeed)
    host.seed = *reinterpret_cast<const uint64_t *>(call.seed);
  for (const TensorView &view : ArrayRef(views).take_front(call.params.size()))
    host.params.push_back(gather(view, dims));
  if (Error error = compiled->runOnHost(host))
    return error;
  for (auto [view, tensor] : zip_equal(views, concat<HostTensor>(host.params, host.results)))
    if (view.slot->written)
      copyStrided(reinterpret_cast<void *>(view.address), view.strides, tensor.bytes.data(),
                  view.slot->strides, view.slot->shape, bytesOf(tensor.element));
  return Error::success();
}

Expected<uint64_t> JitPlan::seedAddress(const DLTensor &seed) const {
  const Signature &signature = compiled->signature();
  if (signature.seeded && !signature.deviceSeed)
    return fail(Fault::Input, "'seed' is a tensor, which needs the option device_seed");
  const bool isInteger = is_contained({kDLInt, kDLUInt}, seed.dtype.code);
  if (!isInteger || seed.dtype.bits != 64 || seed.dtype.lanes != 1 || !seed.data || seed.ndim < 0 ||
      (seed.ndim > 0 && !seed.shape) || count(shapeOf(seed), 1) != seed.ndim)
    return fail(Fault::Input, "'seed' must have one element, which is a 64-bit integer");
  if (Error error = compiled->placement.checkReach("seed", seed.device))
    return error;
  return reinterpret_cast<uintptr_t>(seed.data) + seed.byte_offset;
}

Error JitPlan::launch(const JitCall &call) const {
  if (compiled->signature().deviceSeed && (call.seed == 0 || call.seed % sizeof call.seed != 0))
    return fail(Fault::Input,
                "with the option device_seed, the seed is the address of an aligned 64-bit "
                "integer; found {0:x}",
                call.seed);
  Views views;
  if (Error error = view(call.params, call.results, views))
    return error;
  if (Error error = checkMemory(views))
    return error;
  return compiled->placement.gpu ? launchOnGpu(call, views) : runOnHost(call, views);
}

} // namespace fusec
