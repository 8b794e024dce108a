#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/units.hpp"

// The trust folder: what clients need to believe the inspection CA. It holds certificates and nothing secret.
namespace hallpass::control {

inline constexpr const char* ca_file_name = "ca.pem";
inline constexpr const char* bundle_file_name = "bundle.pem";
inline constexpr const char* keystore_file_name = "truststore.jks";
/// Java's customary one. It only checks the file, which holds no key.
inline constexpr std::string_view keystore_password = "changeit";
inline constexpr const char* wget_file_name = "wgetrc";
inline constexpr const char* apt_file_name = "apt.conf";

struct TrustFolder {
  std::filesystem::path path;
  std::filesystem::path seen_as;  ///< Its path in a sandbox.
};

/// As PEM: the system's roots, those in `extra_roots` unless that is empty, and `ca`.
Result<std::string> trust_bundle(std::string_view ca, const std::filesystem::path& extra_roots);

/// Makes the folder if need be, and replaces each file at once, so that clients may be reading.
Result<void> write_trust_folder(const TrustFolder& folder, std::string_view ca,
                                const std::filesystem::path& extra_roots);

}  // namespace hallpass::control
