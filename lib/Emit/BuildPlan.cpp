// From the attributes of a program to the structs of Plan, which need no MLIR.

#include "Emit/Emit.h"
#include "Emit/PlanNames.h"
#include "Emit/SizePrinter.h"
#include "Fuse/Constants.h"
#include "Fuse/Elements.h"
#include "Kernel/DeviceSeed.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace fusec {

using emit::toSize;

static std::vector<Size> toSizes(ArrayRef<AffineExpr> shape) {
  auto sizes = llvm::map_range(shape, [](AffineExpr extent) { return toSize(extent); });
  return {sizes.begin(), sizes.end()};
}

static Port toPort(fuse::PortAttr port) {
  return {.name = port.getName().str(),
          .element = fuse::elementTypeOf(port.getType()),
          .shape = toSizes(port.getType().getShape()),
          .mut = port.getMut(),
          .byValue = port.getByValue(),
          .channelsLast = port.getChannelsLast(),
          .leading = port.getLeading()};
}

static TensorMapPlan toMap(kernel::TensorMapAttr map) {
  TensorMapPlan plan{.element = fuse::elementTypeOf(map.getElement()),
                     .roundToTf32 = map.getElement().isTF32(),
                     .offset = map.getOffset()};
  for (auto [size, stride, count, step] :
       llvm::zip(map.getShape(), map.getStrides(), map.getBox(), map.getSteps())) {
    const bool isRemainder = map.getRemainder() && plan.sides.size() == 1;
    const AffineExpr box =
        isRemainder ? (size - 1) % count + 1 : getAffineConstantExpr(count, map.getContext());
    plan.sides.push_back({toSize(size), toSize(stride), toSize(box), step});
  }
  return plan;
}

static Argument toArgument(kernel::BindingAttr binding) {
  Argument argument;
  argument.source = llvm::StringSwitch<Argument::Source>(binding.getSource())
                        .Case("param", Argument::Source::Param)
                        .Case("result", Argument::Source::Result)
                        .Case("buffer", Argument::Source::Buffer)
                        .Case("dim", Argument::Source::Dim)
                        .Case("seed", Argument::Source::Seed);
  argument.index = binding.getIndex();
  argument.written = binding.getWritten();
  argument.alignment = binding.getAlignment();
  if (kernel::TensorMapAttr map = binding.getMap())
    argument.map = toMap(map);
  return argument;
}

static KernelLaunch toLaunch(kernel::FuncOp func) {
  KernelLaunch launch;
  launch.name = func.getName();
  for (auto binding : func.getBindings().getAsRange<kernel::BindingAttr>())
    launch.arguments.push_back(toArgument(binding));
  launch.blocks = toSize(func.getBlocks().getValue());
  launch.maxBlocks = func.getMaxBlocks();
  launch.threads = static_cast<int64_t>(func.getThreads());
  launch.sharedBytes = static_cast<int64_t>(func.getSharedBytes());
  launch.cluster = static_cast<int64_t>(func.getCluster());
  return launch;
}

Signature buildSignature(StringRef name, fuse::SignatureAttr attr) {
  Signature signature;
  signature.name = name;
  for (fuse::OpenDimAttr dim : attr.getDims())
    signature.dims.push_back({dim.getName().str(), dim.getUsual(), dim.getLeading()});
  llvm::transform(attr.getParams(), std::back_inserter(signature.params), toPort);
  llvm::transform(attr.getResults(), std::back_inserter(signature.results), toPort);
  for (fuse::RequirementAttr requirement : attr.getRequirements())
    signature.requirements.push_back(
        {toSize(requirement.getSize()), requirement.getMessage().str()});
  signature.seeded = attr.getSeeded();
  return signature;
}

LaunchPlan buildLaunchPlan(kernel::ProgramOp program) {
  LaunchPlan plan;
  plan.signature = buildSignature(program.getName(), program.getSignature());
  plan.signature.deviceSeed = kernel::hasDeviceSeed(program);
  for (auto [position, port] : llvm::enumerate(plan.signature.params))
    port.constant = llvm::is_contained(fuse::constantPositions(program), position);
  // Only the variant `sm_90a` has wgmma.
  plan.arch = program.getArch() == "sm_90" ? "sm_90a" : program.getArch();
  for (auto buffer : program.getBuffers().getAsRange<kernel::BufferAttr>()) {
    const fuse::TensorType type = buffer.getType();
    plan.buffers.push_back({buffer.getName().str(), fuse::elementTypeOf(type),
                            toSize(buffer.getOffset()),
                            toSize(type.getNumElements() * type.getElementBytes())});
  }
  if (!plan.buffers.empty())
    plan.workspaceBytes = toSize(program.getWorkspace().getValue() + kWorkspaceAlignment);
  for (auto func : program.getOps<kernel::FuncOp>())
    plan.kernels.push_back(toLaunch(func));

  const emit::PlanNames names(plan);
  for (auto [launch, chosen] : llvm::zip(plan.kernels, names.kernels))
    launch.name = chosen.function;
  return plan;
}

} // namespace fusec
