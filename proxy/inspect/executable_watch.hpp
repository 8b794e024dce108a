#pragma once

#include <algorithm>
#include <array>

#include "proxy/wire/content_filter.hpp"

namespace hallpass::inspect {

/// Notes whether a body begins as a program does. It changes and stops nothing.
class ExecutableWatch final : public wire::ContentFilter {
 public:
  wire::Passage pass(std::string_view content, std::string& out) override {
    first_bytes_ += content.substr(0, magic_size - first_bytes_.size());
    out += content;
    return {};
  }
  wire::Passage finish(std::string& /*out*/, std::string& /*trailers*/) override { return {}; }
  bool satisfied() const override { return first_bytes_.size() == magic_size; }

  bool saw_one() const {
    using namespace std::string_view_literals;
    // ELF, Mach-O (thin, 64-bit and universal), and Windows.
    static constexpr std::array magics{
        "\177ELF"sv, "\xce\xfa\xed\xfe"sv, "\xcf\xfa\xed\xfe"sv, "\xca\xfe\xba\xbe"sv, "MZ\x90"sv, "MZx\0"sv,
        "MZP\0"sv};
    return std::ranges::any_of(magics, [this](std::string_view magic) { return first_bytes_.starts_with(magic); });
  }

 private:
  static constexpr std::size_t magic_size = 4;
  std::string first_bytes_;
};

}  // namespace hallpass::inspect
