#include "Frontend/Warnings.h"

#include "Frontend/Limits.h"
#include "Frontend/Object.h"

namespace fusec::frontend {
namespace {

using Warnings = std::vector<Diagnostics::Note>;

void forEachNameIn(const Function &function, llvm::function_ref<void(const Expr &)> visit) {
  for (const Parameter &parameter : function.parameters)
    for (const Expr *part : {parameter.shape, parameter.fallback})
      forEachName(part, visit);
  forEachStatement(function.body, [&](const Statement &one) { forEachName(one.value, visit); });
}

void findUnusedParameters(const Function &function, Warnings &warnings) {
  llvm::DenseSet<StringRef> read, assigned;
  forEachStatement(function.body, [&](const Statement &statement) {
    forEachName(statement.value, [&](const Expr &name) { read.insert(name.text); });
    for (const Statement::Target &target : statement.targets)
      assigned.insert(target.name);
  });
  for (const Parameter &parameter : function.parameters) {
    const StringRef name = parameter.name;
    if (!name.starts_with("_") && !read.contains(name) &&
        !(parameter.mut && assigned.contains(name)))
      warnings.push_back(
          {parameter.loc,
           ("the parameter '" + name + "' is not used; if that is meant, name it '_" + name + "'")
               .str()});
  }
}

/// A const that is misspelt in a shape is no error, but a new open size.
void findStraySizes(const Spec &spec, Warnings &warnings) {
  llvm::DenseMap<StringRef, unsigned> counts;
  auto count = [&](const Expr &name) { ++counts[name.text]; };
  SmallVector<StringRef> consts;
  for (const auto &[name, global] : spec.file.globals) {
    forEachName(global.value, count);
    if (!global.isDim)
      consts.push_back(name);
  }
  forEachNameIn(*spec.kernel, count);
  for (const Function &def : llvm::make_second_range(spec.file.defs))
    forEachNameIn(def, count);
  // Each size is compared with every const.
  size_t left = kMaxErrors;
  for (const Parameter &parameter : spec.kernel->parameters)
    forEachName(parameter.shape, [&](const Expr &size) {
      const StringRef name = size.text;
      if (left == 0 || counts[name] > 1 || spec.file.globals.contains(name) ||
          spec.defines.contains(name) || builtinNamed(name))
        return;
      --left;
      if (const std::string hint = suggest(name, consts); !hint.empty())
        warnings.push_back({size.loc, ("'" + name + "' is an open size that appears only here" +
                                       hint + " If not, declare it with 'dim " + name + "'")
                                          .str()});
    });
}

} // namespace

std::vector<Diagnostics::Note> findWarnings(const Spec &spec) {
  Warnings warnings;
  findUnusedParameters(*spec.kernel, warnings);
  for (const Function &def : llvm::make_second_range(spec.file.defs))
    findUnusedParameters(def, warnings);
  findStraySizes(spec, warnings);
  std::ranges::sort(warnings, {}, [](const auto &warning) { return warning.loc.getPointer(); });
  warnings.resize(std::min<size_t>(warnings.size(), kMaxErrors));
  return warnings;
}

} // namespace fusec::frontend
