// fusec._native: the C API on Python's objects. fusec/_native.pyi describes each function.

#include "Tensors.h"

#include <memory>
#include <nanobind/stl/string.h>

namespace fusec::python {
namespace {

template <typename Object, void (*Destroy)(Object *)>
struct Owner {
  std::unique_ptr<Object, decltype(Destroy)> object;

  explicit Owner(Object *made) : object(made, Destroy) {}
  operator Object *() const { return object.get(); }
};

using Options = Owner<fusec_options, fusec_options_destroy>;
using Kernel = Owner<fusec_kernel, fusec_kernel_destroy>;
using Plan = Owner<fusec_plan, fusec_plan_destroy>;

/// Messages quote the user's text, which may be cut within a character.
nb::object decode(const char *text) { return nb::bytes(text).attr("decode")("utf-8", "replace"); }

/// The C API would take a null character for the end.
std::string encode(nb::handle text) {
  const auto bytes = nb::cast<nb::bytes>(text.attr("encode")());
  std::string result(bytes.c_str(), bytes.size());
  if (result.find('\0') != std::string::npos)
    throw nb::value_error("embedded null character");
  return result;
}

void check(fusec_status status) {
  if (status == FUSEC_OK)
    return;
  const nb::object message = decode(fusec_last_error());
  const nb::object type =
      nb::module_::import_("fusec.errors").attr("for_status")(static_cast<int>(status));
  PyErr_SetObject(type.ptr(), message.ptr());
  throw nb::python_error();
}

/// Runs `work` while other Python threads run.
void checkUnlocked(auto work) {
  check([&] {
    const nb::gil_scoped_release released;
    return work();
  }());
}

/// The tuple `(item(0), ..., item(count - 1))`.
nb::tuple tupleOf(size_t count, auto item) {
  nb::list items;
  for (size_t index = 0; index < count; ++index)
    items.append(item(index));
  return nb::tuple(items);
}

Kernel compile(const nb::object &source, const nb::dict &settings, const nb::dict &defines) {
  const nb::bytes bytes(nb::isinstance<nb::str>(source) ? source.attr("encode")() : source);
  const char *text = bytes.c_str();
  const size_t length = bytes.size();
  fusec_options *made = nullptr;
  check(fusec_options_create(&made));
  const Options options(made);
  for (auto [name, value] : settings)
    check(fusec_options_set(options, encode(name).c_str(), encode(value).c_str()));
  for (auto [name, value] : defines)
    check(fusec_options_define(options, encode(name).c_str(), encode(value).c_str()));
  fusec_kernel *kernel = nullptr;
  checkUnlocked([&] { return fusec_compile(text, length, options, &kernel); });
  return Kernel(kernel);
}

nb::tuple signature(const Kernel &kernel) {
  return nb::make_tuple(fusec_kernel_name(kernel),
                        tupleOf(fusec_kernel_param_count(kernel), [&](size_t index) {
                          const fusec_param *param = fusec_kernel_param(kernel, index);
                          return nb::make_tuple(param->name, static_cast<int>(param->kind));
                        }));
}

template <typename Code, auto GetText>
nb::object text(const Code &code, int which) {
  const char *result = nullptr;
  checkUnlocked([&] { return GetText(code, static_cast<fusec_text>(which), &result); });
  return decode(result);
}

nb::tuple describe(const DLTensor &result) {
  const auto sizes = [&](const int64_t *values) {
    return tupleOf(result.ndim, [&](size_t axis) { return values[axis]; });
  };
  const char *kind = result.dtype.code == kDLBfloat ? "bfloat"
                     : result.dtype.code == kDLInt  ? "int"
                     : result.dtype.code == kDLUInt ? "uint"
                                                    : "float";
  const std::string dtype =
      result.dtype.code == kDLBool ? "bool" : kind + std::to_string(result.dtype.bits);
  return nb::make_tuple(sizes(result.shape), sizes(result.strides), dtype);
}

nb::tuple describe(Plan plan, const Tensors &params) {
  const size_t count = fusec_plan_result_count(plan);
  const nb::tuple results =
      tupleOf(count, [&](size_t index) { return describe(*fusec_plan_result(plan, index)); });
  const DLDevice device = count > 0 ? fusec_plan_result(plan, 0)->device : params.device();
  const bool onGpu = device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged;
  const bool isSeeded = fusec_plan_is_seeded(plan);
  return nb::make_tuple(std::move(plan), results,
                        onGpu ? std::optional(device.device_id) : std::nullopt, isSeeded);
}

nb::tuple planKernel(const Kernel &kernel, const Tensors &params) {
  fusec_plan *made = nullptr;
  checkUnlocked([&] { return fusec_plan_create(kernel, params.data(), params.size(), &made); });
  return describe(Plan(made), params);
}

nb::tuple planBackward(const Plan &forward, const Tensors &params) {
  fusec_plan *made = nullptr;
  checkUnlocked([&] { return fusec_plan_create_backward(forward, &made); });
  return describe(Plan(made), params);
}

size_t workspaceBytes(const Plan &plan, const Tensors &params, const Tensors &results) {
  size_t bytes = 0;
  check(fusec_workspace_bytes(plan, params.data(), params.size(), results.data(), results.size(),
                              &bytes));
  return bytes;
}

uint64_t seedFor(const Plan &plan, nb::handle seed, Exporter exporter) {
  if (nb::isinstance<nb::int_>(seed) && !fusec_plan_has_device_seed(plan))
    return PyLong_AsUnsignedLongLongMask(seed.ptr());
  uint64_t address = 0;
  check(fusec_seed_address(plan, Tensors(nb::make_tuple(seed), exporter).data(), &address));
  return address;
}

void launch(const Plan &plan, const Tensors &params, nb::handle out, Exporter exporter,
            nb::handle seedObject, nb::handle allocate, uintptr_t stream) {
  const Tensors results(out, exporter);
  const uint64_t seed = seedFor(plan, seedObject, exporter);
  void *workspace = nullptr;
  size_t bytes = workspaceBytes(plan, params, results);
  std::optional<Tensors> memory;
  if (bytes > 0) {
    const DLTensor &tensor = *memory.emplace(nb::make_tuple(allocate(bytes)), exporter).data();
    workspace = static_cast<char *>(tensor.data) + tensor.byte_offset;
    bytes = tensor.ndim == 1 ? tensor.shape[0] : 0;
  }
  checkUnlocked([&] {
    return fusec_launch(plan, params.data(), params.size(), results.data(), results.size(), seed,
                        workspace, bytes, reinterpret_cast<void *>(stream));
  });
}

} // namespace
} // namespace fusec::python

