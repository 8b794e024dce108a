#include <fmt/core.h>

#include <chrono>

#include "base/files/file.hpp"
#include "cli/command.hpp"
#include "control/credentials/inspection.hpp"
#include "control/credentials/trust.hpp"
#include "control/state_directory.hpp"

namespace hallpass::cli {
namespace {

/// A key that root made in a service's state directory would keep that service from starting.
Result<std::unique_ptr<tls::Ca>> open_ca(const config::Settings& settings) {
  if (settings.inspect.ca_file.empty() && control::belongs_to_another_user(settings.state_dir) &&
      !file_exists(settings.state_dir / "keys/inspection-ca.pem")) {
    return std::unexpected(fmt::format(
        "found no CA in {}; run this as the user who owns that directory, so that the server can read the key",
        printable(settings.state_dir.string())));
  }
  return control::open_ca(settings, std::chrono::floor<Duration>(std::chrono::system_clock::now()));
}

std::string certificate(const config::Settings& settings) {
  const auto ca = open_ca(settings);
  if (ca) return (*ca)->root_pem();
  // A caller who may not read the key can still read what the server has published.
  if (const Result<std::string> published = control::published_ca(settings)) return *published;
  throw Failure(exit_failed, ca.error());
}

int print_ca(const Arguments& arguments) {
  const config::Settings settings = load_settings(arguments);
  std::string pem = certificate(settings);
  if (arguments.has("--bundle")) pem = or_fail(control::trust_bundle(pem, settings.inspect.upstream_ca_file));
  fmt::print("{}", pem);
  return exit_done;
}

}  // namespace

std::vector<Command> ca_commands() {
  return {{"ca",
           "Print the certificate that inspected clients must trust",
           "hallpass ca --bundle > bundle.pem",
           {{"--bundle", "", "Print the system's roots and those of inspect.upstream_ca_file before it"}},
           print_ca}};
}

}  // namespace hallpass::cli
