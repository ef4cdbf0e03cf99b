#include "Emit/SizeBounds.h"

#include "Plan/Preparation.h"

#include <algorithm>
#include <cmath>

namespace fusec::emit {
namespace {

/// Dimensions in ascending order, each as often as it is a factor.
using Product = std::vector<int64_t>;

/// A magnitude of at most `constant`, plus `factor` times the largest of `products`.
struct Bound {
  double constant = 0, factor = 0;
  std::vector<Product> products;

  /// Keeps only the products that divide no other.
  void include(const Product &product) {
    if (llvm::any_of(products, [&](const Product &p) { return std::ranges::includes(p, product); }))
      return;
    llvm::erase_if(products, [&](const Product &p) { return std::ranges::includes(product, p); });
    products.push_back(product);
  }
};

} // namespace

/// The bound of `size`. `all` grows to cover each step on the way to it.
static Bound bound(const Size &size, Bound &all) {
  Bound result;
  if (size.kind == Size::Kind::Constant) {
    result = {std::abs(static_cast<double>(size.value)), 0, {Product()}};
  } else if (size.kind == Size::Kind::Dim) {
    result = {0, 1, {Product{size.value}}};
  } else if (const Bound a = bound(size.operands[0], all), b = bound(size.operands[1], all);
             size.kind == Size::Kind::Mul) {
    result.constant = a.constant * b.constant;
    result.factor = a.factor * b.factor + a.constant * b.factor + a.factor * b.constant;
    for (const Product &first : a.products)
      for (const Product &second : b.products) {
        Product product;
        std::ranges::merge(first, second, std::back_inserter(product));
        result.include(product);
      }
  } else if (size.kind == Size::Kind::Add) {
    result = {a.constant + b.constant, a.factor + b.factor, a.products};
    for (const Product &product : b.products)
      result.include(product);
  } else if (size.kind == Size::Kind::Mod) {
    result = b;
  } else {
    const bool known = size.operands[1].kind == Size::Kind::Constant && b.constant >= 1;
    result = known ? Bound{a.constant / b.constant + 1, a.factor / b.constant, a.products} : a;
  }
  all.constant = std::max(all.constant, result.constant);
  all.factor = std::max(all.factor, result.factor);
  for (const Product &product : result.products)
    all.include(product);
  return result;
}

SizeBounds boundSizes(const LaunchPlan &plan) {
  Bound all{0, 1};
  const Signature &signature = plan.signature;
  for (int64_t dim = 0; dim < std::ssize(signature.dims); ++dim)
    all.include({dim});
  for (const Port &port : llvm::concat<const Port>(signature.params, signature.results))
    bound(bytesOf(port), all);
  for (const Requirement &requirement : signature.requirements)
    bound(requirement.size, all);
  for (const KernelLaunch &launch : plan.kernels)
    bound(launch.blocks, all);
  bound(plan.workspaceBytes, all);
  llvm::erase(all.products, Product());
  // One bit is spare, for the sums that round a quotient up.
  return {all.products, std::ilogb(std::max((0x1p62 - all.constant) / all.factor, 1.0))};
}

} // namespace fusec::emit
