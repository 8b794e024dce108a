#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace hallpass::test {

/// A fresh directory of mode 0700, removed with its contents at the end of the test.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view content);

/// A file or folder of public test data under $HALLPASS_TEST_DATA. A test that gets nothing says that it is skipped.
std::optional<std::filesystem::path> test_data(std::string_view name);

}  // namespace hallpass::test
