// Lays out a call's tensors, runs the guest in each mode, and compares the results.

#include "Emulator/Emulator.h"

#include "Emulator/Guest.h"
#include "Emulator/Launcher.h"
#include "Emulator/Sandbox.h"
#include "Plan/Preparation.h"
#include "Support/Failure.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Threading.h"

#include <chrono>
#include <cstring>

namespace fusec {
namespace {

using emulator::GuardedBuffer;

/// Which choices to invert for each run after the first. Each pair of `late`, `reversed` and
/// `misaligned` then occurs in all four combinations.
constexpr EmulatorMode kOtherModes[] = {
    {.late = true, .reversed = true, .guardFront = true},
    {.late = true, .misaligned = true},
    {.reversed = true, .misaligned = true, .guardFront = true},
};

std::vector<EmulatorMode> modesToRun(const EmulatorOptions &options) {
  const EmulatorMode first = options.mode;
  std::vector<EmulatorMode> modes{first};
  if (options.allModes)
    for (const EmulatorMode &other : kOtherModes)
      modes.push_back({first.late != other.late, first.reversed != other.reversed,
                       first.misaligned != other.misaligned, first.guardFront != other.guardFront});
  return modes;
}

std::string describe(const EmulatorMode &mode) {
  return llvm::formatv("{0} completion, {1} order, {2} tensors", mode.late ? "late" : "early",
                       mode.reversed ? "reversed" : "forward",
                       mode.misaligned ? "misaligned" : "aligned");
}

/// A parameter or result at the call's sizes.
struct Tensor {
  const Port *port;
  std::vector<int64_t> shape;
  int64_t bytes;
  /// Null for a result.
  const HostTensor *input;

