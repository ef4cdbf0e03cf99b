// Each pass keeps its usual launcher, which takes the saved tensors one by one. The function that
// is exported finds them in the caller's buffer, and calls that.

#include "Emit/Backward.h"

#include "Emit/Launcher.h"
#include "Emit/Prototypes.h"
#include "Emit/SizePrinter.h"
#include "Plan/Preparation.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace fusec::emit {
namespace {

constexpr size_t kForward = 1, kBackward = 2;

std::string namespaceOf(size_t position, ArrayRef<LaunchPlan> plans) {
  return plans[position].signature.name + (position == 0 ? "_alone" : "_pass");
}

class ExportPrinter {
public:
  ExportPrinter(size_t position, ArrayRef<LaunchPlan> plans)
      : position(position), plans(plans), inner(plans[position]), outer(inner),
        signature(plans[position].signature) {
    for (const Port &port : plans[kForward].signature.results)
      if (is_contained(map_range(plans[kBackward].signature.params, std::mem_fn(&Port::name)),
                       port.name))
        saved.push_back(port);
    if (position == kForward)
      hideSaved(signature.results, outer.results);
    if (position == kBackward)
      hideSaved(signature.params, outer.params);
    buffer = outer.scope.take("saved");
  }

  /// The function that says where each saved tensor starts. It stands beside the forward pass.
  std::string printOffsets() {
    if (saved.empty())
      return "";
    auto sizes = map_to_vector(
        saved, [&](const Port &port) { return printSize(bytesOf(port), inner.dims).text; });
    NameScope scope(&outer.scope);
    const std::string count = scope.take("count"), bytes = scope.take("bytes"),
                      total = scope.take("total"), i = scope.take("i");
    CodeWriter out;
    out.comment(
        "The bytes that the first of the saved tensors take, each aligned like the buffer.");
    out.open(formatv("size_t savedBytes(int {0}{1}{2})", count, inner.dims.empty() ? "" : ", ",
                     dimParameters(inner)));
    for (const std::string &dim : inner.dims)
      out.line("(void)" + dim + ";");
    out.line(formatv("const int64_t {0}[] = {{{1}};", bytes, join(sizes, ", ")));
    out.line("size_t " + total + " = 0;");
    out.open(formatv("for (int {0} = 0; {0} < {1}; ++{0})", i, count));
    out.line(formatv("{0} += ({1}[{2}] + {3}) / {4} * {4};", total, bytes, i,
                     kWorkspaceAlignment - 1, kWorkspaceAlignment));
    out.close();
    out.line("return " + total + ";");
    out.close();
    out.blank();
    return out.take();
  }

  /// With their bodies if `defines`.
  void print(CodeWriter &out, bool defines) {
    auto function = [&](const std::string &prototype, function_ref<void()> body) {
      if (defines) {
        out.open("extern \"C\" " + prototype);
        body();
        out.close();
      } else {
        out.line(prototype + ";");
      }
      out.blank();
    };
    const std::string dims = join(inner.dims, ", ");
    const std::string own = namespaceOf(position, plans) + "::" + signature.name;
    if (position == kForward) {
      out.comment("The bytes of device memory that the forward pass leaves for the backward pass.");
      function(formatv("size_t {0}_saved_bytes({1})", plans[0].signature.name,
                       dims.empty() ? "void" : dimParameters(inner)),
               [&] { printSavedBytes(out); });
    }
    printWorkspaceComment(out);
    function(workspacePrototype(signature, outer),
             [&] { out.line(formatv("return {0}_workspace_bytes({1});", own, dims)); });
    printComment(out);
    std::string prototype = launcherPrototype(signature, outer);
    if (position != 0)
      prototype.insert(prototype.rfind("void *workspace"),
                       (position == kBackward ? "const void *" : "void *") + buffer + ", ");
    function(prototype, [&] { printCall(out, own); });
  }

private:
  void hideSaved(std::vector<Port> &ports, std::vector<std::string> &names) {
    for (const Port &port : saved) {
      const auto place =
          find_if(ports, [&](const Port &own) { return own.name == port.name; }) - ports.begin();
      variables.push_back(names[place]);
      ports.erase(ports.begin() + place);
      names.erase(names.begin() + place);
    }
  }

