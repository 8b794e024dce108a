#include "proxy/actions/git/commands.hpp"

#include <algorithm>
#include <charconv>

#include "base/text/escape.hpp"
#include "base/text/lexical.hpp"
#include "base/text/utf8.hpp"

namespace hallpass::actions::git {
namespace {

// gitprotocol-common(5)
constexpr std::size_t length_size = 4;
constexpr std::size_t longest_packet = 65520;
constexpr std::string_view flush_packet = "0000";

constexpr std::string_view branches = "refs/heads/";

constexpr std::unexpected<std::string_view> out_of_order("Its commands are not as git's protocol has them.");

std::string_view take_before(std::string_view& text, char separator) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), front.size() + 1));
  return front;
}

/// Whether it is UTF-8 without ASCII's control characters.
bool is_one_line(std::string_view text) {
  while (!text.empty()) {
    const auto character = first_character(text);
    if (!character || character->code < ' ' || character->code == 0x7f) return false;
    text.remove_prefix(character->size);
  }
  return true;
}

bool is_id(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

void append_packet(std::string& out, std::string_view payload) {
  const std::size_t size = payload.size() + length_size;
  for (const unsigned shift : {12U, 8U, 4U, 0U}) out += "0123456789abcdef"[size >> shift & 15];
  out += payload;
}

std::string in_side_band(std::string_view data) {
  constexpr std::size_t most = 1000 - length_size - 1;  // Fits "side-band" as well as "side-band-64k".
  std::string out;
  for (std::size_t at = 0; at < data.size(); at += most) append_packet(out, "\1" + std::string(data.substr(at, most)));
  return out.append(flush_packet);
}

}  // namespace

std::optional<std::string> name_of(std::string_view ref) {
  if (!ref.starts_with("refs/") || ref.size() > max_action_name || !is_one_line(ref)) return std::nullopt;
  if (ref.find_first_of(" ~^:?*[\\") != std::string_view::npos) return std::nullopt;
  if (ref.ends_with('/') || ref.ends_with('.') || ref.ends_with(".lock")) return std::nullopt;
  for (const std::string_view banned : {"..", "//", "/.", ".lock/", "@{"}) {
    if (ref.contains(banned)) return std::nullopt;
  }
  // Where file names ignore case, "refs/Heads/main" is the branch.
  for (const std::string_view known : {branches, std::string_view("refs/tags/")}) {
    if (!ref.starts_with(known) && lexical::lowered(ref.substr(0, known.size())) == known) return std::nullopt;
  }
  // The branch "refs/tags/x" must not pass for the tag.
  const bool shortens = ref.starts_with(branches) && !ref.substr(branches.size()).starts_with("refs/");
  return std::string(ref.substr(shortens ? branches.size() : 0));
}

Outcome Commands::read(std::string_view content, bool whole) {
  while (part_ != Part::pack && part_ != Part::nothing && content.size() - taken_ >= length_size) {
    const std::string_view rest = content.substr(taken_);
    std::size_t size = 0;
    const char* const end = rest.begin() + length_size;
    if (std::from_chars(rest.begin(), end, size, 16).ptr != end) return out_of_order;
    if (size > longest_packet || (size > 0 && size <= length_size)) return out_of_order;
    if (size > rest.size()) break;
    const Step step = size == 0 ? take_flush() : take_line(rest.substr(length_size, size - length_size));
    if (!step) return std::unexpected(step.error());
    taken_ += std::max(size, length_size);
  }
  if (part_ == Part::pack) return Found{.actions = std::move(actions_), .digested = std::move(listed_)};
  if (part_ == Part::nothing && content.size() > taken_) return out_of_order;
  if (!whole) return std::nullopt;
  // Before a large push, git sends a lone flush to learn whether it must log in.
  if (part_ == Part::nothing) return Found{.actions = {Action{.verb = Verb::git_push}}};
  return std::unexpected("Its list of refs is cut short.");
}

Commands::Step Commands::take_flush() {
  if (part_ == Part::start) {
    part_ = Part::nothing;
  } else if (part_ == Part::options) {
    part_ = Part::pack;
  } else if (part_ == Part::commands || part_ == Part::after_certificate) {
    part_ = has_options_ ? Part::options : Part::pack;
  } else {
    return out_of_order;
  }
  return {};
}

Commands::Step Commands::take_line(std::string_view packet) {
  const std::string_view line = packet.substr(0, packet.size() - (packet.ends_with('\n') ? 1 : 0));
  if (part_ == Part::start) return take_first(line);
  if (part_ == Part::commands) return take_command(line);
  if (part_ == Part::options) return take_option(line);
  // git joins a certificate's packets and splits them into lines again, so each must be exactly one.
  if (line.size() == packet.size() || line.contains('\n') || line.contains('\0')) return out_of_order;
  return take_certified(line);
}

Commands::Step Commands::take_first(std::string_view line) {
  constexpr std::string_view shallow = "shallow ";
  if (line.starts_with(shallow)) return is_id(line.substr(shallow.size())) ? Step() : out_of_order;
  const std::string_view command = take_before(line, '\0');
  if (const Step step = take_capabilities(line); !step) return step;
  part_ = command == "push-cert" ? Part::certificate_version : Part::commands;
  return part_ == Part::commands ? take_command(command) : Step();
}

