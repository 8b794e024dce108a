#include "proxy/actions/mcp/lists.hpp"

#include <algorithm>
#include <array>

#include "base/json/document.hpp"
#include "proxy/actions/mcp/names.hpp"

namespace hallpass::actions::mcp {
namespace {

struct ListKind {
  std::string_view key;
  std::string_view name_key;
  Verb verb;
  Naming naming;
};

constexpr auto list_kinds = std::to_array<ListKind>({
    {"tools", "name", Verb::mcp_tool, Naming::literal},
    {"prompts", "name", Verb::mcp_prompt, Naming::literal},
    {"resources", "uri", Verb::mcp_resource, Naming::uri},
    {"resourceTemplates", "uriTemplate", Verb::mcp_resource, Naming::literal},
    {"skills", "uri", Verb::mcp_resource, Naming::uri},
});

/// For text that cannot be parsed, or is too long for that.
bool starts_like_list(std::string_view text) {
  const std::string_view start = text.substr(0, 256);
  return std::ranges::any_of(list_kinds,
                             [&](const ListKind& kind) { return start.contains('"' + std::string(kind.key) + '"'); });
}

/// A text with some parts replaced, which must come in their order.
class Revision {
 public:
  explicit Revision(std::string_view text) : rest_(text) {}

  void replace(std::string_view part, std::string_view with) {
    if (!out_) out_.emplace();
    out_->append(rest_.begin(), part.begin()).append(with);
    rest_ = {part.end(), rest_.end()};
  }

  /// Nothing if no part was replaced.
  std::optional<std::string> finish() && {
    if (out_) out_->append(rest_);
    return std::move(out_);
  }

 private:
  std::string_view rest_;
  std::optional<std::string> out_;
};

bool is_usable(const strict::Value& entry, const ListKind& kind, const Oversight& oversight) {
  const strict::Value* sent = entry.find(kind.name_key);
  const auto names = names_of(sent != nullptr ? sent->string().value_or("") : "", kind.naming);
  if (!names) return oversight.may_use(kind.verb, {});
  return std::ranges::all_of(*names, [&](const std::string& each) { return oversight.may_use(kind.verb, each); });
}

void revise_list(std::span<const strict::Value> entries, const ListKind& kind, const Oversight& oversight,
                 Revision& revision) {
  bool any_kept = false;
  for (std::size_t at = 0; at < entries.size(); ++at) {
    const std::string_view entry = entries[at].raw();
    // An entry takes a comma with it: the one before it, or the one after while it is the first.
    if (is_usable(entries[at], kind, oversight)) {
      any_kept = true;
    } else if (any_kept) {
      revision.replace({entries[at - 1].raw().end(), entry.end()}, "");
    } else {
      revision.replace({entry.begin(), at + 1 < entries.size() ? entries[at + 1].raw().begin() : entry.end()}, "");
    }
  }
}

const ListKind* kind_of_list(const strict::Value& value) {
  const auto* kind = std::ranges::find(list_kinds, value.key(), &ListKind::key);
  return kind != list_kinds.end() && value.type() == strict::Type::array ? kind : nullptr;
}

void revise_message(const strict::Value& message, const Oversight& oversight, Revision& revision) {
  const strict::Value* result = message.find("result");
  // A tool's result may have further members of any name.
  if (result == nullptr || result->find("content") != nullptr || std::ranges::none_of(result->items(), kind_of_list)) {
    return;
  }
  for (const strict::Value& part : result->items()) {
    if (const ListKind* kind = kind_of_list(part)) revise_list(part.items(), *kind, oversight, revision);
    // The list is now this task's own, which a cache must not give to another.
    if (part.key() == "cacheScope" && part.string() == "public") revision.replace(part.raw(), "\"private\"");
  }
}

}  // namespace

std::expected<std::optional<std::string>, Reason> ListFilter::filtered(std::string_view text) const {
  const std::string_view json = text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
  const auto document = strict::Document::parse(json);
  if (!document) {
    const bool may_be_list = source_ == Source::channel ? starts_like_list(json) : json.contains("\"result\"");
    if (may_be_list) return std::unexpected(Reason::upstream_invalid);
    return std::nullopt;
  }
  Revision revision(text);
  const strict::Value& root = document->root();
  for (const strict::Value& message : root.type() == strict::Type::array ? root.items() : std::span(&root, 1)) {
    revise_message(message, oversight_, revision);
  }
  return std::move(revision).finish();
}

wire::Passage ListFilter::pass_event(std::string_view event, std::string& out) const {
  std::string storage;
  const auto data = filtered(event_data(event, storage));
  if (!data) return std::unexpected(data.error());
  if (*data) {
    append_event_with(out, event, **data);
  } else {
    out.append(event);
  }
  return {};
}

wire::Passage ListFilter::pass(std::string_view content, std::string& out) {
  if (source_ == Source::json) {
    if (json_.size() + content.size() > max_list_size) return std::unexpected(Reason::upstream_invalid);
    json_.append(content);
    return {};
  }
  while (const auto piece = events_.next(content)) {
    if (piece->whole) {
      if (const wire::Passage passage = pass_event(piece->text, out); !passage) return passage;
      continue;
    }
    // Only the first part of an overlong event is that long. On a channel, it is most likely a tool's result.
    if (source_ == Source::events || (piece->text.size() > max_list_size && starts_like_list(piece->text))) {
      return std::unexpected(Reason::upstream_invalid);
    }
    out.append(piece->text);
  }
  return {};
}

wire::Passage ListFilter::finish(std::string& out, std::string& /*trailers*/) {
  // Some clients act on an event that the stream's end cuts off.
  if (source_ != Source::json) return pass_event(events_.rest(), out);
  const auto json = filtered(json_);
  if (!json) return std::unexpected(json.error());
  out.append(*json ? **json : json_);
  std::string().swap(json_);
  return {};
}

}  // namespace hallpass::actions::mcp
