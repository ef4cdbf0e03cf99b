#include "Driver/CompilationState.h"

#include "Driver/Explanation.h"
#include "Emit/Emit.h"
#include "Frontend/Frontend.h"
#include "Fuse/Constants.h"
#include "Gradients/Passes.h"
#include "Gradients/Split.h"
#include "Grouping/Hints.h"
#include "Grouping/Passes.h"
#include "Kernel/DeviceSeed.h"
#include "Lowering/Bundles.h"
#include "Lowering/Passes.h"
#include "Lowering/Scratch.h"
#include "Plan/Elements.h"
#include "Rewrites/Passes.h"
#include "Support/Failure.h"
#include "Support/Strides.h"
#include "Tiling/Passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;
using llvm::Error;
using llvm::Expected;

namespace fusec {

constexpr StringLiteral kArchs[] = {"sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"};

/// People who know Hopper write its suffix.
static std::string canonicalArch(StringRef arch) { return arch == "sm_90a" ? "sm_90" : arch.str(); }

Error checkOptions(const CompileOptions &options) {
  if (!fuse::symbolizePrecision(options.precision))
    return fail(Fault::Usage, "unknown precision '{0}'; expected f32, tf32 or ieee",
                options.precision);
  if (!llvm::is_contained(kArchs, canonicalArch(options.arch)))
    return fail(Fault::Usage, "unknown architecture '{0}'; expected one of {1}", options.arch,
                llvm::make_range(std::begin(kArchs), std::end(kArchs)));
  if (!options.scratch.empty() && !options.backward.empty())
    return fail(Fault::Usage, "a backward pass reads the parameters again, so none is scratch");
  return Error::success();
}

static FrontendOptions toFrontendOptions(const CompileOptions &options) {
  FrontendOptions result;
  result.kernel = options.kernel;
  result.defines = options.defines;
  result.usualSizes = options.usualSizes;
  result.precision = *fuse::symbolizePrecision(options.precision);
  result.arch = canonicalArch(options.arch);
  return result;
}

static Error specError(Error error) { return fail(Fault::Spec, "{0}", toString(std::move(error))); }

Expected<Declaration> declareKernel(const Spec &spec, const CompileOptions &options) {
  if (Error error = checkOptions(options))
    return error;
  Expected<Declaration> declaration = declare(spec.text, spec.fileName, toFrontendOptions(options));
  if (!declaration)
    return specError(declaration.takeError());
  return declaration;
}

Compilation::Compilation(std::unique_ptr<State> state) : state(std::move(state)) {}
Compilation::Compilation(Compilation &&) noexcept = default;
Compilation &Compilation::operator=(Compilation &&) noexcept = default;
Compilation::~Compilation() = default;

const Signature &Compilation::signature() const { return state->signature; }
const CompileOptions &Compilation::options() const { return state->options; }

static Error takeGradients(Compilation::State &state, StringRef fileName) {
  const CompileOptions &options = state.options;
  const SplitRequest request{options.backward, options.part == Direction::Backward, options.saves};
  if (options.part != Direction::Whole)
    state.program->removeAttr(fuse::kConstants);
  Error error = options.part == Direction::Whole
                    ? differentiate(state.program)
                    : splitPasses(state.program, request).moveInto(state.saving);
  if (!error || error.isA<Failure>())
    return error;
  return fail(Fault::Spec, "{0}: error: {1}", fileName, toString(std::move(error)));
}

Expected<Compilation> Compilation::create(const Spec &spec, const CompileOptions &options) {
  if (Error error = checkOptions(options))
    return error;
  auto state = std::make_unique<State>();
  state->options = options;
  state->context.loadDialect<fuse::FuseDialect>();
  state->context.printOpOnDiagnostic(false);
  state->context.getDiagEngine().registerHandler(
      [text = &state->diagnostics](Diagnostic &found) { *text += "\n" + found.str(); });
  if (Error error = translate(spec.text, spec.fileName, toFrontendOptions(options), state->context)
                        .moveInto(state->module))
    return specError(std::move(error));
  state->program = *state->module->getOps<fuse::ProgramOp>().begin();
  if (Error error = takeGradients(*state, spec.fileName))
    return error;
  if (Error error = markScratch(state->program, options.scratch))
    return error;
  state->signature = buildSignature(state->program.getName(), state->program.getSignature());
  state->signature.deviceSeed = state->signature.seeded && options.deviceSeed;
  return Compilation(std::move(state));
}

std::string Compilation::tuningKey() const {
  const CompileOptions &options = state->options;
  std::string key = llvm::formatv("{0} {1} {2}{3}", signature().name, canonicalArch(options.arch),
                                  options.precision, options.rewrites ? "" : " no-rewrites");
  Extents usual;
  for (const OpenDim &dim : signature().dims)
    usual.push_back(dim.usual);
  for (const Port &port : llvm::concat<const Port>(signature().params, signature().results)) {
    Extents shape;
    for (const Size &size : port.shape)
      shape.push_back(size.evaluate(usual).value_or(0));
    key += llvm::formatv(" {0}:{1}[{2:$[,]}]", port.name, spell(port.element),
                         llvm::make_range(shape.begin(), shape.end()));
  }
  return key;
}

static Error runPass(Compilation::State &state, ModuleOp module, std::unique_ptr<Pass> pass) {
  std::string name = pass->getArgument().str();
  state.diagnostics.clear();
  PassManager passes(&state.context);
  passes.addPass(std::move(pass));
  if (failed(passes.run(module)))
    return fail(Fault::Internal, "the pass {0} failed on '{1}':{2}", name, state.signature.name,
                state.diagnostics);
  return Error::success();
}

static Error lower(Compilation::State &state, ModuleOp module) {
  if (Error error = runPass(state, module, createLowerPass()))
    return error;
  if (state.options.deviceSeed)
    kernel::moveSeedToDevice(*module.getOps<kernel::ProgramOp>().begin());
  return Error::success();
}

/// Takes a copy of the front end's result through the stages up to `last`.
static Expected<OwningOpRef<ModuleOp>> runStages(Compilation::State &state, StringRef tuningKey,
                                                 Stage last, const CompileHooks &hooks) {
  OwningOpRef<ModuleOp> module = state.module->clone();
  if (last >= Stage::Simplify)
    if (Error error = runPass(state, *module, createSimplifyPass(state.options.rewrites)))
      return error;
  ArrayAttr rewrites = (*module->getOps<fuse::ProgramOp>().begin()).getRewritesAttr();
  state.rewritten = rewrites && !rewrites.empty();
  if (last < Stage::Group)
    return module;
  TunedChoices tuned(state.options.tuning.get(), tuningKey, hooks.warn);
  auto mayTakeBack = [&] {
    // An entry that does not say was tuned on the kernels that all the stores give.
    const std::string choices[] = {"fewest", "all"}, stored = tuned.scheduleOf(kStoresChoice);
    const size_t proposed = tuned.hasEntry() && stored != choices[0] ? 1 : 0;
    return (hooks.choose ? hooks.choose(kStoresChoice, choices, proposed) : proposed) == 0;
  };
  if (Error error =
          runPass(state, *module, createFormGroupsPass(mayTakeBack, state.options.rewrites)))
    return error;
  if (hooks.warn)
    llvm::for_each(findUnmetHints(*module->getOps<fuse::ProgramOp>().begin()), hooks.warn);
  if (last >= Stage::Tile) {
    TileOptions options{[&](StringRef group) { return tuned.scheduleOf(group); },
                        [&](StringRef group, StringRef why) { tuned.reportRefused(group, why); },
                        hooks.choose};
    if (Error error = runPass(state, *module, createTilePass(options)))
      return error;
    tuned.reportUnused();
  }
  if (last >= Stage::Lower)
    if (Error error = lower(state, *module))
      return error;
  return module;
}

Expected<std::string> Compilation::printIR(Stage last, bool withLocations,
                                           const CompileHooks &hooks) {
  Expected<OwningOpRef<ModuleOp>> module = runStages(*state, tuningKey(), last, hooks);
  if (!module)
    return module.takeError();
  std::string text;
  llvm::raw_string_ostream os(text);
  (*module)->print(os, OpPrintingFlags().enableDebugInfo(withLocations));
  return StringRef(text).rtrim().str() + "\n";
}

/// Runs every stage, and adds what `--explain` prints to `explanation`.
static Expected<OwningOpRef<ModuleOp>> runAllStages(Compilation::State &state, StringRef tuningKey,
                                                    const CompileHooks &hooks,
                                                    std::string &explanation) {
  Expected<OwningOpRef<ModuleOp>> module = runStages(state, tuningKey, Stage::Tile, hooks);
  if (!module)
    return module;
  Account account = explain(*(*module)->getOps<fuse::ProgramOp>().begin());
  if (state.options.part == Direction::Forward)
    account.heading.insert(account.heading.find('\n') + 1, state.saving);
  if (Error error = lower(state, **module))
    return error;
  kernel::ProgramOp lowered = *(*module)->getOps<kernel::ProgramOp>().begin();
  const auto bundles = findBundles(lowered);
  explanation += (explanation.empty() ? "" : "\n") + printExplanation(account, lowered, bundles);
  bundleKernels(lowered, bundles);
  return module;
}

Expected<FileWithBackward> Compilation::compileWithBackward(const Spec &spec,
                                                            CompileOptions options,
                                                            const CompileHooks &hooks) {
  FileWithBackward file;
  std::vector<Compilation> parts;
  for (Direction part : {Direction::Whole, Direction::Forward, Direction::Backward}) {
    options.part = part;
    Expected<Compilation> compilation = create(spec, options);
    if (!compilation)
      return compilation.takeError();
    if (compilation->state->program->hasAttr(fuse::kConstants))
      return fail(Fault::Usage, "--backward takes no const parameters, since training changes "
                                "them; remove 'const', or call grad in the spec");
    parts.push_back(std::move(*compilation));
  }
  std::vector<OwningOpRef<ModuleOp>> modules;
  SmallVector<kernel::ProgramOp> lowered;
  for (Compilation &part : parts) {
    if (Error error = runAllStages(*part.state, part.tuningKey(), hooks, file.explanation)
                          .moveInto(modules.emplace_back()))
      return error;
    lowered.push_back(*modules.back()->getOps<kernel::ProgramOp>().begin());
  }
  CudaSource source;
  std::tie(source, file.header) = printWithBackward(lowered);
  file.source = source.text();
  return file;
}

Expected<Program> Compilation::compile(const CompileHooks &hooks) {
  Program program;
  Expected<OwningOpRef<ModuleOp>> module =
      runAllStages(*state, tuningKey(), hooks, program.explanation);
  if (!module)
    return module.takeError();
  kernel::ProgramOp lowered = *(*module)->getOps<kernel::ProgramOp>().begin();
  program.source = printCuda(lowered);
  program.plan = buildLaunchPlan(lowered);
  program.units = printUnits(lowered);
  return program;
}

std::string headerOf(const Program &program) { return printHeader(program.plan); }

} // namespace fusec
