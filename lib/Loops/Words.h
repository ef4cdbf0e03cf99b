// How a product's operands become tensor-core words, and which instructions multiply those.
//
// A float32 value is split into three bfloat16 parts, which hold all its bits. The order of a
// product of two parts is the sum of their numbers. Those of orders 0 to 2 are taken, and the rest
// are less than a float's rounding. A run of terms is summed from the smallest products on, which
// spares the large ones most of the tensor core's truncations. The piped loop on wgmma keeps the
// small ones in separate sums instead. All floats are scaled up first: see Lowering/Doubts.h.
//
// A schedule counts floats in steps of 8, while an instruction takes 16 parts. So two steps share
// their six instructions. A step that is left alone has two of its terms in each of three.
#pragma once

#include "Loops/LoopGraph.h"

namespace fusec {

enum class WordForm : uint8_t {
  Exact,   ///< Both operands have one 16-bit type, so TF32 holds them too.
  Rounded, ///< One TF32 instruction.
  Split,   ///< Products of bfloat16 parts.
};

constexpr bool isSplit(WordForm form) { return form == WordForm::Split; }
constexpr int64_t partsOf(WordForm form) { return isSplit(form) ? 3 : 1; }
/// The most terms of one step.
constexpr int64_t stepDepthOf(WordForm form) { return form == WordForm::Exact ? 16 : 8; }

/// One instruction's share of a product: the part that it takes of each operand.
struct Term {
  int64_t rows, columns;
};

/// The terms that are taken of values in so many parts, from the highest order down.
llvm::SmallVector<Term, 6> termsOf(int64_t parts);

constexpr double instructionsPerStep(WordForm form) { return isSplit(form) ? 3 : 1; }

/// The fragments of the rows for a run of `paired` steps that share theirs two by two.
constexpr int64_t fragmentsOf(WordForm form, int64_t paired) {
  return isSplit(form) ? (3 * paired + 1) / 2 : paired;
}

/// The registers that each element of the rows then takes.
constexpr double wordsPerElement(WordForm form, int64_t paired = 2) {
  return static_cast<double>(fragmentsOf(form, paired)) / static_cast<double>(paired);
}

/// The form that keeps the bound of the program's precision.
WordForm wordFormOf(const LoopGraph &graph);

/// Whether the spec asks for a product in TF32 or 16 bits.
bool hasCoarseProduct(const LoopGraph &graph);

/// The 16-bit type that both operands of the product have, if there is one.
mlir::Type narrowTypeOf(const LoopGraph &graph);

/// The longest run of 16-bit terms in a product that is marked as finest.
constexpr int64_t kFinestRun = 4096;

/// The tensor core truncates as it sums. After this many terms its total must move to registers.
int64_t maxRunOf(const LoopGraph &graph);

} // namespace fusec
