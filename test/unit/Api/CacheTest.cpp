// Processes that share a disk cache. Each is this program again, running only the first test.

#include "Devices.h"

#include <filesystem>
#include <map>
#include <sys/wait.h>
#include <unistd.h>

namespace fusec::test {
namespace {

namespace fs = std::filesystem;

class Cache : public OnDevice {
protected:
  ~Cache() override { fs::remove_all(folder); }

  void runProcesses(int count) const {
    const std::string filter = "--gtest_filter=Cache.OneProcess/" + GetParam();
    const std::string setting = "FUSEC_CACHE_DIR=" + folder.string();
    const std::string self = fs::read_symlink("/proc/self/exe");
    std::vector<pid_t> children(count);
    for (pid_t &child : children)
      if ((child = fork()) == 0)
        _exit(execlp("env", "env", "-u", "FUSEC_CACHE_MB", setting.c_str(), self.c_str(),
                     filter.c_str(), "--gtest_brief=1", "--gtest_output=", nullptr));
    for (pid_t child : children) {
      int status = -1;
      waitpid(child, &status, 0);
      EXPECT_EQ(status, 0);
    }
  }

  std::map<fs::path, uintmax_t> entries() const {
    std::map<fs::path, uintmax_t> sizes;
    for (const fs::directory_entry &file : fs::directory_iterator(folder / "kernels"))
      sizes[file] = file.file_size();
    return sizes;
  }

  const fs::path folder = testing::TempDir() + "fusec-cache-" + std::to_string(getpid());
};

TEST_P(Cache, OneProcess) {
  const Memory x = hold({1, 2});
  EXPECT_THAT(call(compile(kTwice), {x.view({2})}), testing::ElementsAre(2, 4));
}

TEST_P(Cache, EightProcessesRaceAndADamagedEntryIsRebuilt) {
  runProcesses(8);
  const auto whole = entries();
  // The program, and for a GPU its cubin.
  ASSERT_EQ(whole.size(), GetParam() == "cuda" ? 2U : 1U);
  for (const auto &[path, bytes] : whole)
    fs::resize_file(path, bytes / 2);
  runProcesses(1);
  for (const auto &[path, bytes] : entries())
    EXPECT_GT(bytes, whole.at(path) / 2);
}

INSTANTIATE_TEST_SUITE_P(, Cache, testing::Values("emulator", "cuda"), OnDevice::name);

} // namespace
} // namespace fusec::test
