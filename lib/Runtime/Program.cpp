#include "Runtime/Program.h"

#include <cstring>

using namespace llvm;

namespace fusec {
namespace {

/// Takes a value apart, down to runs of bytes, which `Stream::transfer` reads or writes. Records
/// are unpacked with structured bindings, so that a field that is missing here does not compile.
template <typename Stream>
struct Walker : Stream {
  template <typename... Values>
  void all(Values &...values) {
    (walk(values), ...);
  }

  template <typename Number>
    requires std::is_scalar_v<Number>
  void walk(Number &number) {
    this->transfer(&number, sizeof number);
  }
  void walk(std::string &text) {
    resize(text);
    this->transfer(text.data(), text.size());
  }
  template <typename Value>
  void walk(std::vector<Value> &values) {
    resize(values);
    for (Value &value : values)
      walk(value);
  }
  template <typename Value>
  void walk(std::optional<Value> &value) {
    bool present = value.has_value();
    walk(present);
    if (present)
      walk(value ? *value : value.emplace());
  }

#define FUSEC_RECORD(Record, ...)                                                                  \
  void walk(Record &record) {                                                                      \
    auto &[__VA_ARGS__] = record;                                                                  \
    all(__VA_ARGS__);                                                                              \
  }
  FUSEC_RECORD(Size, kind, value, operands)
  FUSEC_RECORD(OpenDim, name, usual, leading)
  FUSEC_RECORD(Port, name, element, shape, mut, byValue, channelsLast, leading, constant)
  FUSEC_RECORD(Requirement, size, message)
  FUSEC_RECORD(Signature, name, dims, params, results, requirements, seeded, deviceSeed)
  FUSEC_RECORD(Buffer, name, element, offset, bytes)
  FUSEC_RECORD(MapSide, size, stride, box, step)
  FUSEC_RECORD(TensorMapPlan, element, roundToTf32, sides, offset)
  FUSEC_RECORD(Argument, source, index, alignment, map, written)
  FUSEC_RECORD(KernelLaunch, name, arguments, blocks, maxBlocks, threads, sharedBytes, cluster)
  FUSEC_RECORD(LaunchPlan, signature, arch, buffers, workspaceBytes, kernels)
  FUSEC_RECORD(CudaSource, preamble, instructions, kernels, launcher)
  FUSEC_RECORD(Program, source, plan, units, explanation)
#undef FUSEC_RECORD

  template <typename Sequence>
  void resize(Sequence &sequence) {
    size_t count = sequence.size();
    walk(count);
    sequence.resize(this->plausible(count));
  }
};

struct Writer {
  void transfer(const void *data, size_t size) {
    bytes.append(static_cast<const char *>(data), size);
  }
  static size_t plausible(size_t count) { return count; }

  std::string bytes;
};

struct Reader {
  void transfer(void *data, size_t size) {
    if (plausible(size) == size)
      std::memcpy(data, rest.data(), size);
    rest = rest.substr(size);
  }
  size_t plausible(size_t count) {
    failed |= count > rest.size();
    return failed ? 0 : count;
  }

  StringRef rest;
  bool failed = false;
};

} // namespace

std::string encodeProgram(Program program) {
  Walker<Writer> writer;
  writer.walk(program);
  return std::move(writer.bytes);
}

std::optional<Program> decodeProgram(StringRef bytes) {
  Walker<Reader> reader{{bytes}};
  Program program;
  reader.walk(program);
  if (reader.failed || !reader.rest.empty())
    return std::nullopt;
  return program;
}

} // namespace fusec
