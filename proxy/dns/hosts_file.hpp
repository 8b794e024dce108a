#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "grants/rules/host.hpp"

namespace hallpass::dns {

/// A file in the format of hosts(5), read again whenever it has changed. c-ares would read it for every look-up, and
/// stop at a name's first line.
class HostsFile {
 public:
  /// A file that is missing or unreadable names nothing.
  explicit HostsFile(std::string path) : path_(std::move(path)) {}

  /// In the order of the file.
  std::vector<Address> find(const Host& host);

 private:
  using Version = std::tuple<std::uint64_t, std::int64_t, std::int64_t, std::int64_t>;

  void refresh();
  void read_line(const std::string& line);

  std::string path_;
  Version version_;  ///< Inode, size and time of the last change.
  std::unordered_map<std::string, std::vector<Address>> addresses_;
};

}  // namespace hallpass::dns
