#include "Driver/NamedSizes.h"

#include "Support/Failure.h"
#include "Support/Strides.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;

namespace fusec {

constexpr StringRef kLeadingName = "...";

StringRef nameOf(const OpenDim &dim) { return dim.leading ? kLeadingName : StringRef(dim.name); }

Error readNames(const Declaration &declaration, size_t param, ArrayRef<int64_t> shape,
                std::vector<NamedSize> &sizes) {
  const DeclaredParam &declared = declaration.params[param];
  size_t rank = declared.axes.size();
  if (declared.leading ? shape.size() < rank : shape.size() != rank)
    return fail(Fault::Input, "'{0}' has shape {1}; expected {2}{3} {4}", declared.name,
                formatShape(shape), declared.leading ? "at least " : "", rank,
                rank == 1 ? "axis" : "axes");
  if (any_of(shape, [](int64_t size) { return size < 0; }))
    return fail(Fault::Input, "'{0}' has a negative size: {1}", declared.name, formatShape(shape));

  const DeclaredParam &first = *find_if(declaration.params, [&](const DeclaredParam &other) {
    return other.leading || !other.axes.empty() || &other == &declared;
  });
  auto add = [&](StringRef name, int64_t size) {
    if (name.empty() || any_of(sizes, [&](const NamedSize &known) { return known.name == name; }))
      return;
    bool batch = name == kLeadingName || is_contained(declaration.dimNames, name) ||
                 (!first.leading && first.axes.front() == name);
    sizes.push_back({name.str(), size, batch});
  };
  if (declared.leading)
    add(kLeadingName, checkedProduct(shape.drop_back(rank)).value_or(1));
  for (auto [name, size] : zip_equal(declared.axes, shape.take_back(rank)))
    add(name, size);
  return Error::success();
}

CallSizes knownSizes(const Signature &signature, ArrayRef<NamedSize> sizes) {
  CallSizes known(signature);
  for (auto [index, dim] : enumerate(signature.dims))
    for (const NamedSize &size : sizes)
      if (!dim.leading && size.name == dim.name)
        known.set(index, size.size);
  return known;
}

CompileOptions withSizes(CompileOptions options, ArrayRef<NamedSize> sizes,
                         function_ref<bool(const NamedSize &)> fix) {
  for (const NamedSize &size : sizes) {
    if (size.name != kLeadingName && fix(size))
      options.defines.emplace_back(size.name, std::to_string(size.size));
    else if (size.size > 0)
      options.usualSizes.emplace_back(size.name, size.size);
  }
  return options;
}

} // namespace fusec
