// One kernel of a spec on its way through the compiler. Users of this header need no MLIR.
#pragma once

#include "Driver/TuningFile.h"
#include "Frontend/Declaration.h"
#include "Plan/HostTensor.h"
#include "Runtime/Program.h"

#include <functional>
#include <memory>

namespace fusec {

/// Well above the front end's limit, so that it refuses a spec that was cut off here.
constexpr size_t kSpecReadLimit = size_t{16} << 20;

struct Spec {
  std::string text;
  /// Appears only in diagnostics.
  std::string fileName;
};

/// What is compiled of a kernel: all that it says, or one of the two passes that give gradients.
enum class Direction : uint8_t { Whole, Forward, Backward };

struct CompileOptions {
  /// Which kernel of the spec; may be empty if there is only one.
  std::string kernel;
  /// Of two with one name, the later wins.
  std::vector<std::pair<std::string, std::string>> defines;
  /// For the open names that have no `dim` line.
  std::vector<std::pair<std::string, int64_t>> usualSizes;
  std::string precision = "f32";
  std::string arch = "sm_90";
  /// Whether algebraic rewrites may apply.
  bool rewrites = true;
  /// Whether kernels read their seed from device memory.
  bool deviceSeed = false;
  std::shared_ptr<const TuningFile> tuning;
  Direction part = Direction::Whole;
  /// The parameters whose gradients a backward pass gives.
  std::vector<std::string> backward;
  /// Whether a forward pass saves what is dear to compute again.
  bool saves = true;
  /// The parameters that a call may overwrite once it has read them.
  std::vector<std::string> scratch;
};

/// Refuses an unknown precision or architecture, and lists the known ones.
llvm::Error checkOptions(const CompileOptions &options);

/// The parameters as the spec writes them, which needs no size to be known.
llvm::Expected<Declaration> declareKernel(const Spec &spec, const CompileOptions &options);

enum class Stage : uint8_t { Parse, Simplify, Group, Tile, Lower };

struct CompileHooks {
  /// Picks among a group's schedules, which come best first. `proposed` is the tuning file's
  /// choice, or else 0.
  std::function<size_t(llvm::StringRef group, llvm::ArrayRef<std::string> candidates,
                       size_t proposed)>
      choose;
  /// Hears of each entry of the tuning file that is skipped.
  WarningHandler warn;
};

/// What a made-up parameter must be like for the results to be finite and moderate.
struct InputHint {
  /// It feeds a root, a logarithm or a division, or is updated with a variance.
  bool positive = false;
  /// How many products it takes part in for one sum, if it is a weight; else 1.
  int64_t fanIn = 1;
  /// If it is an index, the size of the shortest axis that it indexes.
  std::optional<int64_t> indexes;
};

/// The accuracy check of one output.
struct Verdict {
  bool passed = false;
  std::string text;
};

/// What `--backward` writes.
struct FileWithBackward {
  std::string source, header, explanation;
};

/// Not thread-safe, but any number may exist at once.
class Compilation {
public:
  /// Runs the front end.
  static llvm::Expected<Compilation> create(const Spec &spec, const CompileOptions &options);

  /// All three parts, in one file.
  static llvm::Expected<FileWithBackward>
  compileWithBackward(const Spec &spec, CompileOptions options, const CompileHooks &hooks);

  Compilation(Compilation &&) noexcept;
  Compilation &operator=(Compilation &&) noexcept;
  ~Compilation();

  const Signature &signature() const;
  const CompileOptions &options() const;

  /// Names the kernel and all that its best schedules depend on, as a tuning file does.
  std::string tuningKey() const;

  /// Each of these starts again from the front end's result.
  llvm::Expected<std::string> printIR(Stage last, bool withLocations,
                                      const CompileHooks &hooks = {});
  llvm::Expected<Program> compile(const CompileHooks &hooks = {});

  /// One for each parameter.
  std::vector<InputHint> inputHints(llvm::ArrayRef<int64_t> dims) const;

  /// What the float64 interpreter needs for a call.
  struct Cost {
    double bytes = 0, operations = 0;
  };
  Cost referenceCost(llvm::ArrayRef<int64_t> dims) const;

  llvm::Error runReference(HostCall &call) const;

  /// The relative error that the precision always allows an `f32` result.
  double baseBound() const;

  /// Judges the outputs in `after`, which a device made of `before`.
  llvm::Expected<std::vector<Verdict>> check(const HostCall &before, const HostCall &after) const;

  struct State;

private:
  explicit Compilation(std::unique_ptr<State> state);

  std::unique_ptr<State> state;
};

/// The C header that declares the launcher.
std::string headerOf(const Program &program);

} // namespace fusec
