#include "Interpreter/Compare.h"

#include "Interpreter/Cancellation.h"
#include "Interpreter/Evaluator.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;
using namespace fusec::fuse;

namespace fusec {
namespace {

/// A result counts as cancelled to nearly zero once it is this many times below what went into it.
constexpr double kCancellationRatio = 16;

/// How many times PyTorch's error is allowed.
double allowanceOf(Precision precision, ElementType element) {
  return precision == Precision::TF32 || element != ElementType::F32 ? 2 : 4;
}

/// The root mean square of the relative error of one rounding to that type.
double typicalRoundingOf(ElementType element) {
  return 0.42 * (element == ElementType::BF16  ? 0x1p-8
                 : element == ElementType::F16 ? 0x1p-11
                                               : 0x1p-24);
}

double relative(double difference, double size) { return difference == 0 ? 0 : difference / size; }

/// One output in float64, from the device, and, once it is needed, at the mode's precision.
struct Output {
  const ReferenceTensor &expected;
  std::vector<double> found, atMode;

  /// Whether element i is as it should be, given that one side is not finite.
  bool matchesNonFinite(size_t i, bool rewritten) const {
    const double want = expected.values[i];
    auto isSame = [&](double other) {
      return found[i] == other || (std::isnan(found[i]) && std::isnan(other)) ||
             (rewritten && std::isinf(other) && std::isnan(found[i]));
    };
    // An overflow that a later step mends in float32 may happen only after that step in float64.
    if (std::isfinite(found[i]))
      return std::isinf(want) && !atMode.empty() &&
             found[i] == roundTo(expected.element, atMode[i]);
    return isSame(roundTo(expected.element, want)) || (!atMode.empty() && isSame(atMode[i]));
  }

  /// Whether PyTorch overflows on the way to element i, and so sets no standard for it.
  bool overflows(size_t i) const {
    return !atMode.empty() && std::isfinite(expected.values[i]) && !std::isfinite(atMode[i]);
  }

  /// An integer that is computed from real numbers may also be that of the mode's precision.
  Comparison compareIntegers() const {
    Comparison result{.name = expected.name};
    Comparison::Exact exact;
    auto read = [&](double cell) { return integerIn(expected.element, cell); };
    for (auto [i, want] : llvm::enumerate(expected.values)) {
      const int64_t value = read(found[i]);
      if (value == read(want) || (!atMode.empty() && value == read(atMode[i])) ||
          exact.mismatches++ > 0)
        continue;
      result.worst = static_cast<int64_t>(i);
      exact.found = value;
      exact.expected = read(want);
    }
    result.exact = exact;
    return result;
  }

