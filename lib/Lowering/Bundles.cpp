#include "Lowering/Bundles.h"

#include "Fuse/Constants.h"
#include "Fuse/IndexExpr.h"
#include "Loops/Budgets.h"

#include "llvm/ADT/SetOperations.h"

using namespace mlir;

namespace fusec {

using kernel::BindingAttr;
using kernel::FuncOp;

/// These keep a bundle's code, arguments and shared memory small.
static constexpr size_t kMaxMembers = 12;
static constexpr uint64_t kMaxBundleSharedBytes = 32 << 10;
/// A larger block would leave too few registers for a kernel that was made for a smaller one.
static constexpr uint64_t kMaxMixedThreads = 512;
/// A kernel may leave threads idle only if the GPU has room for all its blocks at once.
static constexpr int64_t kMaxPartlyIdleBlocks = 256;
/// How many launches a kernel may move past.
static constexpr size_t kMaxMove = 48;

static std::optional<int64_t> blocksOf(FuncOp func) {
  return fuse::asConstant(func.getBlocks().getValue());
}

namespace {

class Launch {
public:
  explicit Launch(FuncOp func) : members{func} {
    for (BindingAttr binding : func.getBindings().getAsRange<BindingAttr>()) {
      // Buffers overlap only if they start together.
      Place place{binding.getSource(), binding.getIndex(), {}};
      if (binding.getSource() == "buffer")
        place = {"buffer", 0,
                 cast<kernel::BufferAttr>(func.getParentOp().getBuffers()[binding.getIndex()])
                     .getOffset()};
      used.insert(place);
      if (binding.getWritten())
        written.insert(place);
    }
  }

  bool mustKeepOrderWith(const Launch &other) const {
    return llvm::set_intersects(written, other.used) || llvm::set_intersects(used, other.written);
  }

  bool canTake(const Launch &other) const {
    const auto all = llvm::to_vector(llvm::concat<const FuncOp>(members, other.members));
    uint64_t threads = 0, sharedBytes = 0;
    for (FuncOp func : all) {
      threads = std::max(threads, func.getThreads());
      sharedBytes += llvm::alignTo(func.getSharedBytes(), kSharedAlignment);
    }
    return all.size() <= kMaxMembers && sharedBytes <= kMaxBundleSharedBytes &&
           !mustKeepOrderWith(other) && llvm::all_of(all, [&](FuncOp func) {
             return func->hasAttr(kBrief) && blocksOf(func).value_or(0) > 0 &&
                    (func.getThreads() == threads ||
                     (threads <= kMaxMixedThreads &&
                      (func.getSharedBytes() == 0 || blocksOf(func) <= kMaxPartlyIdleBlocks)));
           });
  }

  void take(const Launch &later) {
    members.append(later.members);
    used.insert_range(later.used);
    written.insert_range(later.written);
  }

  Bundle members;

private:
  using Place = std::tuple<StringRef, int64_t, AffineExpr>;
  DenseSet<Place> used, written;
};

/// Builds the kernel of a bundle.
class Merger {
public:
  explicit Merger(ArrayRef<FuncOp> members)
      : builder(members.front()), location(builder.getUnknownLoc()) {
    for (FuncOp member : members)
      threads = std::max(threads, static_cast<int64_t>(member.getThreads()));
    const std::string name = (FuncOp(members.front()).getName() + "_and_others").str();
    func = FuncOp::create(builder, location, name,
                          "Runs brief kernels side by side, each on blocks of its own.",
                          builder.getArrayAttr({}), FuncOp(members.front()).getBlocks(), threads, 0,
                          1, 1, IntegerAttr());
    builder.createBlock(&func.getRegion());
    block = kernel::BuiltinOp::create(builder, location, builder.getI32Type(), "blockIdx.x");
    thread = kernel::BuiltinOp::create(builder, location, builder.getI32Type(), "threadIdx.x");
    for (FuncOp member : members)
      add(member, member == members.back());
    func.setBindingsAttr(builder.getArrayAttr(bindings));
    func.setBlocksAttr(builder.getAttr<kernel::SizeAttr>(builder.getAffineConstantExpr(blocks)));
  }

  FuncOp func;

private:
  /// A branch that is taken where `value < limit`. The builder goes on inside it.
  scf::IfOp below(Value value, int64_t limit, bool hasElse = false) {
    const Value holds =
        arith::CmpIOp::create(builder, location, arith::CmpIPredicate::slt, value,
                              arith::ConstantIntOp::create(builder, location, limit, 32));
    auto branch = scf::IfOp::create(builder, location, holds, hasElse);
    builder.setInsertionPoint(branch.thenYield());
    return branch;
  }

  Value argumentFor(FuncOp member, BlockArgument argument) {
    const BindingAttr own = member.getBinding(argument);
    for (auto [attribute, known] : llvm::zip(bindings, func.getBody()->getArguments()))
      if (auto other = cast<BindingAttr>(attribute);
          other.getSource() == own.getSource() && other.getIndex() == own.getIndex()) {
        attribute = other.getAlignment() < own.getAlignment() ? own : other;
        return known;
      }
    bindings.push_back(own);
    return func.getBody()->addArgument(argument.getType(), argument.getLoc());
  }

