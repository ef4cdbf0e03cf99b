#include "Tensors.h"

namespace fusec::python {
namespace {

constexpr DLDevice kHost = {kDLCPU, 0};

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

DLTensor viewByExchange(PyObject *array) {
  static PyObject *const kAttribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  Object capsule = own(PyObject_GetAttr(reinterpret_cast<PyObject *>(Py_TYPE(array)), kAttribute));
  const auto *api = static_cast<const ExchangeApi *>(
      checked(PyCapsule_GetPointer(capsule.get(), "dlpack_exchange_api")));
  while (api && api->major != 1)
    api = api->previous;
  if (!api || !api->view)
    raise(PyExc_BufferError, "the array's library has no version 1 of DLPack's exchange API");
  DLTensor tensor;
  if (api->view(array, &tensor) != 0)
    throw Raised();
  return tensor;
}

/// The capsule is not marked as used, so it frees its tensor when it goes.
DLTensor viewCapsule(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor"))
    return *static_cast<DLTensor *>(PyCapsule_GetPointer(capsule, "dltensor"));
  const auto *versioned =
      static_cast<VersionedTensor *>(checked(PyCapsule_GetPointer(capsule, "dltensor_versioned")));
  if (versioned->major != 1)
    raise(PyExc_BufferError, "the array's library does not speak version 1 of DLPack");
  return versioned->tensor;
}

} // namespace

Tensors::Tensors(PyObject *arrays, PyObject *exporter) {
  PyObject *tuple = owners.emplace_back(own(PySequence_Tuple(arrays))).get();
  Py_ssize_t count = PyTuple_Size(tuple);
  tensors.reserve(count);
  // Tensors point into this.
  numbers.reserve(count);
  for (Py_ssize_t index = 0; index < count; ++index)
    tensors.push_back(view(PyTuple_GetItem(tuple, index), exporter));
}

DLTensor Tensors::view(PyObject *array, PyObject *exporter) {
  if (PyLong_Check(array) || PyFloat_Check(array))
    return viewNumber(array);
  if (exporter == Py_None)
    return viewByExchange(array);
  owners.push_back(own(PyObject_CallFunctionObjArgs(exporter, array, nullptr)));
  return viewCapsule(owners.back().get());
}

DLTensor Tensors::viewNumber(PyObject *number) {
  double &value = numbers.emplace_back(PyFloat_AsDouble(number));
  if (PyErr_Occurred())
    throw Raised();
  return {.data = &value, .device = kHost, .dtype = {kDLFloat, 64, 1}};
}

Object Tensors::key() const {
  std::vector<int64_t> words;
  words.reserve(10 * tensors.size());
  for (const DLTensor &tensor : tensors) {
    words.insert(words.end(), {tensor.device.device_type, tensor.device.device_id,
                               tensor.dtype.code, tensor.dtype.bits, tensor.ndim});
    words.insert(words.end(), tensor.shape, tensor.shape + tensor.ndim);
  }
  return own(PyBytes_FromStringAndSize(reinterpret_cast<const char *>(words.data()),
                                       static_cast<Py_ssize_t>(words.size() * sizeof(int64_t))));
}

DLDevice Tensors::device() const {
  for (const DLTensor &tensor : tensors)
    if (tensor.device.device_type == kDLCUDA || tensor.device.device_type == kDLCUDAManaged)
      return tensor.device;
  return kHost;
}

} // namespace fusec::python
