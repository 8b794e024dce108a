#include "proxy/dns/hosts_file.hpp"

#include <sys/stat.h>

#include <fstream>
#include <sstream>

namespace hallpass::dns {

std::vector<Address> HostsFile::find(const Host& host) {
  if (path_.empty()) return {};
  refresh();
  const auto found = addresses_.find(host.text());
  if (found == addresses_.end()) return {};
  return found->second;
}

void HostsFile::refresh() {
  struct stat status{};
  if (::stat(path_.c_str(), &status) != 0) {
    version_ = {};
    addresses_.clear();
    return;
  }
  const Version version{status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
  if (version == version_) return;

  // While descriptors are short, what was read before stays in force.
  std::ifstream file(path_);
  if (!file) return;
  version_ = version;
  addresses_.clear();
  for (std::string line; std::getline(file, line);) read_line(line);
}

void HostsFile::read_line(const std::string& line) {
  std::istringstream words(line.substr(0, line.find('#')));
  std::string word;
  words >> word;
  const std::optional<Address> address = Address::parse(word);
  if (!address) return;
  while (words >> word) {
    if (const auto host = Host::parse(word)) addresses_[host->text()].push_back(*address);
  }
}

}  // namespace hallpass::dns
