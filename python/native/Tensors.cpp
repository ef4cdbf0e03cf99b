#include "Tensors.h"

#include <bit>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace fusec::python {
namespace {

constexpr DLDevice kHost = {kDLCPU, 0};
constexpr size_t kTypesKept = 8;

/// The layout of DLPack 1.x's `DLManagedTensorVersioned`.
struct VersionedTensor {
  uint32_t major, minor;
  void *manager, *deleter;
  uint64_t flags;
  DLTensor tensor;
};

/// The layout of DLPack 1.x's `DLPackExchangeAPI`, up to the one function that is used here.
struct ExchangeApi {
  uint32_t major, minor;
  const ExchangeApi *previous;
  void *allocate, *toManaged, *fromManaged;
  int (*view)(void *array, DLTensor *tensor);
};

const ExchangeApi &exchangeApiOf(nb::handle type) {
  const auto capsule = nb::cast<nb::capsule>(type.attr("__dlpack_c_exchange_api__"));
  const auto *api = static_cast<const ExchangeApi *>(capsule.data("dlpack_exchange_api"));
  while (api && api->major != 1)
    api = api->previous;
  if (!api || !api->view)
    throw nb::buffer_error("the array's library has no version 1 of DLPack's exchange API");
  return *api;
}

DLTensor viewByExchange(nb::handle array) {
  // DLPack lets a consumer keep each type's table. The type is kept too, so its address stays its
  // own.
  static std::vector<std::pair<nb::handle, const ExchangeApi *>> known;
  const auto find = [&]() -> const ExchangeApi * {
    for (const auto &[type, api] : known)
      if (type.is(array.type()))
        return api;
    const ExchangeApi *api = &exchangeApiOf(array.type());
    if (known.size() < kTypesKept)
      known.emplace_back(array.type().inc_ref(), api);
    return api;
  };
  DLTensor tensor;
  if (find()->view(array.ptr(), &tensor) != 0)
    throw nb::python_error();
  return tensor;
}

/// The capsule is not marked as used, so it frees its tensor when it goes.
DLTensor viewCapsule(const nb::capsule &capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor"))
    return *static_cast<DLTensor *>(capsule.data("dltensor"));
  const auto *versioned = static_cast<VersionedTensor *>(capsule.data("dltensor_versioned"));
  if (versioned->major != 1)
    throw nb::buffer_error("the array's library does not speak version 1 of DLPack");
  return versioned->tensor;
}

} // namespace

Tensors::Tensors(nb::handle arrays, Exporter exporter) : items(arrays) {
  tensors.reserve(items.size());
  if (exporter)
    capsules.reserve(items.size());
  for (nb::handle array : items)
    tensors.push_back(view(array, exporter));
}

DLTensor Tensors::view(nb::handle array, Exporter exporter) {
  if (nb::isinstance<nb::int_>(array) || nb::isinstance<nb::float_>(array))
    return viewNumber(array);
  if (nb::isinstance<nb::tuple>(array))
    return viewOutline(array);
  if (!exporter)
    return viewByExchange(array);
  return viewCapsule(capsules.emplace_back(nb::cast<nb::capsule>((*exporter)(array))));
}

DLTensor Tensors::viewNumber(nb::handle number) {
  // Tensors point into this, so it must not grow again.
  numbers.reserve(tensors.capacity());
  int64_t &value = numbers.emplace_back();
  if (nb::isinstance<nb::int_>(number) && nb::try_cast(number, value))
    return {.data = &value, .device = kHost, .dtype = {kDLInt, 64, 1}};
  value = std::bit_cast<int64_t>(static_cast<double>(nb::float_(number)));
  return {.data = &value, .device = kHost, .dtype = {kDLFloat, 64, 1}};
}

DLTensor Tensors::viewOutline(nb::handle outline) {
  auto [sizes, code, bits, gpu] =
      nb::cast<std::tuple<std::vector<int64_t>, uint8_t, uint8_t, std::optional<int32_t>>>(outline);
  std::vector<int64_t> &shape = shapes.emplace_back(std::move(sizes));
  return {.device = gpu ? DLDevice{kDLCUDA, *gpu} : kHost,
          .ndim = static_cast<int32_t>(shape.size()),
          .dtype = {code, bits, 1},
          .shape = shape.data()};
}

nb::bytes Tensors::key() const {
  // The interpreter's lock guards it, and keeping it spares an allocation.
  static std::vector<int64_t> words;
  words.clear();
  for (const DLTensor &tensor : tensors) {
    words.insert(words.end(), {tensor.device.device_type, tensor.device.device_id,
                               tensor.dtype.code, tensor.dtype.bits, tensor.ndim});
    words.insert(words.end(), tensor.shape, tensor.shape + tensor.ndim);
  }
  return nb::bytes(words.data(), words.size() * sizeof(int64_t));
}

DLDevice Tensors::device() const {
  for (const DLTensor &tensor : tensors)
    if (tensor.device.device_type == kDLCUDA || tensor.device.device_type == kDLCUDAManaged)
      return tensor.device;
  return kHost;
}

} // namespace fusec::python
