#include "control/inspection.hpp"

#include "audit/file.hpp"

namespace hallpass::control {

Result<std::unique_ptr<tls::Ca>> open_ca(const config::Settings& settings, Instant now) {
  const config::Inspect& inspect = settings.inspect;
  if (!inspect.ca_file.empty()) return tls::Ca::load(inspect.ca_file, inspect.ca_key_file);
  const std::filesystem::path keys = settings.state_dir / "keys";
  for (const auto& directory : {settings.state_dir, keys}) {
    if (const Result<void> made = audit::make_directory(directory); !made) return std::unexpected(made.error());
  }
  return tls::Ca::load_or_create(keys / "inspection-ca.pem", now);
}

Result<std::shared_ptr<const inspect::Inspection>> load_inspection(const config::Settings& settings, Instant now) {
  if (!settings.policy.inspect) return nullptr;
  std::vector<Secret> secrets;
  for (const config::ConfiguredSecret& configured : settings.secrets) {
    Result<Secret> secret = config::with_value(configured);
    if (!secret) return std::unexpected(secret.error());
    secrets.push_back(std::move(*secret));
  }
  auto ca = open_ca(settings, now);
  if (!ca) return std::unexpected(ca.error());
  auto interceptor = tls::Interceptor::create(std::move(*ca), settings.inspect.upstream_ca_file);
  if (!interceptor) return std::unexpected(interceptor.error());
  return std::make_shared<const inspect::Inspection>(std::move(*interceptor), secrets);
}

}  // namespace hallpass::control
