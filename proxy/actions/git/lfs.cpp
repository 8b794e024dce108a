#include "proxy/actions/git/lfs.hpp"

#include <algorithm>

#include "base/json/document.hpp"
#include "base/text/escape.hpp"
#include "proxy/actions/git/commands.hpp"
#include "proxy/wire/http_syntax.hpp"

namespace hallpass::actions::git {
namespace {

constexpr std::string_view lfs_type = "application/vnd.git-lfs+json";

enum class LfsCall : std::uint8_t { unknown, download, upload, batch, unlock };

LfsCall lfs_call(const Message& message, std::string_view below) {
  const std::string_view method = message.head.method;
  if (!lexical::is_word(below, "/-_=")) return LfsCall::unknown;
  const bool of_object = below.starts_with("objects/") && below.find_first_not_of("0123456789abcdef", 8) >= 8 + 64 &&
                         below.size() >= 8 + 64;
  if (method == "GET" || method == "HEAD") {
    return (of_object || below == "locks") && !message.head.framing.has_body() ? LfsCall::download : LfsCall::unknown;
  }
  if (method == "PUT") return of_object ? LfsCall::upload : LfsCall::unknown;
  if (method != "POST") return LfsCall::unknown;
  if (below == "objects/batch") return LfsCall::batch;
  if (below.starts_with("locks/") && below.ends_with("/unlock")) return LfsCall::unlock;
  const bool verifies = below == "verify" || below == "objects/verify" || (of_object && below.ends_with("/verify"));
  return verifies || below == "locks" || below == "locks/verify" ? LfsCall::upload : LfsCall::unknown;
}

/// Otherwise an origin could take its parameters from the query, or read the body as a form.
bool has_only_lfs_json(const Message& message) {
  const auto is_other_type = [](const wire::Field& field) {
    if (!wire::equals_any_case(field.name, "content-type")) return false;
    const std::string type = lexical::lowered(field.value);
    const std::string_view rest = std::string_view(type).substr(std::min(type.find(';'), type.size()));
    const std::string_view media = std::string_view(type).substr(0, type.size() - rest.size());
    return (media != lfs_type && media != "application/json") ||
           (!rest.empty() && rest != "; charset=utf-8" && rest != ";charset=utf-8");
  };
  return message.query.empty() && message.head.find("content-type") &&
         std::ranges::none_of(message.head.fields, is_other_type);
}

std::optional<std::string> lfs_text(const strict::Value* object, std::string_view key) {
  const strict::Value* value = object != nullptr ? object->find(key) : nullptr;
  return value != nullptr ? value->string() : std::nullopt;
}

std::optional<Action> batch_action(const strict::Value& root) {
  const std::optional<std::string> operation = lfs_text(&root, "operation");
  if (operation == "download") return Action{.verb = Verb::git_fetch};
  if (operation != "upload") return std::nullopt;
  // An upload moves no ref. The name only spares the objects of a push that is bound to be refused.
  return Action{.verb = Verb::git_push, .name = name_of(lfs_text(root.find("ref"), "name").value_or("")).value_or("")};
}

/// With `force`, it breaks another user's lock.
Action unlock_action(const strict::Value& root) {
  const strict::Value* force = root.find("force");
  if (force == nullptr || force->raw() == "false") return {.verb = Verb::git_push};
  return {.verb = Verb::git_delete, .name = "lfs:lock"};
}

class Lfs final : public Reader {
 public:
  explicit Lfs(LfsCall call) : call_(call) {}

  Outcome read(std::string_view content, bool whole) override {
    if (call_ == LfsCall::unknown) return std::unexpected("It is not a request of Git LFS, as git-lfs sends them.");
    if (call_ == LfsCall::download) return Found{.actions = {Action{.verb = Verb::git_fetch}}};
    if (call_ == LfsCall::upload) return Found{.actions = {Action{.verb = Verb::git_push}}};
    if (!whole) return std::nullopt;
    const auto document = strict::Document::parse(content);
    if (!document) return std::unexpected(document.error());
    const auto action = call_ == LfsCall::batch ? batch_action(document->root()) : unlock_action(document->root());
    if (document->ambiguous()) return std::unexpected("It has a key of Git LFS in another letter case.");
    if (!action) return std::unexpected("Its operation is neither download nor upload.");
    return Found{.actions = {*action}};
  }

  std::optional<wire::LocalReply> refusal(const Refused& refused) const override {
    std::string body = R"({"message":"hallpass: )" + std::string(info(refused.reason).name) + ": ";
    append_escaped(body, refused.sentence);
    return wire::LocalReply{.status = 403, .content_type = std::string(lfs_type), .body = body + "\"}\n"};
  }

 private:
  LfsCall call_;
};

}  // namespace

std::unique_ptr<Reader> read_lfs(const Message& message, std::string_view below) {
  const LfsCall call = lfs_call(message, below);
  const bool reads_body = call == LfsCall::batch || call == LfsCall::unlock;
  return std::make_unique<Lfs>(reads_body && !has_only_lfs_json(message) ? LfsCall::unknown : call);
}

}  // namespace hallpass::actions::git
