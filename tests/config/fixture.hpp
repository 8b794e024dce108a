#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "config/load.hpp"
#include "tests/support/files.hpp"

namespace hallpass::config {

/// Runs a test with a home and a PATH of its own, both empty, and no other variable.
class BareEnvironment : public testing::Test {
 protected:
  void SetUp() override {
    for (char* const* entry = environ; *entry != nullptr; ++entry) saved_.emplace_back(*entry);
    clearenv();
    set("HOME", dir / "home");
    set("PATH", dir / "bin");
  }
  void TearDown() override {
    std::filesystem::current_path(directory_);
    clearenv();
    for (const std::string& entry : saved_) set(entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
  }

  static void set(const std::string& name, const std::string& value) { setenv(name.c_str(), value.c_str(), 1); }

  std::filesystem::path write(std::string_view name, std::string_view text) const {
    std::filesystem::create_directories((dir / name).parent_path());
    test::write_file(dir / name, text);
    return dir / name;
  }

  Result<Settings> read(std::string_view text) const { return load({.file = write("hallpass.yaml", text)}); }
  Settings good(std::string_view text) const {
    auto settings = read(text);
    if (!settings) throw std::runtime_error(settings.error());
    return *settings;
  }
  std::string fault(std::string_view text) const {
    const auto settings = read(text);
    return settings ? "accepted" : settings.error();
  }

  test::TempDir dir;

 private:
  std::vector<std::string> saved_;
  std::filesystem::path directory_ = std::filesystem::current_path();
};

}  // namespace hallpass::config
