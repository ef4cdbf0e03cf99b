// `fusec-fit fit` and `fusec-fit regret`.

#include "Corpus.h"
#include "Steps.h"

#include "Support/Failure.h"
#include "Support/Files.h"
#include "Support/Host.h"
#include "Tiling/Cost.h"

#include <numeric>

using namespace llvm;

namespace fusec::fit {
namespace {

using tiling::Rates;

/// What the events around a call add to its time, in microseconds.
constexpr double kEventTime = 2;
/// The loss counts an error in a layer's level this much beside errors in its ranking; takes
/// estimates that are this close for a tie; and holds each weight this firmly where it was.
constexpr double kLevelShare = 0.15, kTie = 0.02, kPrior = 3e-4;
/// Beyond this, an error counts in proportion and not by its square.
constexpr double kOutlier = 0.1;

constexpr std::pair<StringLiteral, double Rates::*> kWeights[] = {
#define FUSEC_RATE(name, value) {#name, &Rates::name},
#include "Tiling/Rates.def"
#undef FUSEC_RATE
};

struct Kernel {
  explicit Kernel(fuse::GroupOp group)
      : graph(group), work(graph),
        plan(cantFail(KernelPlan::of(graph, group.getScheduleAttr().getValue()))) {}

  LoopGraph graph;
  tiling::Workload work;
  KernelPlan plan;
};

struct Sample {
  double microseconds;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  std::vector<std::unique_ptr<Kernel>> kernels;

  double estimate(const Rates &rates) const {
    double cycles = 0;
    for (const auto &kernel : kernels)
      cycles += tiling::estimate(kernel->work, kernel->plan, rates).cycles;
    return std::min(kEventTime + cycles / kCyclesPerMicrosecond, 10 * microseconds);
  }
};

/// The runs of one layer that today's passes can still follow.
struct Case {
  const Layer *layer = nullptr;
  std::unique_ptr<GroupedLayer> grouped;
  std::vector<Sample> samples;
  double best = HUGE_VAL;

  Error load(const Layer &from) {
    layer = &from;
    if (Error error = GroupedLayer::create(from).moveInto(grouped))
      return error;
    for (const Run &run : from.runs) {
      Choices taken = run.choices;
      Sample sample{run.milliseconds * 1000, grouped->tile(taken)};
      if (!sample.module || taken != run.choices)
        continue;
      sample.module->walk(
          [&](fuse::GroupOp group) { sample.kernels.push_back(std::make_unique<Kernel>(group)); });
      best = std::min(best, sample.microseconds);
      samples.push_back(std::move(sample));
    }
    return Error::success();
  }

  const Sample &chosen(const Rates &rates) const {
    return *std::ranges::min_element(samples, {}, [&](auto &one) { return one.estimate(rates); });
  }

