#include "Runtime/DiskCache.h"

#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace fusec {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// Starts a process that exits with 0 if `work` returns true.
pid_t spawn(const std::function<bool()> &work) {
  pid_t child = fork();
  if (child == 0)
    _exit(work() ? 0 : 1);
  return child;
}

int waitFor(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

void limitFileSize(rlim_t bytes) {
  const rlimit size{bytes, bytes}, none{0, 0};
  setrlimit(RLIMIT_FSIZE, &size);
  setrlimit(RLIMIT_CORE, &none);
}

class DiskCacheTest : public testing::Test {
protected:
  ~DiskCacheTest() override { fs::remove_all(root); }

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), {}}; }

  void age(fs::file_time_type::duration time) const {
    for (const fs::path &file : files())
      fs::last_write_time(file, fs::last_write_time(file) - time);
  }

  const fs::path root = testing::TempDir() + "fusec-cache-" + std::to_string(getpid());
  const fs::path folder = root / "with space" / "kernels";
  const DiskCache cache{folder, 1 << 20};
  const std::string key = DiskCache::makeKey({"key"}), other = DiskCache::makeKey({"other"});
  const DiskCache::Entry small = {std::string("a\0b", 3), "", "log"};
  const DiskCache::Entry large = {std::string(400'000, 'x')};
};

TEST_F(DiskCacheTest, GivesBackWhatItWasGiven) {
  EXPECT_EQ(cache.load(key), std::nullopt);
  cache.store(key, small);
  EXPECT_EQ(cache.load(key), small);
  EXPECT_EQ(cache.load(other), std::nullopt);
}

TEST_F(DiskCacheTest, KeysTellWherePartsEnd) {
  EXPECT_NE(DiskCache::makeKey({"ab", "c"}), DiskCache::makeKey({"a", "bc"}));
  EXPECT_NE(DiskCache::makeKey({"a", ""}), DiskCache::makeKey({"a"}));
}

TEST_F(DiskCacheTest, EveryTruncationAndEveryFlippedByteIsAMiss) {
  cache.store(key, small);
  const fs::path file = files().front();
  std::ifstream in(file);
  const std::string bytes(std::istreambuf_iterator<char>(in), {});
  for (size_t position = 0; position < bytes.size(); ++position) {
    std::string flipped = bytes;
    flipped[position] ^= 1;
    for (const std::string &damaged : {flipped, bytes.substr(0, position)}) {
      std::ofstream(file) << damaged;
      EXPECT_EQ(cache.load(key), std::nullopt) << position;
    }
  }
  cache.store(key, small);
  EXPECT_EQ(cache.load(key), small);
}

TEST_F(DiskCacheTest, AnEntryUnderAnotherNameIsAMiss) {
  cache.store(key, small);
  const fs::path file = files().front();
  fs::rename(file, fs::path(folder / other).replace_extension(file.extension()));
  EXPECT_EQ(cache.load(other), std::nullopt);
}

TEST_F(DiskCacheTest, IsPrivateToItsUser) {
  cache.store(key, small);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(files().front()).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(DiskCacheTest, IgnoresAFolderThatOthersCanWrite) {
  cache.store(key, small);
  fs::permissions(folder, fs::perms::all);
  cache.store(other, small);
  EXPECT_EQ(cache.load(key), std::nullopt);
  EXPECT_EQ(files().size(), 1U);
}

TEST_F(DiskCacheTest, DropsTheLeastRecentlyUsed) {
  const std::string third = DiskCache::makeKey({"third"});
  for (const std::string &name : {key, other}) {
    cache.store(name, large);
    age(1h);
  }
  ASSERT_TRUE(cache.load(key));
  cache.store(third, large);
  EXPECT_TRUE(cache.load(key));
  EXPECT_FALSE(cache.load(other));
  EXPECT_TRUE(cache.load(third));
}

TEST_F(DiskCacheTest, LeavesOtherFilesAlone) {
  cache.store(key, small);
  std::ofstream(folder / "notes.txt") << std::string(2 << 20, 'x');
  age(1h);
  cache.store(other, small);
  EXPECT_EQ(files().size(), 3U);
}

TEST_F(DiskCacheTest, ACapacityOfNothingWritesNothing) {
  DiskCache(folder, 0).store(key, small);
  EXPECT_FALSE(fs::exists(root));
}

TEST_F(DiskCacheTest, EightProcessesRaceOnAnEmptyFolder) {
  std::vector<pid_t> children;
  while (children.size() < 8)
    children.push_back(spawn([&] {
      bool right = true;
      for (int round = 0; round < 10; ++round) {
        cache.store(key, large);
        right &= cache.load(key) == large;
      }
      return right;
    }));
  for (pid_t child : children)
    EXPECT_EQ(waitFor(child), 0);
  EXPECT_EQ(files().size(), 1U);
}

TEST_F(DiskCacheTest, AKillDuringAWriteKeepsTheOldEntry) {
  cache.store(key, small);
  // The signal for a file that outgrows its limit comes in the middle of the write.
  int status = waitFor(spawn([&] {
    limitFileSize(1000);
    std::signal(SIGXFSZ, SIG_DFL);
    cache.store(key, large);
    return true;
  }));
  ASSERT_TRUE(WIFSIGNALED(status));
  EXPECT_EQ(cache.load(key), small);

  // What the writer left stays for as long as it may still be in use.
  cache.store(key, small);
  EXPECT_EQ(files().size(), 2U);
  age(1h);
  cache.store(key, small);
  EXPECT_EQ(files().size(), 1U);
}

TEST_F(DiskCacheTest, AFullDiskKeepsTheOldEntry) {
  cache.store(key, small);
  EXPECT_EQ(waitFor(spawn([&] {
              limitFileSize(1000);
              std::signal(SIGXFSZ, SIG_IGN);
              cache.store(key, large);
              return true;
            })),
            0);
  EXPECT_EQ(cache.load(key), small);
  EXPECT_EQ(files().size(), 1U);
}

TEST_F(DiskCacheTest, AReadOnlyFolderStillServes) {
  EXPECT_EQ(waitFor(spawn([&] {
              // Permissions do not bind root.
              constexpr uid_t kNobody = 65534;
              if (geteuid() == 0 && setuid(kNobody) != 0)
                return false;
              cache.store(key, small);
              fs::permissions(folder, fs::perms::owner_write, fs::perm_options::remove);
              cache.store(other, small);
              bool right = cache.load(key) == small && !cache.load(other);
              fs::permissions(folder, fs::perms::owner_all);
              return right;
            })),
            0);
}

TEST_F(DiskCacheTest, AFileInPlaceOfTheFolderKeepsNothing) {
  fs::create_directories(folder.parent_path());
  std::ofstream(folder) << "text";
  cache.store(key, small);
  EXPECT_EQ(cache.load(key), std::nullopt);
  EXPECT_EQ(fs::file_size(folder), 4U);
}

} // namespace
} // namespace fusec
