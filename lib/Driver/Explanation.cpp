#include "Driver/Explanation.h"

#include "Emit/Emit.h"
#include "Fuse/IndexExpr.h"
#include "Loops/Work.h"
#include "Plan/Preparation.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace fusec {

static StringRef shortNameOf(kernel::FuncOp func) {
  return func.getName().drop_front(func.getParentOp().getName().size() + 1);
}

/// A kernel that prepares an operand of `group`.
static std::string helperText(kernel::FuncOp func, const GroupAccount &group,
                              ArrayRef<int64_t> dims) {
  const int64_t blocks = fuse::evaluate(func.getBlocks().getValue(), {}, dims);
  return "\nkernel " + shortNameOf(func).str() + "\n" + group.source +
         explainLine("prepares", func.getSummary()) +
         explainLine("launch",
                     formatv("{0} blocks of {1} threads",
                             std::min<uint64_t>(blocks, func.getMaxBlocks().value_or(blocks)),
                             func.getThreads())) +
         explainLine("estimate", "counted with " + group.name);
}

std::string printExplanation(const Account &account, kernel::ProgramOp lowered,
                             ArrayRef<Bundle> bundles) {
  const auto dims = llvm::map_to_vector(lowered.getSignature().getDims(),
                                        [](fuse::OpenDimAttr dim) { return dim.getUsual(); });
  const LaunchPlan plan = buildLaunchPlan(lowered);
  const std::vector<bool> prepares = Preparation(plan).kernels;
  const std::string preparer = plan.signature.name + "_prepare";
  std::string text = account.heading;
  DenseMap<kernel::FuncOp, kernel::FuncOp> hosts;
  for (const Bundle &bundle : bundles)
    for (kernel::FuncOp guest : llvm::drop_begin(bundle))
      hosts[guest] = bundle.front();
  double microseconds = -kLaunchCycles / kCyclesPerMicrosecond * hosts.size();
  auto group = account.groups.begin();
  for (auto [func, isOnce] : llvm::zip_equal(lowered.getOps<kernel::FuncOp>(), prepares)) {
    // Only a group's own kernel has a name as its location.
    if (isa<NameLoc>(func.getLoc())) {
      text += "\nkernel " + group->name + "\n" + group->source + group->details;
      microseconds += isOnce ? 0 : group->microseconds;
      ++group;
    } else {
      text += helperText(func, *group, dims);
    }
    if (isOnce)
      text += explainLine("runs", "once, in " + preparer);
    if (hosts.contains(func))
      text += explainLine("runs", "in the launch of " + shortNameOf(hosts.at(func)));
  }
  const auto once = llvm::count(prepares, true);
  const auto launches = llvm::count(prepares, false) - hosts.size();
  const int64_t workspace = plan.workspaceBytes.evaluate(dims).value_or(INT64_MAX);
  text +=
      formatv("\ntotal: about {0:F0} us in {1} {2}, with {3} of workspace", microseconds, launches,
              launches == 1 ? "launch" : "launches", bytesText(static_cast<double>(workspace)));
  if (once > 0)
    text += formatv("; {0} launches {1} more, once", preparer, once);
  return text + "\n";
}

} // namespace fusec