  bool isWritten() const { return !input || port->mut; }
};

llvm::Expected<Tensor> sizeTensor(const Port &port, llvm::ArrayRef<int64_t> dims,
                                  const HostTensor *input) {
  Tensor tensor{&port, {}, bytesOf(port.element), input};
  for (const Size &size : port.shape) {
    const int64_t extent = size.evaluate(dims).value_or(-1);
    const std::optional<int64_t> bytes = llvm::checkedMul(tensor.bytes, extent);
    if (extent < 0 || !bytes)
      return fail(Fault::Input, "the size of {0} is negative or too large", port.name);
    tensor.shape.push_back(extent);
    tensor.bytes = *bytes;
  }
  if (input &&
      (input->element != port.element || std::cmp_not_equal(input->bytes.size(), tensor.bytes)))
    return fail(Fault::Input, "{0} does not have its declared element type and size of {1} bytes",
                port.name, tensor.bytes);
  return tensor;
}

/// Parameters, then results.
llvm::Expected<std::vector<Tensor>> sizeTensors(const Signature &signature, const HostCall &call) {
  if (call.params.size() != signature.params.size() || call.dims.size() != signature.dims.size())
    return fail(Fault::Input, "{0} takes {1} parameters and {2} sizes, but got {3} and {4}",
                signature.name, signature.params.size(), signature.dims.size(), call.params.size(),
                call.dims.size());
  for (const Requirement &requirement : signature.requirements)
    if (requirement.size.evaluate(call.dims).value_or(-1) < 0)
      return fail(Fault::Input, "{0}", requirement.message);
  std::vector<Tensor> tensors;
  for (const Port &port : llvm::concat<const Port>(signature.params, signature.results)) {
    const size_t index = tensors.size();
    llvm::Expected<Tensor> tensor =
        sizeTensor(port, call.dims, index < call.params.size() ? &call.params[index] : nullptr);
    if (!tensor)
      return tensor.takeError();
    tensors.push_back(std::move(*tensor));
  }
  return tensors;
}

/// The tensors, the prepared buffer if there is one, and then the workspace.
llvm::Expected<std::vector<GuardedBuffer>> allocate(const LaunchPlan &plan,
                                                    llvm::ArrayRef<Tensor> tensors,
                                                    int64_t preparedBytes, int64_t workspaceBytes,
                                                    EmulatorMode mode) {
  // No more than the plan asks for, so that a tensor ends as near its guard as it can.
  int64_t alignment = 16;
  for (const KernelLaunch &kernel : plan.kernels)
    for (const Argument &argument : kernel.arguments)
      alignment = std::max(alignment, argument.alignment);

  std::vector<GuardedBuffer> buffers;
  const auto add = [&](const std::string &name, int64_t bytes, int64_t element) -> llvm::Error {
    llvm::Expected<GuardedBuffer> buffer = GuardedBuffer::allocate(
        name, bytes,
        {.alignment = static_cast<size_t>(mode.misaligned ? element : alignment),
         .barelyAligned = mode.misaligned,
         .front = mode.guardFront,
         .inherited = true});
    if (!buffer)
      return buffer.takeError();
    buffers.push_back(std::move(*buffer));
    return llvm::Error::success();
  };
  for (const Tensor &tensor : tensors) {
    if (llvm::Error error = add(tensor.port->name, tensor.bytes, bytesOf(tensor.port->element)))
      return error;
    if (tensor.input)
      llvm::copy(tensor.input->bytes, buffers.back().data());
    if (!tensor.isWritten())
      buffers.back().makeReadOnly();
  }
  if (preparedBytes > 0)
    if (llvm::Error error = add("the prepared buffer", preparedBytes, 1))
      return error;
  if (llvm::Error error = add("the workspace", workspaceBytes, 1))
    return error;
  return buffers;
}

/// Gives every NaN the same bits: which of two a host's addition keeps is up to its compiler.
uint64_t canonicalBits(ElementType element, const std::byte *address) {
  if (isInteger(element)) {
    uint64_t bits = 0;
    std::memcpy(&bits, address, bytesOf(element));
    return bits;
  }
  if (element == ElementType::F32) {
    uint32_t bits = 0;
    std::memcpy(&bits, address, 4);
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fffffff : bits;
  }
  uint16_t bits = 0;
  std::memcpy(&bits, address, 2);
  return (bits & 0x7fff) > (element == ElementType::F16 ? 0x7c00 : 0x7f80) ? 0x7fff : bits;
}

llvm::Error requireSameBits(llvm::ArrayRef<Tensor> tensors, llvm::ArrayRef<GuardedBuffer> first,
                            llvm::ArrayRef<GuardedBuffer> other) {
  for (const auto [tensor, expected, found] : llvm::zip(tensors, first, other)) {
    if (!tensor.isWritten() || std::memcmp(expected.data(), found.data(), tensor.bytes) == 0)
      continue;
    const ElementType element = tensor.port->element;
    for (int64_t offset = 0; offset < tensor.bytes; offset += bytesOf(element)) {
      const uint64_t before = canonicalBits(element, expected.data() + offset),
                     now = canonicalBits(element, found.data() + offset);
      if (before != now)
        return fail(Fault::Device,
                    "the result depends on the mode: element {0} of {1} has the bits {2:x}, but "
                    "had {3:x} in the first run",
                    offset / bytesOf(element), tensor.port->name, now, before);
    }
  }
  return llvm::Error::success();
}

void storeOutputs(llvm::ArrayRef<Tensor> tensors, llvm::ArrayRef<GuardedBuffer> buffers,
                  HostCall &call) {
  call.results.clear();
  for (const auto [index, tensor] : llvm::enumerate(tensors)) {
    if (!tensor.input)
      call.results.push_back({tensor.port->element, tensor.shape, buffers[index].bytes().vec()});
    else if (tensor.port->mut)
      call.params[index].bytes = buffers[index].bytes().vec();
  }
}

} // namespace

llvm::Error emulate(const CudaSource &source, const LaunchPlan &plan, HostCall &call,
                    const EmulatorOptions &options) {
  const auto start = std::chrono::steady_clock::now();
  int capability = 0;
  if (llvm::StringRef arch = plan.arch;
      !arch.consume_front("sm_") || arch.consumeInteger(10, capability))
    return fail(Fault::Input, "the emulator does not know the architecture '{0}'", plan.arch);
  llvm::Expected<std::vector<Tensor>> tensors = sizeTensors(plan.signature, call);
  if (!tensors)
    return tensors.takeError();
  const int64_t workspaceBytes = plan.workspaceBytes.evaluate(call.dims).value_or(-1);
  const int64_t preparedBytes = Preparation(plan).bytes.evaluate(call.dims).value_or(-1);
  if (workspaceBytes < 0 || preparedBytes < 0)
    return fail(Fault::Input, "the workspace is too large");

  const std::vector<EmulatorMode> modes = modesToRun(options);
  llvm::Expected<std::shared_ptr<emulator::Bridge>> guest =
      emulator::loadGuest(source, plan, capability);
  if (!guest)
    return guest.takeError();

  const unsigned workers = llvm::hardware_concurrency(options.workers).compute_thread_count();
  const auto watch = [&](const emulator::Counters &counters) {
    const size_t kernel = counters.kernel;
    if (!options.progress || kernel >= plan.kernels.size())
      return true;
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    return options.progress(
        {plan.kernels[kernel].name, counters.blocksDone, counters.blocks, time.count()});
  };

  std::vector<GuardedBuffer> first;
  for (const EmulatorMode &mode : modes) {
    llvm::Expected<std::vector<GuardedBuffer>> buffers =
        allocate(plan, *tensors, preparedBytes, workspaceBytes, mode);
    if (!buffers)
      return buffers.takeError();
    const emulator::Run run{source,  plan,      **guest,   capability, mode,
                            workers, call.dims, call.seed, *buffers};
    llvm::Error error = emulator::runInChild(
        [&](emulator::Counters &counters) { emulator::runLauncher(run, counters); }, watch);
    if (!error && !first.empty())
      error = requireSameBits(*tensors, first, *buffers);
    if (error && modes.size() > 1) {
      const Failure failure = takeFailure(std::move(error));
      return fail(failure.fault, "{0}\n  with {1}", failure.text, describe(mode));
    }
    if (error)
      return error;
    if (first.empty())
      first = std::move(*buffers);
  }
  storeOutputs(*tensors, first, call);
  return llvm::Error::success();
}

} // namespace fusec