// NOLINTNEXTLINE(readability-identifier-naming): Python's name
NB_MODULE(_native, module) {
  using namespace fusec::python;
  // PyTorch's and JAX's caches keep kernels until the process ends.
  nb::set_leak_warnings(false);
  const nb::class_<Kernel> kernelClass(module, "Kernel");
  const nb::class_<Plan> planClass(module, "Plan");
  const nb::class_<Tensors> tensorsClass(module, "Tensors", nb::pooled());

  module.def("version", fusec_version)
      .def("add_nvrtc_path",
           [](const nb::bytes &path) { check(fusec_add_nvrtc_path(path.c_str())); })
      .def("compile", compile)
      .def("signature", signature)
      .def("text", text<Kernel, fusec_kernel_text>)
      .def("text", text<Plan, fusec_plan_text>)
      .def("view", [](nb::handle arrays, Exporter exporter) { return Tensors(arrays, exporter); })
      .def("key", &Tensors::key)
      .def("plan", planKernel)
      .def("plan", planBackward)
      .def("workspace_bytes", workspaceBytes)
      .def("has_device_seed",
           [](const Plan &plan) -> bool { return fusec_plan_has_device_seed(plan); })
      .def("saved_count", [](const Plan &plan) { return fusec_plan_saved_count(plan); })
      .def("launch", launch);
}