Commands::Step Commands::take_certified(std::string_view line) {
  constexpr std::string_view option = "push-option ";
  if (part_ == Part::certificate_version && line == "certificate version 0.1") {
    part_ = Part::certificate_header;
  } else if (part_ == Part::certificate_header) {
    if (line.starts_with(option)) return take_option(line.substr(option.size()));
    if (line.empty()) {
      part_ = Part::certificate_commands;
    } else if (!line.starts_with("pusher ") && !line.starts_with("pushee ") && !line.starts_with("nonce ")) {
      return out_of_order;
    }
  } else if (part_ == Part::certificate_commands) {
    if (updates_.empty() || !line.starts_with("-----BEGIN ")) return take_command(line);
    part_ = Part::signature;
  } else if (part_ == Part::signature && !line.contains(" refs/")) {  // Origins differ on where a signature starts.
    if (line == "push-cert-end") part_ = Part::after_certificate;
  } else {
    return out_of_order;
  }
  return {};
}

Commands::Step Commands::take_capabilities(std::string_view list) {
  if (!is_one_line(list)) return out_of_order;
  while (!list.empty()) {
    const std::string_view capability = take_before(list, ' ');
    reports_ = reports_ || capability == "report-status" || capability == "report-status-v2";
    side_band_ = side_band_ || capability == "side-band-64k";
    if (capability == "object-format=sha256") id_size_ = 64;
    if (capability == "push-options") {
      has_options_ = true;
    } else if (capability.contains("push-options")) {  // git takes "push-options=x" for it, and others do not.
      return out_of_order;
    }
  }
  return {};
}

Commands::Step Commands::take_command(std::string_view line) {
  std::string_view ref = line;
  const std::string old_id(take_before(ref, ' '));
  const std::string new_id(take_before(ref, ' '));
  if (!is_id(old_id) || !is_id(new_id) || old_id.size() != id_size_ || new_id.size() != id_size_) return out_of_order;
  // Gerrit reads "refs/for/main%submit,topic=x" as a ref and push options.
  std::string_view options = ref;
  const bool for_review = ref.starts_with("refs/for/");
  const std::optional<std::string> name = name_of(for_review ? take_before(options, '%') : ref);
  if (!name || ref.size() > max_action_name || !is_one_line(ref)) {
    return std::unexpected("It names a ref that is not below refs/, not valid, not in UTF-8 or over 2,048 bytes.");
  }
  const bool deletes = new_id.find_first_not_of('0') == std::string::npos;
  Action action{deletes ? Verb::git_delete : Verb::git_push, *name,
                R"({"old":")" + old_id + R"(","new":")" + new_id + "\"}"};
  updates_.push_back({std::string(ref), action.text()});
  listed_.append(line).append("\n");
  held_ += sizeof(Update) + 4 * line.size();
  Step step = add(std::move(action));
  while (step && for_review && !options.empty()) step = take_option(take_before(options, ','));
  return step;
}

/// Options act: GitLab's can merge a branch into any other. Their values may be secret, so those are arguments.
Commands::Step Commands::take_option(std::string_view option) {
  std::string_view value = option;
  Action action{Verb::git_push, "option:" + std::string(take_before(value, '=')), R"({"value":")"};
  // An origin may trim the key, or split it.
  if (!is_one_line(option) || !lexical::is_word(action.name, ":._-/+") || action.name.size() > max_action_name) {
    return std::unexpected("A push option is not KEY or KEY=VALUE, with a key of letters, digits and . _ - / + :");
  }
  append_escaped(action.arguments, value);
  action.arguments += "\"}";
  if (part_ == Part::options) listed_.append("push-option ").append(option).append("\n");
  held_ += 2 * option.size();
  return add(std::move(action));
}

Commands::Step Commands::add(Action action) {
  if (actions_.size() == max_actions) return std::unexpected("It has more than 1,000 refs. Push them in parts.");
  held_ += sizeof action + action.name.capacity() + action.arguments.capacity();
  actions_.push_back(std::move(action));
  return {};
}

std::optional<wire::LocalReply> Commands::refusal(const Refused& refused) const {
  // Without a report, a 200 would tell the client that all went well.
  if (!reports_) return std::nullopt;
  const std::string why = "hallpass: " + std::string(info(refused.reason).name) + ": " +
                          std::string(front_within(refused.sentence, 2000)) + "\n";
  std::vector<std::string_view> at_fault(refused.actions.begin(), refused.actions.end());
  std::ranges::sort(at_fault);
  const auto is_at_fault = [&](const Update& update) {
    return std::ranges::binary_search(at_fault, std::string_view(update.action));
  };
  const bool some_at_fault = std::ranges::any_of(updates_, is_at_fault);

  std::string report;
  // Only this line reaches the user if the list was not read to its end.
  append_packet(report, part_ == Part::pack ? "unpack ok\n" : "unpack " + why);
  for (const Update& update : updates_) {
    const bool explained = part_ == Part::pack && (!some_at_fault || is_at_fault(update));
    append_packet(report, "ng " + update.ref + " " + (explained ? why : "hallpass: the push was refused as a whole\n"));
  }
  report += flush_packet;
  return wire::LocalReply{.content_type = "application/x-git-receive-pack-result",
                          .body = side_band_ ? in_side_band(report) : report,
                          .fields = {{"Cache-Control", "no-cache"}}};
}

}  // namespace hallpass::actions::git