  /// Without shared memory, several of the member's blocks can make up one of the bundle's.
  void add(FuncOp member, bool isLast) {
    const auto ownThreads = static_cast<int64_t>(member.getThreads());
    const int64_t ownBlocks = blocksOf(member).value_or(0);
    const int64_t copies = member.getSharedBytes() == 0 ? threads / ownThreads : 1;
    const int64_t first = std::exchange(blocks, blocks + llvm::divideCeilSigned(ownBlocks, copies));
    scf::IfOp branch = isLast ? nullptr : below(block, blocks, /*hasElse=*/true);
    kernel::CommentOp::create(builder, location, member.getSummary());
    AffineExpr number = (builder.getAffineDimExpr(0) - first) * copies;
    if (copies > 1)
      number = number + builder.getAffineDimExpr(1).floorDiv(ownThreads);
    const Value ownBlock = kernel::IndexOp::create(
        builder, NameLoc::get(builder.getStringAttr("block")), builder.getI32Type(),
        AffineMap::get(2, 0, number), ValueRange{block, thread});
    if (copies * ownThreads < threads)
      below(thread, copies * ownThreads);
    if (ownBlocks % copies != 0)
      below(ownBlock, ownBlocks);

    const uint64_t sharedStart = llvm::alignTo(func.getSharedBytes(), kSharedAlignment);
    if (member.getSharedBytes() > 0)
      func.setSharedBytes(sharedStart + member.getSharedBytes());
    member.walk([&](kernel::SharedOp array) { array.setOffset(sharedStart + array.getOffset()); });
    member.walk([&](kernel::CallOp call) {
      if (call.getCallee() == "__syncthreads" && ownThreads < threads) {
        call.setCallee("syncFirstThreads");
        call.setConstants(ownThreads);
      }
    });
    member.walk([&](kernel::BuiltinOp builtin) {
      OpBuilder here(builtin);
      builtin.replaceAllUsesWith(builtin.getVariable() == "blockIdx.x"
                                     ? ownBlock
                                     : kernel::ApplyOp::create(here, builtin.getLoc(),
                                                               builtin.getType(), "threadNumber",
                                                               {}, ownThreads, false)
                                           .getResult());
      builtin.erase();
    });
    for (BlockArgument argument : member.getBody()->getArguments())
      argument.replaceAllUsesWith(argumentFor(member, argument));
    builder.getBlock()->getOperations().splice(builder.getInsertionPoint(),
                                               member.getBody()->getOperations());
    member.erase();
    if (branch)
      builder.setInsertionPoint(branch.elseYield());
  }

  OpBuilder builder;
  Location location;
  int64_t threads = 0, blocks = 0;
  Value block, thread;
  SmallVector<Attribute> bindings;
};

} // namespace

/// Moves `next` up to the first launch that can take it. Returns whether there is one.
static bool moveUp(const Launch &next, MutableArrayRef<Launch> launches) {
  Launch *first = nullptr;
  for (Launch &launch : llvm::reverse(launches)) {
    if (launch.mustKeepOrderWith(next))
      break;
    first = launch.canTake(next) ? &launch : first;
  }
  if (first)
    first->take(next);
  return first != nullptr;
}

/// Moves down to the last launch all from `start` on that nothing in between waits for.
static void moveDown(SmallVectorImpl<Launch> &launches, size_t start) {
  for (size_t place = launches.size() - 1; place-- > start;) {
    Launch &launch = launches[place];
    if (launch.canTake(launches.back()) &&
        llvm::none_of(ArrayRef(launches).drop_front(place + 1),
                      [&](const Launch &later) { return launch.mustKeepOrderWith(later); })) {
      launch.take(launches.back());
      launches.back() = std::move(launch);
      launches.erase(launches.begin() + place);
    }
  }
}

SmallVector<Bundle, 0> findBundles(kernel::ProgramOp program) {
  // With const parameters most such kernels run once, and must not join those of every call.
  const bool mayJoin = fuse::constantPositions(program).empty();
  SmallVector<Launch, 0> launches;
  for (FuncOp func : program.getOps<FuncOp>()) {
    const size_t start = launches.size() - std::min(launches.size(), mayJoin ? kMaxMove : 0);
    if (Launch next(func); !moveUp(next, MutableArrayRef(launches).drop_front(start))) {
      launches.push_back(std::move(next));
      moveDown(launches, start);
    }
  }
  return llvm::map_to_vector<0>(launches, std::mem_fn(&Launch::members));
}

void bundleKernels(kernel::ProgramOp program, ArrayRef<Bundle> bundles) {
  for (const Bundle &bundle : bundles) {
    FuncOp func = bundle.size() == 1 ? bundle.front() : Merger(bundle).func;
    func->moveBefore(program.getBody(), program.getBody()->end());
  }
}

} // namespace fusec
