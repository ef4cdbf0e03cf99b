// The limits of a spec. docs/language.md states them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fusec::frontend {

constexpr size_t kMaxSpecBytes = size_t{1} << 20;
/// Of a name or a string.
constexpr size_t kMaxTokenLength = 200;
/// Of brackets, blocks and prefix operators. Pipes and sums are chains, and do not nest.
constexpr unsigned kMaxNesting = 100;
/// The same, counted through the `def`s and `const`s that an expression uses.
constexpr unsigned kMaxEvaluationDepth = 400;
/// Expressions evaluated while expanding one kernel.
constexpr unsigned kMaxSteps = 1'000'000;
/// Ops of the fuse dialect. An operator becomes one to twenty of them.
constexpr unsigned kMaxOps = 30'000;
/// A kernel may take a whole network's weights. Each call of a `def` searches its parameters.
constexpr size_t kMaxKernelParameters = 4096, kMaxDefParameters = 256;
constexpr size_t kMaxListLength = 1024;
constexpr size_t kMaxRank = 16;
constexpr int64_t kMaxElements = int64_t{1} << 48;
/// Of a stride, padding, window or other integer argument that is not a size.
constexpr int64_t kMaxInteger = (int64_t{1} << 31) - 1;
/// Numbers, names and signs in one size.
constexpr unsigned kMaxSizeTerms = 200;
constexpr unsigned kMaxErrors = 20;

} // namespace fusec::frontend
