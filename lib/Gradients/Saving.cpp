// A minimum cut between the values that are dear to compute and those that the backward pass reads.

#include "Gradients/Saving.h"

#include "Fuse/Elements.h"
#include "Fuse/Pairs.h"
#include "Fuse/ScatterOps.h"
#include "Gradients/Builder.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace fusec::fuse;

namespace fusec::gradients {
namespace {

/// Writing an element and reading it again takes about as long as this many multiply-adds on
/// tensor cores at full float32 accuracy.
constexpr double kTermsPerSavedElement = 100;
/// The deepest pairs for which a backward pass's chains have room, if they take one or two 16-bit
/// parts of each element, and if three.
constexpr double kTermsPerPair = 256, kTermsPerFinePair = 192;

class Network {
public:
  static constexpr unsigned kSource = 0, kSink = 1;

  unsigned addNode() {
    outgoing.emplace_back();
    return outgoing.size() - 1;
  }

  void connect(unsigned from, unsigned to, double capacity = HUGE_VAL) {
    outgoing[from].push_back(edges.size());
    edges.push_back({to, capacity});
    outgoing[to].push_back(edges.size());
    edges.push_back({from, 0});
  }

  /// The nodes on the sink's side of the minimum cut that lies nearest to it.
  DenseMap<unsigned, size_t> cut() {
    for (;;) {
      // For each node that can still reach the sink, its first edge on the way.
      DenseMap<unsigned, size_t> way{{kSink, 0}};
      SmallVector<unsigned> queue{kSink};
      for (size_t next = 0; next < queue.size() && !way.contains(kSource); ++next)
        for (size_t back : outgoing[queue[next]])
          if (edges[back ^ 1].room > 0 && way.try_emplace(edges[back].to, back ^ 1).second)
            queue.push_back(edges[back].to);
      if (!way.contains(kSource))
        return way;
      double flow = HUGE_VAL;
      for (unsigned node = kSource; node != kSink; node = edges[way[node]].to)
        flow = std::min(flow, edges[way[node]].room);
      for (unsigned node = kSource; node != kSink; node = edges[way[node]].to) {
        edges[way[node]].room -= flow;
        edges[way[node] ^ 1].room += flow;
      }
    }
  }

private:
  /// Each is next to its reverse.
  struct Edge {
    unsigned to;
    double room;
  };
  std::vector<Edge> edges;
  std::vector<SmallVector<size_t, 4>> outgoing{2};
};

/// `values`, and what follows from them through views and maps that do not jump.
SetVector<Value> smoothlyAfter(SetVector<Value> values) {
  for (size_t next = 0; next < values.size(); ++next)
    for (Operation *user : values[next].getUsers())
      if (auto map = dyn_cast<MapOp>(user);
          map ? !map.getScalarFunction().jumps : isa<ViewOp>(user))
        values.insert(user->getResult(0));
  return values;
}

/// Whether `reduce` takes the extremum of a cheap product, which then meets that product's
/// elements, as in a softmax. Each pass may round those in its own way, so it needs its own
/// extremum.
bool meetsItsProduct(ReduceOp reduce) {
  SetVector<Value> extrema(llvm::from_range,
                           llvm::make_filter_range(reduce.getResults(), isExtremum));
  if (extrema.empty())
    return false;
  SetVector<Value> above(llvm::from_range, reduce->getOperands()), products;
  for (size_t next = 0; next < above.size(); ++next)
    if (auto product = above[next].getDefiningOp<ContractOp>(); product && isCheap(product))
      products.insert(product);
    else if (Operation *op = above[next].getDefiningOp(); isa_and_present<MapOp, ViewOp>(op))
      above.insert_range(op->getOperands());
  const SetVector<Value> elements = smoothlyAfter(products);
  return llvm::any_of(smoothlyAfter(extrema), [&](Value one) { return elements.contains(one); });
}

/// Empty if the backward pass may compute `value` itself.
std::string whyDear(Value value, ProgramOp program, bool onlyLost, bool isKept) {
  const StringRef name = nameOf(value);
  if (auto parameter = dyn_cast<BlockArgument>(value))
    return program.getSignature().getParams()[parameter.getArgNumber()].getMut()
               ? llvm::formatv("the forward pass overwrites '{0}'", name).str()
               : "";
  Operation *op = value.getDefiningOp();
  if (onlyLost)
    return "";
  if (auto product = dyn_cast<ContractOp>(op); product && !isCheap(product))
    return llvm::formatv("the product '{0}' is dear to compute again", name);
  if (auto reduce = dyn_cast<ReduceOp>(op); reduce && (isKept || !meetsItsProduct(reduce)))
    return llvm::formatv("the reduction '{0}' would take another pass over its elements", name);
  if (isFixed(op))
    return llvm::formatv("'{0}' takes kernels of its own", name);
  // Elements that are computed again need not equal an extremum that was saved.
  if (auto map = dyn_cast<MapOp>(op); map && map.getScalarFunction().jumps)
    for (Value operand : llvm::map_range(op->getOperands(), skipViews))
      if (isExtremum(operand) && usualElementsOf(operand) < usualElementsOf(value) &&
          llvm::any_of(op->getOperands(), [&](Value other) {
            return other == operand.getDefiningOp()->getOperand(0);
          }))
        return llvm::formatv("it says where '{0}' found its extremum", nameOf(operand));
  return "";
}

/// A view is saved in place of its source only if it is a part of that.
double costToSave(Value value) {
  auto view = value.getDefiningOp<ViewOp>();
  if (view && usualElementsOf(view) >= usualElementsOf(view.getSource()))
    return HUGE_VAL;
  return std::max(usualElementsOf(value), 1.0) * typeOf(value).getElementBytes();
}

} // namespace

bool isCheap(ContractOp product) {
  auto program = product->getParentOfType<ProgramOp>();
  const bool isNarrowed =
      isNarrow(elementOf(product.getLhs())) && isNarrow(elementOf(product.getRhs()));
  const bool isFine = !isNarrowed && program.getPrecision() != Precision::TF32;
  if (const std::optional<Pairs> pairs = Pairs::of(product);
      pairs && (pairs->areOpen || pairs->perElement > 2) && suitsTensorCores(product) &&
      usualDepthOf(product) <= (isFine ? kTermsPerFinePair : kTermsPerPair))
    return true;
  // Results that are twice as wide as their operands take twice as long to save.
  const double rate = program.getPrecision() == Precision::IEEE ? 0.3
                      : isNarrowed ? product.getType().getElementBytes()
                      : program.getPrecision() == Precision::TF32 ? 2
                                                                  : 1;
  auto elements = [](Value value) { return usualElementsOf(skipViews(value)); };
  return usualDepthOf(product) <= kTermsPerSavedElement * rate &&
         elements(product.getLhs()) + elements(product.getRhs()) < elements(product);
}

SmallVector<Saved> chooseSaved(ProgramOp program, ArrayRef<Value> needed, bool onlyLost,
                               const DenseSet<Operation *> &kept) {
  SmallVector<Value> values(program.getBody()->getArguments());
  for (Operation &op : *program.getBody())
    llvm::append_range(values, op.getResults());

  // A value has two nodes: it is made, and then at hand. Saving it cuts the edge between them.
  Network network;
  DenseMap<Value, unsigned> made;
  DenseMap<Value, std::string> reasons;
  for (Value value : values) {
    const unsigned node = made[value] = network.addNode();
    network.connect(node, network.addNode(), costToSave(value));
    std::string reason = whyDear(value, program, onlyLost, kept.contains(value.getDefiningOp()));
    if (!reason.empty())
      network.connect(Network::kSource, node);
    if (Operation *op = value.getDefiningOp())
      for (Value operand : op->getOperands()) {
        network.connect(made[operand] + 1, node);
        if (reason.empty())
          reason = reasons.lookup(operand);
      }
    reasons[value] = reason;
  }
  for (Value value : needed)
    network.connect(made[value] + 1, Network::kSink);

  const DenseMap<unsigned, size_t> backward = network.cut();
  SmallVector<Saved> saved;
  for (Value value : values)
    if (backward.contains(made[value] + 1) && !backward.contains(made[value]))
      saved.push_back({value, reasons[value]});
  return saved;
}

} // namespace fusec::gradients
