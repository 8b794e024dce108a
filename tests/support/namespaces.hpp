#pragma once

#include <cstddef>
#include <expected>
#include <filesystem>
#include <string>

namespace hallpass::test {

/// Moves the test program, for good, to a network with nothing but loopback and to a mount table of its own.
/// There it may bind ports 80 and 443 and mount a SmallDisk. Call it before any thread starts.
/// The error is the kernel's refusal.
std::expected<void, std::string> enter_private_namespaces();

/// A file system in memory, mounted on a folder for as long as this object lives.
class SmallDisk {
 public:
  SmallDisk(std::filesystem::path folder, std::size_t size);
  ~SmallDisk();
  SmallDisk(const SmallDisk&) = delete;
  SmallDisk& operator=(const SmallDisk&) = delete;

  void fill() const;
  void make_room() const;

 private:
  std::filesystem::path folder_;
  std::size_t size_;
};

}  // namespace hallpass::test
