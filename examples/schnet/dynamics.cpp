// Moves a cluster of atoms under SchNet's forces, and checks that its energy is conserved.
//
//   fusec schnet.fuse --kernel schnet -o schnet.cu --header schnet.h
//   nvcc -arch=sm_90a dynamics.cpp schnet.cu -o dynamics && ./dynamics
//
// The weights are random: any weights give forces that are the slope of their energy.

#include "schnet.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <random>
#include <vector>

namespace {

// As in schnet.fuse.
constexpr size_t kFeatures = 64, kRadial = 32, kLayers = 2, kElements = 4;
constexpr float kCutoff = 3;

constexpr size_t kSide = 5, kAtoms = kSide * kSide * kSide, kMostEdges = kAtoms * (kAtoms - 1);
constexpr int kSteps = 400;
constexpr float kSpacing = 1.5F, kTimeStep = 0.004F;
// The total energy may stray by this share of the largest kinetic energy.
constexpr double kTolerance = 5e-4;

void check(cudaError_t status) {
  if (status == cudaSuccess)
    return;
  std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

template <class T>
class DeviceArray {
public:
  explicit DeviceArray(size_t count) { check(cudaMalloc(&data, count * sizeof(T))); }
  explicit DeviceArray(const std::vector<T> &values) : DeviceArray(values.size()) { write(values); }
  DeviceArray(const DeviceArray &) = delete;
  ~DeviceArray() { cudaFree(data); }

  void write(const std::vector<T> &values) {
    check(cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  }
  void read(std::vector<T> &values) const {
    check(cudaMemcpy(values.data(), data, values.size() * sizeof(T), cudaMemcpyDeviceToHost));
  }

  T *data = nullptr;
};

/// Uniform, with the given deviation.
std::vector<float> draw(size_t count, double deviation) {
  static std::mt19937 generator; // NOLINT(bugprone-random-generator-seed): runs are to repeat.
  std::vector<float> values(count);
  for (float &value : values)
    value = static_cast<float>((static_cast<double>(generator()) * 0x1p-31 - 1) * std::sqrt(3) *
                               deviation);
  return values;
}

std::vector<int32_t> alternatingSpecies() {
  std::vector<int32_t> species(kAtoms);
  for (size_t atom = 0; atom < kAtoms; ++atom)
    species[atom] = static_cast<int32_t>(atom % kElements);
  return species;
}

class ForceField {
public:
  /// Sets `forces`, and returns the potential energy.
  double evaluate(const std::vector<float> &at, std::vector<float> &forces) {
    std::vector<int32_t> from, to;
    for (size_t atom = 0; atom < kAtoms; ++atom)
      for (size_t other = 0; other < kAtoms; ++other) {
        const float *a = &at[3 * atom], *b = &at[3 * other];
        if (other != atom && std::hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]) < kCutoff) {
          from.push_back(static_cast<int32_t>(other));
          to.push_back(static_cast<int32_t>(atom));
        }
      }
    edges = from.size();
    positions.write(at);
    sender.write(from);
    receiver.write(to);
    check(schnet(positions.data, species.data, sender.data, receiver.data, table.data, radial.data,
                 dense.data, biases.data, readout.data, energy.data, slopes.data, kAtoms,
                 static_cast<int64_t>(edges), workspace.data, /*stream=*/nullptr));
    std::vector<float> total(1);
    energy.read(total);
    slopes.read(forces);
    return total.front();
  }

  size_t edges = 0;

private:
  DeviceArray<int32_t> species{alternatingSpecies()}, sender{kMostEdges}, receiver{kMostEdges};
  DeviceArray<float> positions{3 * kAtoms}, energy{1}, slopes{3 * kAtoms};
  DeviceArray<float> table{draw(kElements * kFeatures, 1)};
  DeviceArray<float> radial{draw(kLayers * kFeatures * kRadial, 1 / std::sqrt(kRadial))};
  DeviceArray<float> dense{draw(kLayers * 4 * kFeatures * kFeatures, 1 / std::sqrt(kFeatures))};
  DeviceArray<float> biases{draw(kLayers * 4 * kFeatures, 0.1)};
  DeviceArray<float> readout{draw(kFeatures, 1 / std::sqrt(kFeatures))};
  DeviceArray<char> workspace{schnet_workspace_bytes(kAtoms, kMostEdges)};
};

} // namespace

int main() {
  std::vector<float> positions = draw(3 * kAtoms, 0.1), velocities(3 * kAtoms), forces(3 * kAtoms);
  for (size_t atom = 0; atom < kAtoms; ++atom)
    for (size_t axis = 0, rest = atom; axis < 3; ++axis, rest /= kSide)
      positions[3 * atom + axis] += kSpacing * static_cast<float>(rest % kSide);

  // Velocity Verlet, from rest, with unit masses.
  ForceField field;
  const double first = field.evaluate(positions, forces);
  double drift = 0, mostKinetic = 0;
  for (int step = 1; step <= kSteps; ++step) {
    for (size_t i = 0; i < positions.size(); ++i) {
      velocities[i] += kTimeStep / 2 * forces[i];
      positions[i] += kTimeStep * velocities[i];
    }
    const double potential = field.evaluate(positions, forces);
    double kinetic = 0;
    for (size_t i = 0; i < positions.size(); ++i) {
      velocities[i] += kTimeStep / 2 * forces[i];
      kinetic += 0.5 * velocities[i] * velocities[i];
    }
    // The order of these operands keeps a NaN.
    drift = std::max(std::abs(potential + kinetic - first), drift);
    mostKinetic = std::max(mostKinetic, kinetic);
    if (step % 100 == 0)
      std::printf("step %d: %zu edges, potential %.4f, kinetic %.4f, total %.4f\n", step,
                  field.edges, potential, kinetic, potential + kinetic);
  }
  const bool isConserved = drift < kTolerance * mostKinetic;
  std::printf("the energy is %s: it strayed by %.1e of the kinetic energy\n",
              isConserved ? "conserved" : "NOT conserved", drift / mostKinetic);
  return isConserved ? 0 : 1;
}