  std::string offsetOf(size_t count) const {
    return formatv("{0}::savedBytes({1}{2}{3})", namespaceOf(kForward, plans), count,
                   inner.dims.empty() ? "" : ", ", join(inner.dims, ", "));
  }

  void returnUnless(CodeWriter &out, SmallVector<std::string> needs, StringRef value) const {
    if (!inner.dims.empty())
      needs.push_back(namespaceOf(kForward, plans) + "::acceptsSizes(" + join(inner.dims, ", ") +
                      ")");
    if (needs.empty())
      return;
    out.line("if (!" + join(needs, " || !") + ")");
    out.indent();
    out.line("return " + value + ";");
    out.outdent();
  }

  void printSavedBytes(CodeWriter &out) const {
    if (saved.empty()) {
      for (const std::string &dim : inner.dims)
        out.line("(void)" + dim + ";");
      return out.line("return 0;");
    }
    returnUnless(out, {}, "0");
    out.line(formatv("return {0} + {1};", offsetOf(saved.size()), kWorkspaceAlignment));
  }

  void printComment(CodeWriter &out) const {
    if (position == kForward)
      out.comment(formatv("As {0}, and also fills `{1}`, a buffer of {0}_saved_bytes.",
                          plans[0].signature.name, buffer));
    if (position == kBackward)
      out.comment(formatv("From the gradient of each result, writes those of the parameters. It "
                          "needs the parameters, sizes{0} and `{1}` of a call of {2}.",
                          signature.seeded ? ", seed" : "", buffer,
                          plans[kForward].signature.name));
    printLauncherComment(signature, outer, out);
  }

  void printCall(CodeWriter &out, StringRef callee) const {
    if (position != 0 && saved.empty())
      out.line("(void)" + buffer + ";");
    if (!variables.empty()) {
      returnUnless(out, {buffer}, "cudaErrorInvalidValue");
      out.line(formatv("char *{0} = alignWorkspace({1}, {2});", inner.base,
                       position == kBackward ? "const_cast<void *>(" + buffer + ")" : buffer,
                       kWorkspaceAlignment));
    }
    for (auto [number, variable] : enumerate(variables))
      out.line(formatv("auto *{0} = reinterpret_cast<{1} *>({2}{3});", variable,
                       infoOf(saved[number].element).toolkitType, inner.base,
                       number == 0 ? "" : " + " + offsetOf(number)));
    auto arguments = to_vector(concat<const std::string>(inner.params, inner.results, inner.dims));
    if (signature.seeded)
      arguments.emplace_back("seed");
    out.line(formatv("return {0}({1}, workspace, stream);", callee, join(arguments, ", ")));
  }

  size_t position;
  ArrayRef<LaunchPlan> plans;
  /// The names of the usual launcher, and those of the exported one.
  const PlanNames inner;
  PlanNames outer;
  /// Of the exported one.
  Signature signature;
  std::vector<Port> saved;
  /// What this pass calls the buffer, and each tensor in it.
  std::string buffer;
  std::vector<std::string> variables;
};

} // namespace

std::string inNamespaceOf(size_t position, ArrayRef<LaunchPlan> plans,
                          const std::string &declarations) {
  return formatv("namespace {0} {{\n\n{1}} // namespace {0}\n\n", namespaceOf(position, plans),
                 declarations);
}

std::string printLaunchers(ArrayRef<LaunchPlan> plans) {
  std::string internals, instantiations;
  CodeWriter exports;
  for (auto [position, plan] : enumerate(plans)) {
    ExportPrinter printer(position, plans);
    const std::string offsets = position == kForward ? printer.printOffsets() : "";
    internals += inNamespaceOf(position, plans, printInnerLauncher(plan) + offsets);
    instantiations += inNamespaceOf(position, plans, printInstantiations(plan) + "\n");
    printer.print(exports, /*defines=*/true);
  }
  return joinLauncher(
      internals, StringRef(exports.take()).rtrim().str() + "\n",
      inUnnamedNamespace("What NVRTC sees in place of the launchers.", instantiations));
}

std::string declarePasses(ArrayRef<LaunchPlan> plans) {
  CodeWriter out;
  for (size_t position : {kForward, kBackward})
    ExportPrinter(position, plans).print(out, /*defines=*/false);
  return out.take();
}

} // namespace fusec::emit
