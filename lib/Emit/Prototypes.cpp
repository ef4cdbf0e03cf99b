#include "Emit/Prototypes.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace fusec::emit {

StringRef toolkitType(ElementType element) {
  if (element == ElementType::F32)
    return "float";
  return element == ElementType::F16 ? "__half" : "__nv_bfloat16";
}

bool hasPortOf(const Signature &signature, ElementType element) {
  return any_of(concat<const Port>(signature.params, signature.results),
                [&](const Port &port) { return port.element == element && !port.byValue; });
}

std::string dimParameters(const PlanNames &names) {
  return join(map_to_vector(names.dims, [](const std::string &dim) { return "int64_t " + dim; }),
              ", ");
}

std::string workspacePrototype(const Signature &signature, const PlanNames &names) {
  return "size_t " + signature.name + "_workspace_bytes(" +
         (names.dims.empty() ? "void" : dimParameters(names)) + ")";
}

std::string launcherPrototype(const Signature &signature, const PlanNames &names) {
  SmallVector<std::string> parameters;
  auto pointer = [](const Port &port) { return toolkitType(port.element).str() + " *"; };
  for (auto [port, name] : zip(signature.params, names.params))
    parameters.push_back((port.byValue ? "float " : (port.mut ? "" : "const ") + pointer(port)) +
                         name);
  for (auto [port, name] : zip(signature.results, names.results))
    parameters.push_back(pointer(port) + name);
  if (!names.dims.empty())
    parameters.push_back(dimParameters(names));
  if (signature.seeded)
    parameters.emplace_back("uint64_t seed");
  return "cudaError_t " + signature.name + "(" + join(parameters, ", ") +
         ", void *workspace, cudaStream_t stream)";
}

} // namespace fusec::emit