  /// The errors of the estimates, most of all the fast runs', and what choosing by them loses.
  double loss(const Rates &rates) const {
    auto robust = [](double error) { return std::hypot(error, kOutlier) - kOutlier; };
    SmallVector<std::pair<double, double>> errors;
    double weights = 0, level = 0, shares = 0, lost = 0;
    for (const Sample &sample : samples) {
      const double estimate = sample.estimate(rates), weight = best / sample.microseconds;
      errors.emplace_back(std::log(estimate / sample.microseconds), weight);
      weights += weight;
      level += weight * errors.back().first;
      const double share = std::pow(best / estimate, 1 / kTie);
      shares += share;
      lost -= share * std::log(weight);
    }
    level /= weights;
    double spread = 0;
    for (auto [error, weight] : errors)
      spread += weight / weights * robust(error - level);
    return spread + kLevelShare * robust(level) + lost / shares / 4;
  }
};

double lossOf(ArrayRef<const Case *> cases, const Rates &rates) {
  std::vector<double> losses(cases.size());
  forEachInParallel(cases.size(), [&](size_t index) { losses[index] = cases[index]->loss(rates); });
  double loss = sum_of(losses) / static_cast<double>(cases.size());
  for (auto [name, weight] : kWeights)
    loss += kPrior * std::pow(std::log(rates.*weight / tiling::kRates.*weight), 2);
  return loss;
}

/// Moves one weight at a time, in ever smaller steps.
Rates descend(ArrayRef<const Case *> cases) {
  Rates rates;
  double loss = lossOf(cases, rates);
  for (const double step : {1.5, 1.2, 1.08, 1.03}) {
    for (auto [name, weight] : kWeights)
      for (const double factor : {step, 1 / step}) {
        const double before = loss;
        for (Rates next = rates;; rates = next) {
          next.*weight *= factor;
          const double now = lossOf(cases, next);
          if (!(now < loss))
            break;
          loss = now;
        }
        if (loss < before)
          break;
      }
    errs() << formatv("steps of {0}: loss {1:f5}\n", step, loss);
  }
  return rates;
}

void printRegret(ArrayRef<const Case *> cases, const Rates &rates, StringRef title) {
  double logs = 0, worst = 1, errors = 0, runs = 0, stored = 0;
  for (const Case *one : cases) {
    const Sample &chosen = one->chosen(rates);
    const double regret = chosen.microseconds / one->best, estimate = chosen.estimate(rates);

    outs() << formatv("{0} {1}: {2:f1} us, estimated {3:f1}, best {4:f1}\n", one->layer->name,
                      one->layer->precision, chosen.microseconds, estimate, one->best);
    logs += std::log(regret);
    worst = std::max(worst, regret);
    errors += std::abs(std::log(estimate / chosen.microseconds));
    runs += static_cast<double>(one->samples.size());
    stored += static_cast<double>(one->layer->runs.size());
  }
  const auto count = static_cast<double>(cases.size());
  outs() << formatv("{0}: {1} layers, {2:f0} of {3:f0} runs; regret {4:f3} by geometric mean, "
                    "{5:f3} at worst; estimates off by {6:f3}\n",
                    title, cases.size(), runs, stored, std::exp(logs / count), worst,
                    std::exp(errors / count));
}

Error writeRates(StringRef path, const Rates &rates) {
  Expected<std::string> text = readFile(path, size_t{1} << 20);
  if (!text)
    return text.takeError();
  for (auto [name, weight] : kWeights) {
    const std::string head = ("FUSEC_RATE(" + name + ", ").str();
    const size_t found = text->find(head);
    if (found == std::string::npos)
      return fail(Fault::Input, "'{0}' has no weight '{1}'", path, name);
    const size_t start = found + head.size();
    text->replace(start, text->find(')', start) - start,
                  formatv("{0}", format("%.3g", rates.*weight)).str());
  }
  OutputFiles files;
  if (Error error = files.add(path, *text))
    return error;
  return files.commit();
}

} // namespace

Error judge(StringRef corpus, StringRef table) {
  Expected<std::vector<Layer>> layers = readCorpus(corpus);
  if (!layers)
    return layers.takeError();
  if (table.empty())
    erase_if(*layers, [](const Layer &layer) { return !layer.isHeldOut(); });
  std::vector<Case> cases(layers->size());
  if (Error error = tryEachInParallel(
          cases.size(), [&](size_t index) { return cases[index].load((*layers)[index]); }))
    return error;
  std::vector<const Case *> seen, heldOut;
  for (const Case &one : cases)
    if (!one.samples.empty())
      (one.layer->isHeldOut() ? heldOut : seen).push_back(&one);
  if (heldOut.empty() || (!table.empty() && seen.empty()))
    return fail(Fault::Input, "'{0}' has too few layers whose schedules still fit", corpus);
  const Rates rates = table.empty() ? tiling::kRates : descend(seen);
  if (!table.empty())
    printRegret(seen, rates, "fitted");
  printRegret(heldOut, rates, "held out");
  return table.empty() ? Error::success() : writeRates(table, rates);
}

} // namespace fusec::fit
