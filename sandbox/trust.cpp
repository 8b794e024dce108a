#include "sandbox/trust.hpp"

#include <sys/stat.h>

#include <cstdlib>
#include <tuple>

#include "base/system.hpp"
#include "config/lists/client_program.hpp"
#include "control/credentials/trust.hpp"
#include "grants/issue.hpp"

namespace hallpass::sandbox {
namespace {

namespace fs = std::filesystem;

constexpr const char* database_name = "nssdb";

}  // namespace

void settle_inspection(config::Settings& settings, const GrantSpec& spec) {
  if (!settings.inspect.on_demand) return;
  Policy& policy = settings.policy;
  policy.inspect = !settings.secrets.empty() || policy.deny.has_http() || policy.default_limits.max_model_tokens > 0 ||
                   (policy.ceiling && policy.ceiling->has_http()) || needs_inspection(spec, settings.catalog);
}

Result<std::unique_ptr<RunTrust>> RunTrust::create() {
  // TMPDIR comes second, since it often lies in /run, which is hidden.
  for (const fs::path& parent : {fs::path("/tmp"), fs::path(environment_variable("TMPDIR"))}) {
    std::string folder = parent / "hallpass-trust-XXXXXX";
    if (!parent.is_absolute() || ::mkdtemp(folder.data()) == nullptr) continue;
    // apt downloads as another user.
    ::chmod(folder.c_str(), 0755);
    return std::unique_ptr<RunTrust>(new RunTrust(folder));
  }
  return system_fault("create a folder for the inspection CA in /tmp or TMPDIR");
}

RunTrust::~RunTrust() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void RunTrust::stand_in_for_chromium(MountPlan& plan) {
  const fs::path home = environment_variable("HOME");
  const auto certutil = config::find_program("certutil");
  if (!certutil || !home.is_absolute()) return;
  for (const char* place : {".pki/nssdb", ".local/share/pki/nssdb"}) {
    std::error_code error;
    if (!fs::is_directory(home / place, error)) continue;
    plan.replaced[real_path(home / place)] = folder_ / database_name;
    certutil_ = *certutil;
  }
  if (!certutil_.empty()) ::mkdir((folder_ / database_name).c_str(), S_IRWXU);
}

Result<void> RunTrust::fill_for_chromium() const {
  if (certutil_.empty()) return {};
  const std::string database = "sql:" + (folder_ / database_name).string();
  // These two print nothing either way, so reading the certificate back tells whether they worked.
  std::ignore = config::ask_program(certutil_, {"-d", database, "-N", "--empty-password"});
  std::ignore = config::ask_program(
      certutil_, {"-d", database, "-A", "-t", "C,,", "-n", "hallpass", "-i", folder_ / control::ca_file_name});
  const Result<std::string> done = config::ask_program(certutil_, {"-d", database, "-L", "-a", "-n", "hallpass"});
  if (!done) return std::unexpected("Chromium will not trust the inspection CA: " + done.error());
  return {};
}

}  // namespace hallpass::sandbox
