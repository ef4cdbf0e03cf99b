#include "Loops/FixedWork.h"

#include "Loops/ScanLayout.h"
#include "Loops/ScatterLayout.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace fusec {

using namespace fuse;

static double bytesIn(Value value) {
  return usualElementsOf(value) * typeOf(value).getElementBytes();
}

static FixedWork workOf(SortOp op, ProgramOp program) {
  int64_t passes = 0;
  for (AffineExpr isNeeded : SortLayout(op).passes)
    passes += program.getUsual(isNeeded);
  const double bytes = bytesIn(op.getKeys()) * static_cast<double>(std::max<int64_t>(passes, 1));
  return {"sorts",
          formatv("{0} keys below {1}{2}", program.getUsual(op.countKeys()),
                  program.getUsual(op.countPlaces()),
                  passes == 0 ? "" : ", a byte at a time, unless they are in order"),
          std::max<int64_t>(3 * passes, 1) + 1, 2 * bytes, 2 * bytes + bytesIn(op.getStarts())};
}

static FixedWork workOf(ScatterOp op, ProgramOp program) {
  const ScatterLayout layout(op);
  const int64_t terms = program.getUsual(op.countTerms());
  FixedWork work{"scatters",
                 formatv("{0} {1} of {2} to {3} places{4}{5}", terms, terms == 1 ? "row" : "rows",
                         program.getUsual(layout.vectors) * layout.width,
                         program.getUsual(op.countPlaces()),
                         op.getDistinct() ? ", one each" : ", by their " + op.getMonoid().str(),
                         op.getBase() ? ", in place" : ""),
                 layout.levels + 1};
  work.bytesWritten = bytesIn(op);
  if (op.getBase())
    work.bytesWritten = std::min(work.bytesWritten,
                                 usualElementsOf(op.getTerms()) * op.getType().getElementBytes());
  if (op.getBase() && op.getMonoid() != "last")
    work.bytesRead = work.bytesWritten;
  if (!op.getDistinct())
    work.bytesRead += bytesIn(op.getKeys()[1]);
  return work;
}

static FixedWork workOf(ScanOp op, ProgramOp program) {
  const ScanLayout layout(op);
  const bool isSplit = layout.partLength > 0 && !layout.looksBack;
  return {"scans",
          formatv("{0} terms for their running {1}, {2} at a time{3}",
                  program.getUsual(layout.length),
                  op.getWeights() ? "weighted sum" : op.getMonoid(), layout.tile(),
                  isSplit            ? ", in parts whose totals are taken first"
                  : layout.looksBack ? ", in blocks that hand on their totals"
                                     : ""),
          isSplit            ? 3
          : layout.looksBack ? 2
                             : 1,
          isSplit ? bytesIn(op.getTerms()) : 0, bytesIn(op)};
}

FixedWork describeWork(Operation *fixed) {
  auto program = fixed->getParentOfType<ProgramOp>();
  return TypeSwitch<Operation *, FixedWork>(fixed).Case<SortOp, ScatterOp, ScanOp>(
      [&](auto op) { return workOf(op, program); });
}

} // namespace fusec
