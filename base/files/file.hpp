#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/files/descriptor.hpp"
#include "base/units.hpp"

namespace hallpass {

/// An open file or directory. Errors name the path and the cause.
class File {
 public:
  /// `flags` as for open(2). A new file has mode 0600.
  static Result<File> open(const std::filesystem::path& path, int flags);

  explicit operator bool() const { return static_cast<bool>(descriptor_); }
  int descriptor() const { return descriptor_.get(); }
  const std::filesystem::path& path() const { return path_; }

  Result<std::uint64_t> size() const;
  /// Fills `into`, unless the file ends first.
  Result<std::size_t> read_at(std::uint64_t offset, std::span<char> into) const;
  /// After an error, a part may have been written.
  Result<void> write_at(std::uint64_t offset, std::string_view bytes) const;
  Result<void> truncate(std::uint64_t size) const;
  Result<void> sync() const;

 private:
  Descriptor descriptor_;
  std::filesystem::path path_;
};

bool file_exists(const std::filesystem::path& path);
/// Makes the directory with mode 0700, unless it is there.
Result<void> make_directory(const std::filesystem::path& path);
Result<void> sync_directory(const std::filesystem::path& path);
/// Also reads pipes. A file of more than `limit` bytes is an error.
Result<std::string> read_whole(const std::filesystem::path& path, std::size_t limit);

/// New content for a path, which keeps its old content until all of the new is on disk.
class Replacement {
 public:
  static Result<Replacement> begin(const std::filesystem::path& path);
  Replacement(Replacement&&) noexcept = default;
  Replacement& operator=(Replacement&&) = delete;
  ~Replacement();

  Result<void> append(std::string_view bytes);
  Result<void> commit();

 private:
  Replacement(File draft, std::filesystem::path target) : draft_(std::move(draft)), target_(std::move(target)) {}

  File draft_;
  std::filesystem::path target_;
  std::uint64_t size_ = 0;
};

Result<void> replace_file(const std::filesystem::path& path, std::string_view content);

/// Writes a file that a sandbox reads as another user. It appears whole, with mode 0644, in place of whatever had its
/// name. There is no sync, so the caller writes it again at every start.
Result<void> write_public_file(const std::filesystem::path& file, std::string_view content);

}  // namespace hallpass
