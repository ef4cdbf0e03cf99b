// How to call a compiled program. The emitted launcher and the JIT both follow this plan.
#pragma once

#include "Plan/Size.h"
#include "Scalar/ElementTypes.h"

#include "llvm/ADT/STLExtras.h"

namespace fusec {

/// A size given at launch.
struct OpenDim {
  std::string name;
  int64_t usual = 0;
  /// The product of the dimensions that `...` stands for.
  bool leading = false;
};

/// A parameter or result.
struct Port {
  std::string name;
  ElementType element = ElementType::F32;
  /// As it lies in memory, dense and row-major.
  std::vector<Size> shape;
  bool mut = false;
  /// A number passed at launch.
  bool byValue = false;
  /// The last axis of `shape` is the caller's axis 1.
  bool channelsLast = false;
  /// The first axis of `shape` stands for `...`.
  bool leading = false;
  /// It does not change between calls; see Preparation.h.
  bool constant = false;
};

/// Sizes with `size < 0` make no sense, for the reason in `message`.
struct Requirement {
  Size size;
  std::string message;
};

struct Signature {
  std::string name;
  std::vector<OpenDim> dims;
  std::vector<Port> params, results;
  std::vector<Requirement> requirements;
  /// Whether the program draws random numbers.
  bool seeded = false;
  /// Whether a launch gives the address of their seed, instead of the number.
  bool deviceSeed = false;
};

/// A tensor in the workspace.
struct Buffer {
  std::string name;
  ElementType element = ElementType::F32;
  /// From the workspace's start, once that is rounded up to `kWorkspaceAlignment`.
  Size offset;
  Size bytes;
};

/// One axis of a tensor map. The stride counts elements, and a box takes `box`, `step` apart.
struct MapSide {
  Size size, stride, box;
  int64_t step = 1;
};

/// How the copy engine reads boxes of a tensor. Rows of `kSwizzledBytes` are swizzled.
struct TensorMapPlan {
  static constexpr int64_t kSwizzledBytes = 128;
  /// Sides of one element make up this many.
  static constexpr size_t kRank = 5;

  ElementType element = ElementType::F32;
  bool roundToTf32 = false;
  /// Adjacent elements first.
  std::vector<MapSide> sides;
  /// The elements before the first.
  int64_t offset = 0;
};

/// One argument of a kernel.
struct Argument {
  enum class Source : uint8_t { Param, Result, Buffer, Dim, Seed };

  Source source = Source::Param;
  size_t index = 0;
  /// A pointer that is no multiple of this selects the kernel's unaligned variant.
  int64_t alignment = 0;
  /// If set, the argument is this map over the tensor. The unaligned variant gets plain words: the
  /// address, and for each side its size, its stride, and `box + 65536 * step`.
  std::optional<TensorMapPlan> map;
  /// Whether the kernel stores to the tensor.
  bool written = false;
};

struct KernelLaunch {
  /// The `__global__` function. If an argument has an alignment, it is a template whose `<true>`
  /// is the aligned variant.
  std::string name;
  std::vector<Argument> arguments;
  /// A grid of none is not launched.
  Size blocks;
  /// Caps the grid of a kernel that loops over its tiles.
  std::optional<int64_t> maxBlocks;
  int64_t threads = 0, sharedBytes = 0, cluster = 1;

  /// How many blocks are launched where `blocks` evaluates to `wanted`.
  int64_t cappedGrid(int64_t wanted) const { return std::min(wanted, maxBlocks.value_or(wanted)); }

  /// Whether the function is a template with an aligned and an unaligned variant.
  bool hasVariants() const {
    return llvm::any_of(arguments, [](const Argument &argument) { return argument.alignment > 0; });
  }
};

constexpr int64_t kWorkspaceAlignment = 256;

struct LaunchPlan {
  Signature signature;
  /// What to compile for, such as `sm_90a`.
  std::string arch;
  std::vector<Buffer> buffers;
  /// What the caller must provide, slack for alignment included.
  Size workspaceBytes;
  std::vector<KernelLaunch> kernels;
};

} // namespace fusec
