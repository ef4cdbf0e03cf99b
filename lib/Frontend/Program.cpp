#include "Frontend/Program.h"

#include "Frontend/Evaluator.h"
#include "Frontend/Jumps.h"
#include "Frontend/Limits.h"
#include "Fuse/Constants.h"
#include "Plan/Names.h"

using namespace mlir;

namespace fusec::frontend {
namespace {

/// The order of the axes in memory, for a tensor that is stored channels last.
SmallVector<int64_t> channelsLastOrder(int64_t rank) {
  auto order = llvm::to_vector(llvm::seq(rank));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

class ProgramBuilder {
public:
  ProgramBuilder(Spec &spec, const FrontendOptions &options, MLIRContext &context)
      : spec(spec), kernel(*spec.kernel), diagnostics(spec.diagnostics), options(options),
        body(std::make_unique<Block>()), graph(*body, context), evaluator(spec, graph),
        builder(&context) {}

  OwningOpRef<ModuleOp> build() {
    Evaluator::Frame frame;
    frame.isKernel = true;
    for (const Parameter &parameter : kernel.parameters)
      evaluator.observe(parameter.loc, frame.variables[parameter.name] = addParameter(parameter),
                        frame);
    evaluator.run(kernel.body, frame);
    checkKernelName();
    checkNames();
    if (!diagnostics.hasErrors())
      addResults(frame.result.value_or(Object::none()), frame.resultNames,
                 frame.result ? frame.returnLoc : kernel.loc);
    if (!diagnostics.hasErrors())
      pickUsualSizes();
    return diagnostics.hasErrors() ? nullptr : assemble();
  }

  std::optional<std::vector<ElementType>> readElementTypes() {
    std::vector<ElementType> types;
    for (const Parameter &parameter : kernel.parameters) {
      const std::optional<DType> dtype = readElementType(*parameter.element);
      if (!dtype)
        return std::nullopt;
      types.push_back(elementOf(*dtype));
    }
    return types;
  }

private:
  Call at(SMLoc loc) { return {graph, diagnostics, loc, ""}; }

  std::optional<DType> readElementType(const Expr &element) {
    Evaluator::Frame frame;
    StringRef name = element.text;
    bool declared = spec.file.globals.contains(name) || spec.defines.contains(name);
    Object type = declared ? evaluator.evaluate(element, frame)
                           : builtinNamed(name, element.dotted).value_or(Object::none());
    if (type.is<DType>())
      return type.get<DType>();
    at(element.loc)
        .error({"found '", name,
                "', expected an element type: f32, f16, bf16, bool, u8, i8, i32 or i64",
                name == "int" ? "; a size is a name in a shape, or a const" : ""});
    return std::nullopt;
  }

  std::optional<Shape> readShape(const Expr &list) {
    Evaluator::Frame frame;
    frame.opensNames = true;
    Shape shape;
    for (auto [axis, expr] : llvm::enumerate(list.operands)) {
      Object size = axis == 0 && expr->kind == Expr::Ellipsis ? evaluator.openDim("...", expr->loc)
                                                              : evaluator.evaluate(*expr, frame);
      Call call = at(expr->loc);
      if (size.failed())
        continue;
      if (size == -1 || size.isNone())
        call.error({"found the size ", size, "; a size that varies has a name, such as N"});
      else if (!size.is<int64_t>() && !size.is<Size>())
        call.error({"found ", call.describe(size), " as a size, expected an integer",
                    size.is<double>() ? "; '//' divides integers" : ""});
      else if (call.isShape(graph.sizeOf(size)))
        shape.push_back(graph.sizeOf(size));
    }
    bool valid = shape.size() == list.operands.size() && at(list.loc).isShape(shape);
    return evaluator.withinLimits(list.loc) && valid ? std::optional(shape) : std::nullopt;
  }

  Object addParameter(const Parameter &parameter) {
    Call call = at(parameter.loc);
    std::optional<DType> dtype = readElementType(*parameter.element);
    std::optional<Shape> shape = parameter.shape ? readShape(*parameter.shape) : Shape();
    if (!dtype || !shape)
      return {};
    bool byValue = !parameter.shape;
    bool leading = !shape->empty() && graph.findDim("...") == shape->front();
    if (byValue && (parameter.mut || dtype == DType::F16 || dtype == DType::BF16))
      return call.error({parameter.mut ? "a scalar passed by value cannot be mut"
                                       : "a scalar passed by value is an f32, an integer or a bool",
                         "; for one element in memory, write ", *dtype, "[]"});
    if (byValue && parameter.constant)
      return call.error({"a const parameter is a tensor; for one element, write ", *dtype, "[]"});
    if (parameter.constant)
      constants.push_back(std::ssize(params));
    if (parameter.channelsLast && (shape->size() < 3 || leading))
      return call.error({"channels_last needs a batch axis, a channel axis and at least one more, "
                         "without '...'; found ",
                         ArrayRef(*shape)});

    auto order = llvm::to_vector(llvm::seq<int64_t>(std::ssize(*shape)));
    if (parameter.channelsLast)
      order = channelsLastOrder(std::ssize(*shape));
    auto stored = llvm::map_to_vector<6>(order, [&](int64_t axis) { return (*shape)[axis]; });
    auto type = fuse::TensorType::get(stored, graph.storageOf(*dtype));
    params.push_back(fuse::PortAttr::get(graph.context(), parameter.name, type, parameter.mut,
                                         byValue, parameter.channelsLast, leading));
    graph.label = parameter.name;
    Tensor tensor{body->addArgument(type, NameLoc::get(builder.getStringAttr(parameter.name))),
                  byValue && dtype == DType::F32 ? DType::Weak : *dtype, leading};
    tensor =
        graph.view(tensor, *shape,
                   llvm::map_to_vector<6>(order, [&](int64_t axis) { return graph.index(axis); }));
    graph.settle(tensor);
    graph.rename(tensor, parameter.name, true);
    tensor.origin = parameter.loc;
    tensor.name = parameter.name;
    if (parameter.mut) {
      tensor.slot = graph.slots.size();
      graph.slots.push_back(tensor);
    }
    return tensor;
  }

  /// Whether the shape of some kernel's parameter mentions `name`.
  bool inAnySignature(StringRef name) const {
    bool found = false;
    for (const Function &other : llvm::make_second_range(spec.file.kernels))
      for (const Parameter &parameter : other.parameters)
        forEachName(parameter.shape, [&](const Expr &size) { found |= size.text == name; });
    return found;
  }

  /// Other names are changed where they clash. This one is what the user's program calls.
  void checkKernelName() {
    if (!canNameProgram(kernel.name))
      at(kernel.loc)
          .error({"a kernel cannot be named '", kernel.name, "', which ",
                  isPlainIdentifier(kernel.name) ? "C++ or CUDA already uses"
                                                 : "C++ reserves for its underscores",
                  "; the launcher has the kernel's name"});
  }

  void checkNames() {
    SmallVector<StringRef> known(llvm::make_first_range(spec.file.globals));
    for (const Graph::OpenDim &dim : graph.dims)
      known.push_back(dim.name);
    for (const Parameter &parameter : kernel.parameters)
      if (graph.findDim(parameter.name))
        at(parameter.loc).error({"'", parameter.name, "' names both a parameter and a size"});
    for (StringRef name : llvm::make_first_range(spec.defines)) {
      if (diagnostics.isStopped() || evaluator.hasUsed(name) || spec.file.globals.contains(name) ||
          inAnySignature(name))
        continue;
      bool isParameter = llvm::is_contained(
          llvm::map_range(kernel.parameters, std::mem_fn(&Parameter::name)), name);
      at({}).error({"-D ", name, ": the spec has no const or size of this name",
                    isParameter ? "; a parameter is given at launch" : suggest(name, known)});
    }
  }

  /// `tensor` as it lies in memory.
  Value stored(Tensor tensor, bool channelsLast) {
    if (channelsLast)
      tensor = graph.permute(tensor, channelsLastOrder(tensor.rank()));
    return tensor.value;
  }

  bool isTaken(StringRef name) const {
    return graph.findDim(name) || resultNames.contains(name) ||
           llvm::any_of(params, [&](fuse::PortAttr port) { return port.getName() == name; });
  }

  /// `stem`, with underscores added until no parameter, result or open dimension has that name.
  std::string freshName(std::string stem) {
    while (isTaken(stem))
      stem += '_';
    return stem;
  }

  void addResults(const Object &returned, ArrayRef<Statement::Target> names, SMLoc loc) {
    for (const Statement::Target &given : names) {
      if (isTaken(given.name))
        at(given.loc).error({"'", given.name, "' already names a parameter, a size or a result"});
      if (!given.name.empty())
        resultNames.insert(given.name);
    }
    Call call = at(loc);
    ArrayRef<Object> items = returned.isNone() ? ArrayRef<Object>() : returned.items();
    if (items.empty() && graph.slots.empty())
      call.error({"the kernel '", kernel.name, "' returns nothing, and has no mut parameter"});
    SmallVector<Value> values;
    for (auto [position, item] : llvm::enumerate(items)) {
      if (!item.isValue())
        return void(call.error({"found ", call.describe(item), " as a result, expected a tensor"}));
      std::string name = freshName(items.size() == 1 ? "out" : "out" + std::to_string(position));
      if (!names.empty() && !names[position].name.empty())
        name = names[position].name;
      graph.label = name;
      Tensor tensor = item.is<Tensor>() ? item.tensor() : graph.lift(item, 0);
      bool channelsLast = tensor.channelsLast.value_or(false);
      values.push_back(stored(tensor, channelsLast));
      auto type = fuse::TensorType::get(fuse::typeOf(values.back()).getShape(),
                                        graph.storageOf(tensor.dtype));
      results.push_back(fuse::PortAttr::get(graph.context(), name, type, false, false, channelsLast,
                                            graph.isLeading(tensor)));
    }
    const Tensor *slot = graph.slots.begin();
    for (fuse::PortAttr port : params) {
      graph.label = port.getName();
      if (port.getMut())
        values.push_back(stored(*slot++, port.getChannelsLast()));
    }
    builder.setInsertionPointToEnd(body.get());
    fuse::YieldOp::create(builder, builder.getUnknownLoc(), values);
    graph.eraseDeadOps();
    roundBeforeJumps(*body, graph.dtypes);
    evaluator.withinLimits(loc);
  }

  /// A size that makes a tensor of unsized axes neither trivial nor too large to try out.
  int64_t plausibleSize() const {
    size_t most = 0;
    for (fuse::PortAttr port : params)
      most = std::max<size_t>(most, llvm::count_if(port.getType().getShape(), [&](Size size) {
                                auto symbol = dyn_cast<AffineSymbolExpr>(size);
                                return symbol && graph.dims[symbol.getPosition()].usual == 0;
                              }));
    return most <= 2 ? 128 : most == 3 ? 32 : most <= 5 ? 16 : 2;
  }

  void pickUsualSizes() {
    llvm::DenseSet<Size> seen;
    llvm::erase_if(graph.requirements, [&](const Graph::Requirement &requirement) {
      return !seen.insert(requirement.size).second;
    });
    SmallVector<int64_t> declared =
        llvm::map_to_vector(graph.dims, std::mem_fn(&Graph::OpenDim::usual));
    for (const auto &[name, size] : options.usualSizes)
      for (Graph::OpenDim &dim : graph.dims)
        if (dim.name == name && dim.usual == 0)
          dim.usual = std::clamp<int64_t>(size, 1, kMaxElements);
    auto sizesWith = [&](int64_t pick) {
      return llvm::map_to_vector(graph.dims,
                                 [&](auto &dim) { return dim.usual ? dim.usual : pick; });
    };
    auto works = [&](int64_t pick) {
      SmallVector<int64_t> sizes = sizesWith(pick);
      return llvm::all_of(graph.requirements, [&](const Graph::Requirement &requirement) {
        return fuse::evaluate(requirement.size, {}, sizes) >= 0;
      });
    };
    constexpr int64_t kTries = 1024;
    int64_t first = plausibleSize();
    auto picks = llvm::seq(first, first + kTries);
    auto found = llvm::find_if(picks, works);
    SmallVector<int64_t> usual = sizesWith(found == picks.end() ? first : *found);
    for (auto [dim, size] : llvm::zip_equal(graph.dims, usual))
      dim.usual = size;

    // Sizes that the user wrote must work together.
    for (const Graph::Requirement &requirement : graph.requirements) {
      std::string values;
      bool allDeclared = true;
      for (auto [position, dim] : llvm::enumerate(graph.dims)) {
        if (!requirement.size.isFunctionOfSymbol(position))
          continue;
        allDeclared &= declared[position] != 0;
        values += (", dim " + dim.name + " = " + Twine(dim.usual)).str();
      }
      if (allDeclared && fuse::evaluate(requirement.size, {}, usual) < 0)
        diagnostics.error(requirement.loc, requirement.message + " (with" + values.substr(1) + ")");
    }
  }

  OwningOpRef<ModuleOp> assemble() {
    MLIRContext *context = graph.context();
    auto dims = llvm::map_to_vector(graph.dims, [&](const Graph::OpenDim &dim) {
      bool leading = dim.name == "...";
      return fuse::OpenDimAttr::get(context, leading ? freshName("batch") : dim.name.str(),
                                    dim.usual, leading);
    });
    auto requirements = llvm::map_to_vector(graph.requirements, [&](const auto &requirement) {
      return fuse::RequirementAttr::get(context, requirement.size, requirement.message);
    });
    bool seeded = !body->getOps<fuse::RandomOp>().empty();
    auto signature = fuse::SignatureAttr::get(context, dims, params, results, requirements, seeded);

    OwningOpRef<ModuleOp> module = ModuleOp::create(builder.getUnknownLoc());
    builder.setInsertionPointToEnd(module->getBody());
    auto program = fuse::ProgramOp::create(builder, builder.getUnknownLoc(), kernel.name, signature,
                                           options.precision, options.arch,
                                           builder.getStringAttr(spec.canonical), ArrayAttr());
    if (!constants.empty())
      program->setAttr(fuse::kConstants, builder.getDenseI64ArrayAttr(constants));
    program.getRegion().push_back(body.release());
    return module;
  }

  Spec &spec;
  const Function &kernel;
  Diagnostics &diagnostics;
  const FrontendOptions &options;
  std::unique_ptr<Block> body;
  Graph graph;
  Evaluator evaluator;
  OpBuilder builder;
  SmallVector<fuse::PortAttr> params, results;
  SmallVector<int64_t> constants;
  llvm::DenseSet<StringRef> resultNames;
};

} // namespace

OwningOpRef<ModuleOp> buildProgram(Spec &spec, const FrontendOptions &options,
                                   MLIRContext &context) {
  context.loadDialect<fuse::FuseDialect>();
  return ProgramBuilder(spec, options, context).build();
}

std::optional<std::vector<ElementType>> evaluateElementTypes(Spec &spec) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<fuse::FuseDialect>();
  return ProgramBuilder(spec, {}, context).readElementTypes();
}

} // namespace fusec::frontend
