// Python's arrays, numbers and outlines of arrays, seen as DLPack tensors.
#pragma once

#include <fusec/fusec.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <vector>

namespace fusec::python {

namespace nb = nanobind;

/// Makes a DLPack capsule of an array. Without one, the arrays offer DLPack's C exchange API.
using Exporter = std::optional<nb::handle>;

class Tensors {
public:
  Tensors(nb::handle arrays, Exporter exporter);
  /// The tensors point into the other members, whose elements only a move leaves in place.
  Tensors(Tensors &&) = default;

  const DLTensor *data() const { return tensors.data(); }
  size_t size() const { return tensors.size(); }

  /// Bytes that are equal for two lists of tensors just if one plan serves both.
  nb::bytes key() const;

  /// Where the first tensor outside host memory is, or else the host.
  DLDevice device() const;

private:
  DLTensor view(nb::handle array, Exporter exporter);
  DLTensor viewNumber(nb::handle number);
  DLTensor viewOutline(nb::handle outline);

  std::vector<DLTensor> tensors;
  /// Each is the bits of a double or of an integer.
  std::vector<int64_t> numbers;
  std::vector<std::vector<int64_t>> shapes;
  nb::tuple items;
  std::vector<nb::capsule> capsules;
};

} // namespace fusec::python
