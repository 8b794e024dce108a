#pragma once

#include <cstdint>

#include "proxy/actions/reader.hpp"

// What precedes the pack in a request to git-receive-pack, as gitprotocol-pack(5) has it.
namespace hallpass::actions::git {

/// The name that an Action has for `ref`. Nothing unless that is below "refs/", in UTF-8 and as git-check-ref-format(1)
/// wants it. No two refs get the same name, and none gets one with a colon.
std::optional<std::string> name_of(std::string_view ref);

class Commands final : public Reader {
 public:
  Outcome read(std::string_view content, bool whole) override;
  bool streams() const override { return true; }
  std::optional<wire::LocalReply> refusal(const Refused& refused) const override;
  std::size_t held() const override { return held_; }

 private:
  /// What the next packet belongs to.
  enum class Part : std::uint8_t {
    start,
    commands,
    certificate_version,
    certificate_header,
    certificate_commands,
    signature,
    after_certificate,
    options,
    pack,
    nothing,  ///< There was no command.
  };
  struct Update {
    std::string ref;
    std::string action;  ///< As `Action::text`.
  };
  using Step = std::expected<void, std::string_view>;

  Step take_flush();
  Step take_line(std::string_view packet);
  Step take_first(std::string_view line);
  Step take_certified(std::string_view line);
  Step take_capabilities(std::string_view list);
  Step take_command(std::string_view line);
  Step take_option(std::string_view option);
  Step add(Action action);

  Part part_ = Part::start;
  std::size_t taken_ = 0;
  std::size_t held_ = 0;
  std::size_t id_size_ = 40;
  bool reports_ = false;
  bool side_band_ = false;
  bool has_options_ = false;
  std::vector<Update> updates_;
  std::vector<Action> actions_;
  std::string listed_;  ///< For `Found::digested`.
};

}  // namespace hallpass::actions::git
