// A thread's arguments, scopes and statements. Indices.cpp has its integer arithmetic.

#include "Lowering/Thread.h"

#include "Loops/Budgets.h"
#include "Scalar/Integers.h"

using namespace mlir;

namespace fusec::lowering {

using namespace kernel;
using fuse::Level;

Thread::Thread(ProgramOp program, const Twine &name, const Twine &summary, Variables &variables,
               int64_t threads)
    : variables(variables), builder(OpBuilder::atBlockEnd(program.getBody())), workers(threads) {
  func = FuncOp::create(builder, named(), (program.getName() + "_" + name).str(), summary.str(),
                        builder.getArrayAttr({}), builder.getAttr<SizeAttr>(variables.constant(1)),
                        threads, 0, 1, 1, IntegerAttr());
  scopes.emplace_back(builder.createBlock(&func.getRegion()));
  // Rows that a known range proves to be zeros make the assembler run wgmma one at a time.
  const fuse::Schedule &schedule = variables.schedule;
  const bool showsRange = schedule.loop == fuse::MainLoop::Direct ||
                          (schedule.loop == fuse::MainLoop::Staged && schedule.pack != 0);
  Value value = showsRange ? apply("threadNumber", {}, threads, builder.getI32Type())
                           : builtin("threadIdx.x");
  value.setLoc(named("thread"));
  number = define("thread", variables.constant(threads), value);
  warp = variables[number].floorDiv(32);
  // Where warps have jobs of their own, only a shuffle shows that none of them is split.
  if (schedule.loop >= fuse::MainLoop::Piped && threads > schedule.threads()) {
    value = call("warpNumber", {}, {}, builder.getI32Type()).getResult();
    value.setLoc(named("warp"));
    warp = variables[define("warp", variables.constant(threads / 32), value)];
  }
}

Value Thread::bindArgument(BindingAttr binding, Type type, const Twine &name) {
  SmallVector<Attribute> bindings(func.getBindings().getValue());
  auto *place = llvm::find_if(bindings, [&](Attribute attribute) {
    auto other = cast<BindingAttr>(attribute);
    return other.getSource() == binding.getSource() && other.getIndex() == binding.getIndex() &&
           other.getMap() == binding.getMap();
  });
  size_t position = place - bindings.begin();
  if (place == bindings.end()) {
    bindings.push_back(binding);
    func.getBody()->addArgument(type, named(name));
  } else {
    auto known = cast<BindingAttr>(*place);
    *place = builder.getAttr<BindingAttr>(
        known.getSource(), known.getIndex(), known.getWritten() || binding.getWritten(),
        std::max(known.getAlignment(), binding.getAlignment()), known.getMap(),
        known.getOrdered() || binding.getOrdered());
  }
  func.setBindingsAttr(builder.getArrayAttr(bindings));
  return func.getBody()->getArgument(position);
}

Value Thread::argument(const Memory &memory, bool written, int64_t alignment, TensorMapAttr map) {
  Type type = MemRefType::get({ShapedType::kDynamic}, memory.type.getElementType());
  if (map)
    type = builder.getNoneType();
  else if (memory.byValue)
    type = memory.inRegisters();
  return bindArgument(
      builder.getAttr<BindingAttr>(memory.source, memory.index, written, alignment, map, false),
      type, memory.name + (map && map.getRemainder() ? "_last" : "") + (map ? "_map" : ""));
}

void Thread::orderLoads(const Memory &memory) {
  if (!memory.byValue)
    bindArgument(
        builder.getAttr<BindingAttr>(memory.source, memory.index, false, 0, TensorMapAttr(), true),
        MemRefType::get({ShapedType::kDynamic}, memory.type.getElementType()), memory.name);
}

Value Thread::seed() {
  return bindArgument(builder.getAttr<BindingAttr>("seed", 0, false, 0, TensorMapAttr(), false),
                      builder.getIntegerType(64, false), "seed");
}

unsigned Thread::define(const Twine &name, AffineExpr extent, Value value) {
  unsigned variable = variables.add(name, extent, Level::Lane);
  bind(variable, value);
  return variable;
}

AffineExpr Thread::bindBlockDigit(unsigned digit, AffineExpr spelt) {
  // A grid that runs has fewer than 2^31 blocks and no empty digit, so 32-bit division serves.
  const Value operands[] = {index(spelt, isa<AffineDimExpr>(spelt) ? "" : "rest"),
                            openSize(variables.extents[digit], variables.names[digit] + "s", true)};
  auto divide = [&](AffineExpr how, const Twine &name) -> Value {
    return IndexOp::create(builder, named(name), builder.getI32Type(), AffineMap::get(1, 1, how),
                           operands);
  };
  const AffineExpr dividend = builder.getAffineDimExpr(0), divisor = builder.getAffineSymbolExpr(0);
  bind(digit, divide(dividend % divisor, variables.names[digit]));
  return variables[define("rest", variables.constant(INT32_MAX),
                          divide(dividend.floorDiv(divisor), "rest"))];
}

void Thread::bindDigits(ArrayRef<unsigned> digits, AffineExpr spelt) {
  for (unsigned digit : digits) {
    AffineExpr extent = variables.extents[digit];
    if (variables.levels[digit] == Level::Grid && digit != digits.back() &&
        !fuse::asConstant(extent) && fuse::rangeOf(spelt, variables.extents).fitsInt32()) {
      spelt = bindBlockDigit(digit, spelt);
      continue;
    }
    AffineExpr value = variables.simplify(digit == digits.back() ? spelt : spelt % extent);
    Value computed = compute(value, variables.names[digit], false);
    // Every digit of a thread's or block's number fits an int.
    if (computed.getType().isInteger(64) && variables.levels[digit] != Level::Serial) {
      computed.setLoc(named());
      computed = arith::TruncIOp::create(builder, named(variables.names[digit]),
                                         builder.getI32Type(), computed);
    }
    bind(digit, computed);
    spelt = spelt.floorDiv(extent);
  }
}

void Thread::bindGrid(ArrayRef<unsigned> digits) {
  AffineExpr blocks = variables.total(digits);
  func.setBlocksAttr(builder.getAttr<SizeAttr>(blocks));
  bindDigits(digits,
             variables[define("block", variables.constant(INT32_MAX), builtin("blockIdx.x"))]);
}

void Thread::bindThreads() {
  SmallVector<unsigned> digits = variables.schedule.at(Level::Lane);
  if (isa<AffineDimExpr>(warp)) {
    bindDigits(digits, lane());
    bindDigits(variables.schedule.at(Level::Warp), warp);
  } else {
    llvm::append_range(digits, variables.schedule.at(Level::Warp));
    bindDigits(digits, variables[number]);
  }
  for (auto [axis, placed] : llvm::zip(variables.graph.axes, variables.scheduled)) {
    fuse::LinearForm sum = fuse::LinearForm::of(placed);
    llvm::erase_if(sum.terms, [&](const fuse::LinearForm::Term &term) {
      return variables.levels[cast<AffineDimExpr>(term.atom).getPosition()] <= Level::Depth;
    });
    abbreviate(sum.toExpr(builder.getContext()), axis.name);
  }
}

void Thread::enter(Block *inner, Body body) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(inner);
  scopes.emplace_back(inner);
  body();
  scopes.pop_back();
}