  /// With a nonzero `uncancelledNorm`, the cancellation clause may apply.
  Comparison compare(Precision precision, bool rewritten, double uncancelledNorm) const {
    if (isInteger(expected.element))
      return compareIntegers();
    Comparison result{.name = expected.name};
    double squares = 0, errorSquares = 0, modeSquares = 0, largest = -1;
    for (auto [i, want] : llvm::enumerate(expected.values)) {
      if (overflows(i))
        continue;
      if (!std::isfinite(want) || !std::isfinite(found[i])) {
        if (!matchesNonFinite(i, rewritten) && result.nonFiniteMismatches++ == 0)
          result.worst = static_cast<int64_t>(i);
        continue;
      }
      double error = std::abs(found[i] - want);
      squares += want * want;
      errorSquares += error * error;
      if (!atMode.empty())
        modeSquares += (atMode[i] - want) * (atMode[i] - want);
      if (error > largest && result.nonFiniteMismatches == 0)
        largest = error, result.worst = static_cast<int64_t>(i);
    }
    result.cancelled = std::sqrt(squares) * kCancellationRatio < uncancelledNorm;
    double norm = result.cancelled ? uncancelledNorm : std::sqrt(squares);
    result.error = relative(std::sqrt(errorSquares), norm);
    result.bound = baseBoundOf(precision);
    if (norm > 0 && modeSquares > 0) {
      // With few elements, the stand-in's roundings may all have been lucky.
      double theirs = std::max(std::sqrt(modeSquares) / norm, typicalRoundingOf(expected.element));
      result.bound = std::max(result.bound, allowanceOf(precision, expected.element) * theirs);
    }
    if (result.worst >= 0) {
      result.found = found[result.worst];
      result.expected = expected.values[result.worst];
    }
    return result;
  }
};

/// The tensors of `call` that the program's terminator yields to.
SmallVector<const HostTensor *> outputsOf(ProgramOp program, const HostCall &call) {
  SmallVector<const HostTensor *> tensors(llvm::make_pointer_range(call.results));
  for (auto [port, param] : llvm::zip(program.getSignature().getParams(), call.params))
    if (port.getMut())
      tensors.push_back(&param);
  return tensors;
}

bool hasCasts(ProgramOp program) { return llvm::any_of(program.getOps<MapOp>(), isCast); }

} // namespace

double baseBoundOf(Precision precision) { return precision == Precision::TF32 ? 1e-3 : 3e-6; }

std::string Comparison::describe() const {
  std::string line;
  llvm::raw_string_ostream out(line);
  out << name << ": ";
  if (exact && passed())
    return line + "exact";
  if (exact)
    return line + llvm::formatv("wrong in {0} of its elements; element {1} is {2}, expected {3}",
                                exact->mismatches, worst, exact->found, exact->expected)
                      .str();
  if (nonFiniteMismatches > 0)
    out << nonFiniteMismatches << " of its elements "
        << (nonFiniteMismatches == 1 ? "differs" : "differ") << " in NaN or infinity";
  else
    out << llvm::format("error %.1e", error) << (cancelled ? " of the values that cancelled" : "")
        << (passed() ? ", at most " : ", more than ") << llvm::format("%.1e", bound);
  if (!passed())
    out << "; element " << worst << llvm::format(" is %.9g, expected %.9g", found, expected);
  return line;
}

llvm::Expected<std::vector<Comparison>> checkCall(ProgramOp program, const HostCall &before,
                                                  const HostCall &after, bool rewritten) {
  llvm::Expected<ReferenceOutputs> expected = interpret(program, before);
  if (!expected)
    return expected.takeError();
  SmallVector<const HostTensor *> tensors = outputsOf(program, after);
  if (tensors.size() != expected->size())
    return llvm::createStringError(
        llvm::formatv("found {0} outputs, expected {1}", tensors.size(), expected->size()));

  std::vector<Output> outputs;
  std::vector<Comparison> results;
  for (auto [want, tensor] : llvm::zip(*expected, tensors)) {
    Output &output = outputs.emplace_back(Output{want, toDoubles(*tensor), {}});
    if (output.found.size() != want.values.size())
      return llvm::createStringError(llvm::formatv("'{0}' has {1} elements, expected {2}",
                                                   want.name, output.found.size(),
                                                   want.values.size()));
    results.push_back(output.compare(program.getPrecision(), rewritten, 0));
  }

  // Each further clause costs a run of the interpreter, so it waits until an output needs it.
  auto allPassed = [&] { return llvm::all_of(results, std::mem_fn(&Comparison::passed)); };
  if (allPassed())
    return results;
  // Where float32's own error crosses a tie, the far side is the true one, and `Unlucky` is lucky.
  for (Arithmetic arithmetic : {Arithmetic::Unlucky, Arithmetic::Mode}) {
    // Its roundings may move an index out of range.
    ReferenceOutputs atMode = llvm::expectedToOptional(interpret(program, before, arithmetic))
                                  .value_or(ReferenceOutputs());
    for (auto [output, standIn, result] : llvm::zip(outputs, atMode, results)) {
      std::swap(output.atMode, standIn.values);
      Comparison next = output.compare(program.getPrecision(), rewritten, 0);
      if (next.passed() || (!result.passed() && next.bound >= result.bound &&
                            next.nonFiniteMismatches <= result.nonFiniteMismatches))
        result = next;
      else
        std::swap(output.atMode, standIn.values);
    }
    if (allPassed())
      return results;
    if (!hasCasts(program))
      break;
  }
  std::vector<double> norms = measureUncancelledNorms(program, before);
  for (auto [output, norm, result] : llvm::zip(outputs, norms, results))
    if (!result.passed())
      result = output.compare(program.getPrecision(), rewritten, norm);
  return results;
}

} // namespace fusec
