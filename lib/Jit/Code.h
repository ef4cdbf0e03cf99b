// A spec compiled for one placement, with some of its names fixed.
#pragma once

#include "Driver/NamedSizes.h"
#include "Jit/Placement.h"
#include "Runtime/Executable.h"
#include "Runtime/StridedCopy.h"

namespace fusec {

/// In the order of `fusec_text`.
using Texts = std::array<std::string, 3>;

/// Thread-safe.
class Code {
public:
  /// Says whether a signature serves the call at hand.
  using Accept = llvm::function_ref<llvm::Error(const Signature &)>;

  /// Leaves open as many of the sizes that are marked `batch` as the spec and `accept` allow, and
  /// fixes the others. Code for a GPU is loaded, and stays so until the process ends.
  static llvm::Expected<std::shared_ptr<const Code>>
  get(const Spec &spec, const JitOptions &options, const Placement &placement,
      llvm::ArrayRef<NamedSize> sizes, Accept accept);

  const Signature &signature() const { return program.plan.signature; }

  /// For the emulator and the interpreter.
  llvm::Error runOnHost(HostCall &call) const;

  Placement placement;
  /// The interpreter has only the signature, and no texts.
  Program program;
  Texts texts;
  /// Only for a GPU.
  std::unique_ptr<Executable> executable;
  std::optional<StridedCopier> copier;

private:
  llvm::Error load();

  std::optional<Compilation> reference;
  mutable std::mutex referenceMutex;
};

} // namespace fusec
