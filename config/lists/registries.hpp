#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"

// Where this machine's package clients download from. Nothing in the working directory counts: it is the task's own,
// and a checked-out repository could otherwise choose the hosts that it may reach.
namespace hallpass::config {

class Registries {
 public:
  /// Keeps the host and port of an HTTP or HTTPS URL, and nothing else of it. Any other URL is passed over.
  void add(std::string_view url);
  const std::vector<std::string>& rules() const { return rules_; }

 private:
  std::vector<std::string> rules_;
};

/// The URIs of the enabled entries in one source list, of either form in sources.list(5).
std::vector<std::string> apt_uris(const std::string& text, bool deb822);

/// `registry` and each `@scope:registry` in npm's variables, user file and global file. npm is asked for its default.
Result<Registries> npm_registries();
/// The enabled entries of the source lists that apt-config names, and of the mirror lists that those name.
Result<Registries> apt_registries();
/// The channels of the first of conda, mamba and micromamba that is installed.
Result<Registries> conda_registries();

}  // namespace hallpass::config
