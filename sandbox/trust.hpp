#pragma once

#include <filesystem>
#include <memory>

#include "config/settings.hpp"
#include "sandbox/files/mount_plan.hpp"

namespace hallpass::sandbox {

/// Leaves inspection on where the configuration asks for it, or where a rule or a secret needs it.
void settle_inspection(config::Settings& settings, const GrantSpec& spec);

/// A run's own trust folder, outside the state directory, which the command cannot see. It is removed with this.
class RunTrust {
 public:
  /// Empty at first, since the mounts are made before the proxy and its CA.
  static Result<std::unique_ptr<RunTrust>> create();
  ~RunTrust();
  RunTrust(const RunTrust&) = delete;
  RunTrust& operator=(const RunTrust&) = delete;

  const std::filesystem::path& folder() const { return folder_; }

  /// Chromium reads no variable, so the command finds a database of the run's own in place of the user's.
  /// It does nothing unless the user has one and certutil is installed.
  void stand_in_for_chromium(MountPlan& plan);
  /// Once the folder has the CA.
  Result<void> fill_for_chromium() const;

 private:
  explicit RunTrust(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::filesystem::path folder_;
  std::filesystem::path certutil_;
};

}  // namespace hallpass::sandbox
