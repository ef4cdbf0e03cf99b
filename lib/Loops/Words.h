// How a product's operands become tensor-core words, and which instructions multiply those.
//
// A float32 value is split into a high part, which TF32 holds, and the low part that is left. The
// two are the planes 0 and 1 of an operand. Low parts are scaled up by a power of two, which keeps
// them from underflowing before their values do. So a run of terms is summed in two phases: the
// small terms, whose sum is then scaled back, and the large ones. That order also spares the large
// sum half of the tensor core's truncations. The piped loop gives each phase its own sums instead.
#pragma once

#include "Loops/LoopGraph.h"

namespace fusec {

enum class WordForm : uint8_t {
  Exact,   ///< Both operands have one 16-bit type, so TF32 holds them too.
  Rounded, ///< One TF32 instruction.
  Split,   ///< That, and one more for each of the two cross terms.
};

constexpr bool isSplit(WordForm form) { return form == WordForm::Split; }
constexpr int64_t planesOf(WordForm form) { return isSplit(form) ? 2 : 1; }
/// The most terms that one instruction sums.
constexpr int64_t stepDepthOf(WordForm form) { return form == WordForm::Exact ? 16 : 8; }

/// One instruction's share of a product: the plane that it takes of each operand.
struct Term {
  int64_t rows, columns;
};

/// The terms of each phase, in order.
llvm::ArrayRef<llvm::ArrayRef<Term>> phasesOf(WordForm form);

/// How many instructions multiply one depth of words.
int64_t termsOf(WordForm form);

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