void Thread::loop(unsigned counter, Value first, Value step, Body body) {
  Value end = index(variables.extents[counter]);
  auto matched = [&](Value value) -> Value {
    if (value.getType() == end.getType())
      return value;
    return arith::ExtSIOp::create(builder, named(), end.getType(), value);
  };
  first = matched(first);
  step = matched(step);
  auto loop = scf::ForOp::create(builder, named(variables.names[counter]), first, end, step);
  bool rolled = variables.levels[counter] != Level::Register;
  if (!rolled)
    loop->setAttr(kUnrollAttrName, builder.getUnitAttr());
  enter(loop.getBody(), [&] {
    scopes.back().rolled = rolled;
    bind(counter, loop.getInductionVar());
    body();
  });
}

void Thread::loop(ArrayRef<unsigned> counters, Body body) {
  if (counters.empty())
    body();
  else if (variables.extents[counters.front()] == 1)
    loop(counters.drop_front(), body);
  else
    loop(counters.front(), integer(0), integer(1), [&] { loop(counters.drop_front(), body); });
}

void Thread::when(Value condition, Body body, Body otherwise) {
  if (!condition) {
    body();
    return;
  }
  auto branch = scf::IfOp::create(builder, named(), condition, static_cast<bool>(otherwise));
  enter(branch.thenBlock(), body);
  if (otherwise)
    enter(branch.elseBlock(), otherwise);
}

