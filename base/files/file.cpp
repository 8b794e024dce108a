#include "base/files/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "base/system.hpp"

namespace hallpass {

Result<File> File::open(const std::filesystem::path& path, int flags) {
  File file;
  file.path_ = path;
  file.descriptor_ = Descriptor(::open(path.c_str(), flags | O_CLOEXEC, 0600));
  if (!file) return system_fault("open", path);
  return file;
}

Result<std::uint64_t> File::size() const {
  struct stat status{};
  if (::fstat(descriptor(), &status) != 0) return system_fault("examine", path_);
  return static_cast<std::uint64_t>(status.st_size);
}

Result<std::size_t> File::read_at(std::uint64_t offset, std::span<char> into) const {
  std::size_t done = 0;
  while (done < into.size()) {
    const ssize_t got = ::pread(descriptor(), &into[done], into.size() - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got > 0) {
      done += static_cast<std::size_t>(got);
    } else if (errno != EINTR) {
      return system_fault("read", path_);
    }
  }
  return done;
}

Result<void> File::write_at(std::uint64_t offset, std::string_view bytes) const {
  // A short write carries no errno; the attempt at the rest yields the cause.
  while (!bytes.empty()) {
    const ssize_t put = ::pwrite(descriptor(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (put < 0 && errno == EINTR) continue;
    if (put <= 0) return system_fault("write", path_);
    bytes.remove_prefix(static_cast<std::size_t>(put));
    offset += static_cast<std::uint64_t>(put);
  }
  return {};
}

Result<void> File::truncate(std::uint64_t size) const {
  if (::ftruncate(descriptor(), static_cast<off_t>(size)) != 0) return system_fault("truncate", path_);
  return {};
}

Result<void> File::sync() const {
  if (::fdatasync(descriptor()) != 0) return system_fault("sync", path_);
  return {};
}

bool file_exists(const std::filesystem::path& path) { return ::access(path.c_str(), F_OK) == 0; }

Result<void> make_directory(const std::filesystem::path& path) {
  if (file_exists(path)) return {};
  const std::filesystem::path parent = path.has_parent_path() ? path.parent_path() : ".";
  std::error_code reported_by_mkdir;
  std::filesystem::create_directories(parent, reported_by_mkdir);
  if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) return system_fault("create", path);
  return sync_directory(parent);
}

Result<void> sync_directory(const std::filesystem::path& path) {
  const auto directory = File::open(path, O_RDONLY | O_DIRECTORY);
  if (!directory) return std::unexpected(directory.error());
  if (::fsync(directory->descriptor()) != 0) return system_fault("sync", path);
  return {};
}

Result<std::string> read_whole(const std::filesystem::path& path, std::size_t limit) {
  const auto file = File::open(path, O_RDONLY);
  if (!file) return std::unexpected(file.error());
  std::string content;
  std::array<char, 16384> chunk{};
  while (content.size() <= limit) {
    const ssize_t got = ::read(file->descriptor(), chunk.data(), chunk.size());
    if (got == 0) return content;
    if (got > 0) {
      content.append(chunk.data(), static_cast<std::size_t>(got));
    } else if (errno != EINTR) {
      return system_fault("read", path);
    }
  }
  return std::unexpected(fmt::format("{} is larger than {} bytes", path.native(), limit));
}

Result<Replacement> Replacement::begin(const std::filesystem::path& path) {
  auto draft = File::open(path.native() + ".new", O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  if (!draft) return std::unexpected(draft.error());
  return Replacement(std::move(*draft), path);
}

Replacement::~Replacement() {
  if (draft_) ::unlink(draft_.path().c_str());
}

Result<void> Replacement::append(std::string_view bytes) {
  return draft_.write_at(std::exchange(size_, size_ + bytes.size()), bytes);
}

Result<void> Replacement::commit() {
  if (auto synced = draft_.sync(); !synced) return synced;
  if (std::rename(draft_.path().c_str(), target_.c_str()) != 0) return system_fault("replace", target_);
  draft_ = File();
  return sync_directory(target_.has_parent_path() ? target_.parent_path() : ".");
}

Result<void> replace_file(const std::filesystem::path& path, std::string_view content) {
  auto replacement = Replacement::begin(path);
  if (!replacement) return std::unexpected(replacement.error());
  if (auto written = replacement->append(content); !written) return written;
  return replacement->commit();
}

Result<void> write_public_file(const std::filesystem::path& file, std::string_view content) {
  std::string draft = file.string() + ".XXXXXX";
  const Descriptor opened(::mkostemp(draft.data(), O_CLOEXEC));
  if (opened && ::fchmod(opened.get(), 0644) == 0 &&
      std::cmp_equal(::write(opened.get(), content.data(), content.size()), content.size()) &&
      ::rename(draft.c_str(), file.c_str()) == 0) {
    return {};
  }
  auto error = system_fault("write", file);
  if (opened) ::unlink(draft.c_str());
  return error;
}

}  // namespace hallpass
