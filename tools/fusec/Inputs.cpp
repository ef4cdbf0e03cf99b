#include "Inputs.h"

#include "Messages.h"

#include "Npy/Npy.h"
#include "Npy/Safetensors.h"
#include "Plan/Elements.h"
#include "Support/Failure.h"
#include "Support/Host.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

#include <cmath>

using namespace llvm;

namespace fusec {

/// The generator is SplitMix64, whose n-th output needs none before it.
static uint64_t drawBits(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

/// A sum of four uniform numbers, scaled to mean 0 and variance 1. It lies within ±3.47.
static double drawBell(uint64_t bits) {
  int64_t sum = 0;
  for (int shift = 0; shift < 64; shift += 16)
    sum += static_cast<int64_t>(bits >> shift & 0xffff);
  // The half keeps every value away from exactly 0.
  return (static_cast<double>(sum) - 2 * 0xffff + 0.5) * (std::sqrt(3.0) / 0x10000);
}

/// The words after `random:`, in the order of `Draw`.
constexpr StringLiteral kDrawNames[] = {"plain", "uncentred", "positive",
                                        "huge",  "tiny",      "nonfinite"};

/// `bell`, moved or scaled within the range of `element`.
static double spread(double bell, Draw draw, ElementType element) {
  switch (draw) {
  case Draw::Uncentred:
    return bell + 10;
  case Draw::Positive:
    return std::exp(bell);
  case Draw::Huge:
    return bell * (element == ElementType::F16 ? 1e3 : 1e30);
  case Draw::Tiny:
    return bell * (element == ElementType::F16 ? 1e-4 : 1e-30);
  default:
    return bell;
  }
}

/// Storing it wraps it into the range of `element`.
static int64_t drawInteger(uint64_t bits, ElementType element, const InputHint &hint, Draw draw) {
  if (element == ElementType::Bool)
    return static_cast<int64_t>(bits & 1);
  if (hint.indexes)
    return static_cast<int64_t>(
        bits %
        std::clamp<uint64_t>(*hint.indexes, 1, static_cast<uint64_t>(highestOf(element)) + 1));
  if (hint.positive || draw == Draw::Positive || draw == Draw::Uncentred)
    return static_cast<int64_t>(bits % INT8_MAX) + 1;
  return draw == Draw::Huge ? static_cast<int64_t>(bits) : static_cast<int8_t>(bits);
}

/// `text` as one element. Nothing if it is no number, and an error if `param` has no such value.
static Expected<std::optional<HostTensor>> readNumber(const DeclaredParam &param, StringRef text) {
  const ElementType element = param.element;
  HostTensor tensor{element, {}, std::vector<std::byte>(bytesOf(element))};
  if (element == ElementType::Bool &&
      (text.equals_insensitive("true") || text.equals_insensitive("false")))
    text = text.equals_insensitive("true") ? "1" : "0";
  double real = 0;
  if (text.getAsDouble(real))
    return std::nullopt;
  if (!isInteger(element)) {
    storeElement(tensor, 0, real);
    return tensor;
  }
  int64_t digits = 0;
  const std::optional<int64_t> whole = to_integer(text, digits, 10) ? digits : asWholeNumber(real);
  if (!whole || wrapTo(element, *whole) != whole)
    return fail(Fault::Input, "'{0}' is {1}; expected an integer from {2} to {3}", param.name, text,
                lowestOf(element), highestOf(element));
  storeInteger(tensor, 0, *whole);
  return tensor;
}

HostTensor makeUpValues(const Port &param, const InputHint &hint, int64_t count, uint64_t seed,
                        Draw draw) {
  constexpr int64_t kChunk = 1 << 16;
  HostTensor tensor{param.element, {count}, std::vector<std::byte>(count * bytesOf(param.element))};
  uint64_t key = xxh3_64bits((Twine(seed) + " " + param.name).str());
  double fanIn = static_cast<double>(hint.fanIn);
  forEachInParallel(divideCeil(count, kChunk), [&](size_t chunk) {
    int64_t first = static_cast<int64_t>(chunk) * kChunk;
    for (int64_t i = first; i < std::min(first + kChunk, count); ++i) {
      if (isInteger(param.element)) {
        storeInteger(tensor, i, drawInteger(drawBits(key, i), param.element, hint, draw));
        continue;
      }
      double bell = drawBell(drawBits(key, i));
      storeElement(tensor, i,
                   hint.positive ? spread(1 + bell / 4, draw, param.element) / fanIn
                                 : spread(bell, draw, param.element) / std::sqrt(fanIn));
    }
  });
  // So few leave most sums finite.
  if (draw == Draw::NonFinite && count > 0 && !isInteger(param.element))
    for (double special : {NAN, -INFINITY, INFINITY}) {
      key = xxh3_64bits(utostr(key));
      storeElement(tensor, static_cast<int64_t>(key % count), special);
    }
  return tensor;
}

Error Inputs::add(const Declaration &declaration, StringRef name, StringRef value) {
  if (isGiven(name) || draws.contains(name) || dims.contains(name))
    return fail(Fault::Usage, "'{0}' was given twice", name);
  const auto paramNames = map_to_vector(
      declaration.params, [](const DeclaredParam &param) -> StringRef { return param.name; });
  const auto openNames = to_vector_of<StringRef>(declaration.openNames);

  if (const auto *param = find(paramNames, name); param != paramNames.end()) {
    const size_t index = param - paramNames.begin();
    std::optional<HostTensor> number;
    if (Error error = readNumber(declaration.params[index], value).moveInto(number))
      return error;
    if (number) {
      numbers[name] = *number;
      return Error::success();
    }
    if (value.consume_front("random:")) {
      const auto *draw = find(kDrawNames, value);
      if (draw == std::end(kDrawNames))
        return fail(Fault::Input, "'{0}' is no kind of random values; the kinds are {1}", value,
                    join(ArrayRef(kDrawNames), ", "));
      draws[name] = static_cast<Draw>(draw - std::begin(kDrawNames));
      return Error::success();
    }
    Expected<StringRef> bytes = map(value);
    if (!bytes)
      return bytes.takeError();
    Expected<NpyArray> array = parseNpy(*bytes);
    if (!array)
      return about(value, array.takeError());
    if (Error error = array->checkFits(declaration.params[index].element))
      return about(value, std::move(error));
    auto read = [array = *array, path = value.str(), declared = declaration.params[index]] {
      if (!array.holds(declared.element))
        note(formatv("{0} holds {1}, which is converted to {2} for '{3}'", path, array.typeName(),
                     spell(declared.element), declared.name)
                 .str());
      return array.toTensor(declared.element);
    };
    return addFile(declaration, index, {value.str(), array->shape, read});
  }
  if (!is_contained(openNames, name))
    return fail(Fault::Input,
                "'{0}' is no parameter or open dimension of {1}, which takes {2}; a const is set "
                "with -D",
                name, declaration.name,
                join(to_vector(concat<const StringRef>(paramNames, openNames)), ", "));
  int64_t size = 0;
  if (!to_integer(value, size, 10) || size < 0)
    return fail(Fault::Input, "the size {0} is '{1}'; expected a whole number", name, value);
  dims[name] = size;
  // It overrules an earlier file, whose shape is then found not to fit.
  if (auto known = std::ranges::find(namedSizes, name, &NamedSize::name); known != namedSizes.end())
    known->size = size;
  else
    namedSizes.push_back({name.str(), size});
  return Error::success();
}

Expected<StringRef> Inputs::map(StringRef path) {
  auto bytes = MemoryBuffer::getFileOrSTDIN(path, /*IsText=*/false,
                                            /*RequiresNullTerminator=*/false);
  if (!bytes)
    return fail(Fault::Input, "cannot read '{0}': {1}", path, bytes.getError().message());
  return mapped.emplace_back(std::move(*bytes))->getBuffer();
}

Error Inputs::addFile(const Declaration &declaration, size_t param, File file) {
  if (Error error = readNames(declaration, param, file.shape, namedSizes))
    return about(file.path, std::move(error));
  files[declaration.params[param].name] = std::move(file);
  return Error::success();
}

Error Inputs::addWeights(const Declaration &declaration, const Request &request) {
  auto isOnCommandLine = [&](StringRef name) {
    return is_contained(make_first_range(request.inputs), name);
  };
  std::string stray;
  for (const std::string &path : request.weights) {
    Expected<StringRef> bytes = map(path);
    if (!bytes)
      return bytes.takeError();
    Expected<std::vector<StoredTensor>> tensors = parseSafetensors(*bytes);
    if (!tensors)
      return about(path, tensors.takeError());
    for (const StoredTensor &tensor : *tensors) {
      const auto param = std::ranges::find(declaration.params, tensor.name, &DeclaredParam::name);
      if (param == declaration.params.end() && stray.empty())
        stray = formatv("{0}: '{1}' is no parameter of {2}", path, tensor.name, declaration.name);
      if (param == declaration.params.end() || isOnCommandLine(tensor.name))
        continue;
      if (auto known = files.find(tensor.name); known != files.end())
        return fail(Fault::Input, "{0}: '{1}' is also in {2}", path, tensor.name,
                    known->second.path);
      if (!tensor.holds(param->element))
        return fail(Fault::Input, "{0}: '{1}' has the element type {2}; expected {3}", path,
                    tensor.name, StringRef(tensor.type).lower(), spell(param->element));
      auto read = [tensor, element = param->element] {
        const auto *first = reinterpret_cast<const std::byte *>(tensor.data.data());
        return HostTensor{element, tensor.shape, {first, first + tensor.data.size()}};
      };
      if (Error error =
              addFile(declaration, param - declaration.params.begin(), {path, tensor.shape, read}))
        return error;
    }
  }
  // Otherwise a weight under another name would be replaced by random values.
  SmallVector<StringRef> missing;
  for (const DeclaredParam &param : declaration.params)
    if (!files.contains(param.name) && !isOnCommandLine(param.name))
      missing.push_back(param.name);
  if (!stray.empty() && !missing.empty())
    return fail(Fault::Input, "{0}, and there is no value for '{1}'", stray, join(missing, "', '"));
  return Error::success();
}

Expected<Inputs> Inputs::open(const Request &request, const Spec &spec) {
  Inputs inputs;
  if (request.inputs.empty() && request.weights.empty())
    return inputs;
  Expected<Declaration> declaration = declareKernel(spec, request.options);
  if (!declaration)
    return declaration.takeError();
  for (const auto &[name, value] : request.inputs)
    if (Error error = inputs.add(*declaration, name, value))
      return error;
  if (Error error = inputs.addWeights(*declaration, request))
    return error;
  return inputs;
}

Expected<Compilation> Inputs::translate(const Spec &spec, const CompileOptions &options) const {
  auto attempt = [&](function_ref<bool(const NamedSize &)> fix) {
    return Compilation::create(spec, withSizes(options, namedSizes, fix));
  };
  if (!namedSizes.empty()) {
    if (auto open = expectedToOptional(attempt([](const NamedSize &) { return false; })))
      return std::move(*open);
    if (auto batched =
            expectedToOptional(attempt([](const NamedSize &size) { return !size.batch; })))
      return std::move(*batched);
  }
  return attempt([](const NamedSize &) { return true; });
}

Expected<CallSizes> Inputs::bindSizes(const Signature &signature) const {
  CallSizes sizes = knownSizes(signature, namedSizes);
  for (auto [index, dim] : enumerate(signature.dims))
    if (auto given = dims.find(nameOf(dim)); given != dims.end())
      sizes.set(index, given->second);
  for (const Port &param : signature.params)
    if (auto file = files.find(param.name); file != files.end())
      if (Error error = sizes.bind(param, file->second.shape))
        return about(file->second.path, std::move(error));
  if (Error error = sizes.finish())
    return error;
  return sizes;
}

std::string Inputs::describeSizes(const Signature &signature, const CallSizes &sizes) const {
  SmallVector<std::string> parts;
  for (auto [dim, size] : zip_equal(signature.dims, sizes.dims())) {
    StringRef name = nameOf(dim);
    bool given = any_of(namedSizes, [&](const NamedSize &known) { return known.name == name; });
    parts.push_back(
        formatv("{0} = {1}{2}", name, size, given || size != dim.usual ? "" : " (its usual size)"));
  }
  return join(parts, ", ");
}

HostTensor Inputs::makeParam(const Port &param, const InputHint &hint, const CallSizes &sizes,
                             uint64_t seed, int64_t limit) const {
  Extents shape = sizes.memoryShape(param);
  int64_t count = std::min(*checkedProduct(shape), limit);
  HostTensor tensor{param.element};
  if (auto file = files.find(param.name); file != files.end()) {
    const std::vector<int64_t> &given = file->second.shape;
    tensor = file->second.read();
    if (param.channelsLast) {
      std::vector<std::byte> ordered(tensor.bytes.size());
      copyStrided(ordered.data(), sizes.callerStrides(param), tensor.bytes.data(),
                  rowMajorStrides(given), given, bytesOf(param.element));
      tensor.bytes = std::move(ordered);
    }
  } else if (auto number = numbers.find(param.name); number != numbers.end()) {
    tensor.bytes.reserve(count * bytesOf(param.element));
    for (int64_t i = 0; i < count; ++i)
      append_range(tensor.bytes, number->second.bytes);
  } else {
    tensor = makeUpValues(param, hint, count, seed, draws.lookup(param.name));
  }
  tensor.shape.assign(shape.begin(), shape.end());
  return tensor;
}

} // namespace fusec
