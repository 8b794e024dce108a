#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>

#include "base/files/descriptor.hpp"
#include "base/units.hpp"

namespace hallpass::control {

inline constexpr const char* admin_socket_name = "admin.sock";

/// Whether the folder is there and is another user's. What root makes in it would be closed to that user's server.
bool belongs_to_another_user(const std::filesystem::path& folder);

/// A state directory that no other server can use while this lives.
class StateDirectory {
 public:
  /// Creates it if need be, and locks it. `admin_group`, unless empty, is let through to the admin socket.
  static Result<StateDirectory> claim(const std::filesystem::path& path, const std::string& admin_group);

  /// A listening socket that appears as admin.sock with its final owner and mode, in place of any stale one.
  Result<Descriptor> open_admin_socket() const;
  void remove_admin_socket() const;

 private:
  StateDirectory() = default;

  Result<void> lock();
  Result<void> admit_group(const std::string& name);

  std::filesystem::path path_;
  Descriptor directory_;
  Descriptor lock_;
  std::optional<gid_t> admin_group_;
};

}  // namespace hallpass::control
