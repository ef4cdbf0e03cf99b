#include "Frontend/Frontend.h"

#include "Frontend/Object.h"
#include "Frontend/Program.h"

#include "llvm/ADT/SetVector.h"

namespace fusec {

using namespace frontend;

static std::optional<std::vector<ElementType>> elementTypesOf(Spec &spec) {
  std::vector<ElementType> types;
  for (const Parameter &parameter : spec.kernel->parameters) {
    const StringRef name = parameter.element->text;
    if (spec.file.globals.contains(name) || spec.defines.contains(name))
      return evaluateElementTypes(spec);
    // `translate` reports a wrong name, along with the spec's other errors.
    std::optional<Object> type = builtinNamed(name, parameter.element->dotted);
    types.push_back(type && type->is<DType>() ? elementOf(type->get<DType>()) : ElementType::F32);
  }
  return types;
}

static bool isOpen(const Spec &spec, StringRef name) {
  const auto *global = spec.file.globals.find(name);
  return !spec.defines.contains(name) &&
         (global == spec.file.globals.end() ? !builtinNamed(name) : global->second.isDim);
}

static std::vector<std::string> openNamesOf(const Spec &spec) {
  llvm::SetVector<const Expr *> found;
  for (const Parameter &parameter : spec.kernel->parameters)
    found.insert(parameter.shape);
  llvm::SetVector<StringRef> names;
  for (size_t next = 0; next < found.size(); ++next) {
    const Expr *expr = found[next];
    if (!expr)
      continue;
    found.insert(expr->subject);
    found.insert_range(expr->operands);
    if (expr->kind == Expr::Ellipsis)
      names.insert("...");
    else if (expr->kind == Expr::Name && isOpen(spec, expr->text))
      names.insert(expr->text);
    else if (expr->kind == Expr::Name && !spec.defines.contains(expr->text))
      found.insert(spec.file.globals.lookup(expr->text).value);
  }
  return {names.begin(), names.end()};
}

llvm::Expected<Declaration> declare(StringRef bytes, StringRef fileName,
                                    const FrontendOptions &options) {
  Spec spec(bytes, fileName, options.kernel, options.defines);
  const auto types = spec.diagnostics.hasErrors() ? std::nullopt : elementTypesOf(spec);
  if (!types)
    return llvm::createStringError(spec.diagnostics.render());
  Declaration declaration{spec.kernel->name.str()};
  for (auto [parameter, element] : llvm::zip_equal(spec.kernel->parameters, *types)) {
    DeclaredParam &declared = declaration.params.emplace_back(DeclaredParam{
        parameter.name.str(), element, parameter.mut, !parameter.shape, parameter.channelsLast});
    if (!parameter.shape)
      continue;
    for (const Expr *size : parameter.shape->operands) {
      if (size->kind == Expr::Ellipsis)
        declared.leading = true;
      else
        declared.axes.emplace_back(size->kind == Expr::Name && isOpen(spec, size->text) ? size->text
                                                                                        : "");
    }
  }
  for (const auto &[name, global] : spec.file.globals)
    if (name != "..." && isOpen(spec, name))
      declaration.dimNames.push_back(name.str());
  declaration.openNames = openNamesOf(spec);
  return declaration;
}

llvm::Expected<mlir::OwningOpRef<mlir::ModuleOp>> translate(StringRef bytes, StringRef fileName,
                                                            const FrontendOptions &options,
                                                            mlir::MLIRContext &context) {
  Spec spec(bytes, fileName, options.kernel, options.defines);
  if (!spec.diagnostics.hasErrors())
    if (mlir::OwningOpRef<mlir::ModuleOp> module = buildProgram(spec, options, context))
      return module;
  return llvm::createStringError(spec.diagnostics.render());
}

} // namespace fusec
