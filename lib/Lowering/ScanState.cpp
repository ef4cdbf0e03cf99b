#include "Lowering/ScanState.h"

using namespace mlir;

namespace fusec::lowering {

static SmallVector<double, 2> emptyOf(const Monoid *row) {
  return row ? SmallVector<double, 2>(row->identity) : SmallVector<double, 2>{1, 0};
}

Folder::Folder(Thread &thread, fuse::ScanOp op)
    : thread(thread), monoid(op.getMonoid()), type(fuse::registerTypeOf(op)),
      row(fuse::monoidOf(op)) {}

bool Folder::hasWeight(fuse::ScanOp op) { return emptyOf(fuse::monoidOf(op)).size() > 1; }

SmallVector<double, 2> Folder::empty() const { return emptyOf(row); }

State Folder::identity() {
  return llvm::map_to_vector<2>(empty(), [&](double value) { return thread.real(value, type); });
}

State Folder::single(State operands) {
  if (monoid == "logsumexp")
    operands.push_back(thread.real(1));
  if (!isScaled())
    return operands;
  const State split = declare("split", {});
  thread.call("startScaledProduct", {split[0], split[1], operands[0]});
  return read(split, {});
}

State Folder::declare(const Twine &name, ArrayRef<int64_t> shape, Type held) {
  State arrays;
  for (size_t part = 0; part < empty().size(); ++part)
    arrays.push_back(thread.array(name + (part + 1 < empty().size() ? "_weight" : ""), shape, false,
                                  held ? held : type));
  return arrays;
}

State Folder::read(const State &arrays, Thread::Subscripts at) {
  return llvm::map_to_vector<2>(
      arrays, [&](Value array) { return thread.convert(thread.load(array, at), type); });
}

void Folder::write(const State &values, const State &arrays, Thread::Subscripts at) {
  for (auto [value, array] : llvm::zip_equal(values, arrays))
    thread.store(value, array, at);
}

State Folder::select(Value condition, State chosen, const State &other) {
  for (auto [value, otherwise] : llvm::zip_equal(chosen, other))
    if (condition)
      value = arith::SelectOp::create(thread.builder, thread.named(), condition, value, otherwise);
  return chosen;
}

State Folder::join(const State &earlier, const State &later) {
  if (earlier.size() == 1) {
    const bool adds = monoid == "sum";
    const StringRef function =
        type.isInteger() ? (adds ? "addWrapped" : "multiplyWrapped") : (adds ? "+" : "*");
    return {thread.apply(function, {earlier[0], later[0]}, {}, type)};
  }
  const State joined = declare("joined", {});
  write(earlier, joined, {});
  thread.call(row ? StringRef(row->deviceMerge) : "mergeLinear",
              {joined[0], joined[1], later[0], later[1]});
  return read(joined, {});
}

Value Folder::finish(const State &state) {
  if (isScaled())
    return thread.apply("unscaled", state);
  return monoid == "logsumexp" ? thread.apply("+", {state[0], thread.apply("logf", state[1])})
                               : state.back();
}

} // namespace fusec::lowering
