#include "ResultCheck.h"

#include "Plan/Elements.h"
#include "Support/Failure.h"

#include <cmath>
#include <random>

using namespace llvm;

namespace fusec {

constexpr StringLiteral kDifferenceSource =
#include "fusec/difference.cuh.inc"
    ;
constexpr int64_t kBlocks = 512, kThreads = 256;

/// How far one right schedule may be from the true result.
static double errorBound(const Compilation &compilation) {
  double bound = compilation.baseBound();
  const Signature &signature = compilation.signature();
  for (const Port &port : concat<const Port>(signature.params, signature.results))
    if (bytesOf(port.element) == 2)
      bound = std::max(bound, port.element == ElementType::F16 ? 0x1p-10 : 0x1p-7);
  return bound;
}

/// Flips the last bit of about half the elements.
static void nudge(HostTensor &tensor) {
  std::minstd_rand coin;
  for (size_t byte = 0; byte < tensor.bytes.size(); byte += bytesOf(tensor.element))
    tensor.bytes[byte] ^= static_cast<std::byte>(coin() >> 8 & 1);
}

Expected<ResultCheck> ResultCheck::create(const Invocation &invocation, DeviceTensors &tensors,
                                          const Executable &baseline, const Gpu &gpu,
                                          KernelCompiler &compiler) {
  ResultCheck check(invocation, tensors);
  Expected<const KernelBinary &> binary =
      compiler.compile(kDifferenceSource, "sumDifferences", gpu.ownArch());
  if (!binary)
    return binary.takeError();
  if (Error error = LoadedKernel::load(gpu, *binary, "sumDifferences").moveInto(check.kernel))
    return error;
  if (Error error = DeviceBuffer::allocate(gpu.driver, 2 * kBlocks * kThreads * sizeof(double))
                        .moveInto(check.sums))
    return error;
  if (Error error = check.run(baseline, /*allParams=*/false, /*nudged=*/false))
    return error;
  if (Error error = check.keepOutputs(gpu.driver))
    return error;
  if (Error error = check.calibrate(baseline))
    return error;
  return check;
}

Error ResultCheck::keepOutputs(const CudaDriver &driver) {
  const Signature &signature = invocation->compilation.signature();
  for (auto [port, buffer] : zip_equal(signature.results, tensors->results))
    outputs.push_back({&port, &buffer});
  for (auto [port, buffer] : zip_equal(signature.params, tensors->params))
    if (port.mut)
      outputs.push_back({&port, &buffer});
  for (Output &output : outputs) {
    if (Error error =
            DeviceBuffer::allocate(driver, output.found->size()).moveInto(output.expected))
      return error;
    if (Error error = output.expected.copyFrom(*output.found))
      return error;
  }
  return Error::success();
}

/// Two right schedules round differently, and a result that cancels magnifies that without limit.
/// How much it does so shows in the baseline's own response to rounding its inputs differently.
Error ResultCheck::calibrate(const Executable &baseline) {
  if (Error error = run(baseline, /*allParams=*/true, /*nudged=*/true))
    return error;
  for (Output &output : outputs) {
    Expected<double> noise = measure(output);
    if (!noise)
      return noise.takeError();
    output.tolerance =
        std::max(2 * errorBound(invocation->compilation), std::isfinite(*noise) ? 4 * *noise : 0);
  }
  return run(baseline, /*allParams=*/true, /*nudged=*/false);
}

Error ResultCheck::run(const Executable &executable, bool allParams, bool nudged) {
  for (auto [index, port] : enumerate(invocation->compilation.signature().params)) {
    if (!allParams && !port.mut)
      continue;
    HostTensor pattern = invocation->makePattern(index);
    if (nudged && !isInteger(port.element))
      nudge(pattern);
    if (Error error = tensors->setParam(index, pattern))
      return error;
  }
  Expected<DeviceCall> call = tensors->prepare(executable.program.plan, invocation->seed);
  if (!call)
    return call.takeError();
  return executable.launch(*call);
}

Expected<double> ResultCheck::measure(const Output &output) const {
  ElementType element = output.port->element;
  uint64_t values[] = {output.found->address(), output.expected.address(),
                       output.expected.size() / bytesOf(element), to_underlying(element),
                       sums.address()};
  auto arguments = to_vector_of<void *>(make_pointer_range(values));
  if (Error error = kernel->launch(kBlocks, kThreads, arguments.data(), nullptr))
    return error;
  std::vector<std::array<double, 2>> parts(kBlocks * kThreads);
  if (Error error = sums.download(parts.data()))
    return error;
  double differences = 0, squares = 0;
  for (auto [difference, square] : parts)
    differences += difference, squares += square;
  return differences == 0 ? 0 : std::sqrt(differences / squares);
}

Error ResultCheck::compare(const Executable &executable) {
  if (Error error = run(executable, /*allParams=*/false, /*nudged=*/false))
    return error;
  for (const Output &output : outputs) {
    Expected<double> error = measure(output);
    if (!error)
      return error.takeError();
    if (!(*error <= output.tolerance))
      return fail(
          Fault::Internal,
          "wrong result: '{0}' differs from the default schedule's by {1:e1}, more than {2:e1}",
          output.port->name, *error, output.tolerance);
  }
  return Error::success();
}

Error ResultCheck::verify(std::optional<ResultCheck> &check, const Executable &executable,
                          const Invocation &invocation, DeviceTensors &tensors, const Gpu &gpu,
                          KernelCompiler &compiler) {
  if (!check)
    if (Error error = create(invocation, tensors, executable, gpu, compiler).moveInto(check))
      return error;
  return check->compare(executable);
}

} // namespace fusec