size_t Thread::depthOf(const IndexSet &needed) const {
  size_t depth = scopes.size() - 1;
  auto binds = [&](const Scope &scope) {
    return llvm::any_of(scope.bound, [&](const auto &entry) { return needed.test(entry.first); });
  };
  while (depth > 0 && !scopes[depth].sealed && !binds(scopes[depth]))
    --depth;
  return depth;
}

void Thread::hoist(const IndexSet &needed, Body body) {
  size_t depth = depthOf(needed);
  SmallVector<Scope> inner(scopes.begin() + depth + 1, scopes.end());
  if (inner.empty()) {
    body();
    return;
  }
  OpBuilder::InsertionGuard guard(builder);
  Operation *next = inner.front().block->getParentOp();
  // A comment stays with the statement that it introduces.
  for (Operation *before = next->getPrevNode();
       isa_and_nonnull<CommentOp, arith::ConstantOp>(before); before = before->getPrevNode())
    next = before;
  builder.setInsertionPoint(next);
  scopes.truncate(depth + 1);
  body();
  scopes.append(inner);
}

bool Thread::isInvariant(const IndexSet &needed) const {
  return llvm::any_of(ArrayRef(scopes).drop_front(depthOf(needed) + 1),
                      [](const Scope &scope) { return scope.rolled; });
}

bool Thread::sees(Block *block, const IndexSet &needed) const {
  return llvm::any_of(ArrayRef(scopes).drop_front(depthOf(needed)),
                      [&](const Scope &scope) { return scope.block == block; });
}

Value Thread::valueOf(unsigned variable) const {
  for (const Scope &scope : llvm::reverse(scopes))
    if (Value value = scope.bound.lookup(variable))
      return value;
  llvm::reportFatalInternalError(Twine("unbound loop variable ") + variables.names[variable]);
}

Location Thread::named(const Twine &name) {
  std::string text = name.str();
  return text.empty() ? builder.getUnknownLoc() : NameLoc::get(builder.getStringAttr(text));
}

void Thread::comment(const Twine &text) { CommentOp::create(builder, named(), text.str()); }

Value Thread::real(double value, Type type) {
  if (type && type.isInteger())
    return integer(saturateTo(fuse::elementTypeOf(type), value), type.getIntOrFloatBitWidth());
  return arith::ConstantOp::create(builder, named(),
                                   builder.getFloatAttr(type ? type : builder.getF32Type(), value));
}

Value Thread::convert(Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (value.getType().isInteger()) {
    if (!type.isInteger())
      return arith::SIToFPOp::create(builder, named(), type, value);
    if (type.isInteger(64))
      return arith::ExtSIOp::create(builder, named(), type, value);
    return arith::TruncIOp::create(builder, named(), type, value);
  }
  if (type.isInteger())
    return apply(type.isInteger(64) ? "truncateToLong" : "truncateToInt",
                 convert(value, builder.getF32Type()), {}, type);
  if (value.getType().getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(builder, named(), type, value);
  return arith::TruncFOp::create(builder, named(), type, value);
}

Value Thread::orElse(Value condition, Value value, double otherwise) {
  if (!condition)
    return value;
  if (!value.getDefiningOp<LoadOp>() && !value.getDefiningOp<arith::ConstantOp>() &&
      !isa<NameLoc>(value.getLoc()))
    value.setLoc(named("term"));
  return arith::SelectOp::create(builder, named(), condition, value,
                                 real(otherwise, value.getType()));
}

Value Thread::truth(bool value) {
  return arith::ConstantOp::create(builder, named(), builder.getBoolAttr(value));
}

Value Thread::array(const Twine &name, ArrayRef<int64_t> shape, bool zeroed, Type type) {
  return ArrayOp::create(builder, named(name),
                         MemRefType::get(shape, type ? type : builder.getF32Type()), zeroed);
}

Value Thread::shared(const Twine &name, ArrayRef<int64_t> shape, Type element, bool scratch) {
  const auto offset =
      scratch ? sharedEnd
              : static_cast<int64_t>(llvm::alignTo(func.getSharedBytes(), kSharedAlignment));
  int64_t end = offset + llvm::product_of(shape) * element.getIntOrFloatBitWidth() / 8;
  if (!scratch)
    sharedEnd = static_cast<int64_t>(llvm::alignTo(end, kSharedAlignment));
  func.setSharedBytes(std::max<uint64_t>(func.getSharedBytes(), end));
  return SharedOp::create(builder, named(name), MemRefType::get(shape, element), offset);
}

SmallVector<Value> Thread::indices(Subscripts subscripts) {
  return llvm::map_to_vector(subscripts, [&](AffineExpr subscript) { return index(subscript); });
}

static Type elementOf(Value memref) { return cast<MemRefType>(memref.getType()).getElementType(); }

/// The type in which an element of `memref` is loaded and stored. A thread's own flags stay `i1`.
static Type scalarOf(Value memref) {
  return rootOf(memref).getDefiningOp<ArrayOp>() ? elementOf(memref)
                                                 : fuse::inRegisters(elementOf(memref));
}

Value Thread::load(Value base, Subscripts subscripts) {
  return LoadOp::create(builder, named(), scalarOf(base), base, indices(subscripts));
}

void Thread::store(Value value, Value base, Subscripts subscripts) {
  value = convert(value, scalarOf(base));
  StoreOp::create(builder, named(), value, base, indices(subscripts));
}

Value Thread::slice(Value base, Subscripts subscripts) {
  if (subscripts.empty())
    return base;
  ArrayRef<int64_t> shape = cast<MemRefType>(base.getType()).getShape();
  return SliceOp::create(builder, named(),
                         MemRefType::get(shape.drop_front(subscripts.size()), elementOf(base)),
                         base, indices(subscripts));
}

Value Thread::address(Value base, Subscripts subscripts, const Twine &name) {
  return AddressOp::create(builder, named(name),
                           MemRefType::get({ShapedType::kDynamic}, elementOf(base)), base,
                           indices(subscripts));
}

Value Thread::apply(StringRef callee, ValueRange inputs, ArrayRef<int64_t> constants, Type type) {
  if (callee == "+")
    return arith::AddFOp::create(builder, named(), inputs[0], inputs[1]);
  if (callee == "-")
    return arith::SubFOp::create(builder, named(), inputs[0], inputs[1]);
  if (callee == "*")
    return arith::MulFOp::create(builder, named(), inputs[0], inputs[1]);
  if (callee == "/")
    return arith::DivFOp::create(builder, named(), inputs[0], inputs[1]);
  return ApplyOp::create(builder, named(), type ? type : builder.getF32Type(), callee, inputs,
                         constants, false)
      .getResult();
}

CallOp Thread::call(StringRef callee, ValueRange inputs, ArrayRef<int64_t> constants, Type type) {
  return CallOp::create(builder, named(), type, callee, inputs, constants, false);
}

void Thread::wgmma(Type element, Value d, Value a, Value b, Value accumulate) {
  WgmmaOp::create(builder, named(), element, d, a, b, accumulate ? accumulate : truth(true), false,
                  false);
}

Value Thread::advance(Value descriptor, AffineExpr units) {
  if (variables.simplify(units) == 0)
    return descriptor;
  return apply("advance", {descriptor, narrow(units)}, {}, descriptor.getType());
}

void Thread::sync() {
  if (std::cmp_equal(workers, func.getThreads()))
    call("__syncthreads");
  else
    call("syncFirstThreads", {}, workers);
}

} // namespace fusec::lowering
