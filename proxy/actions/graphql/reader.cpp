#include "proxy/actions/reader.hpp"

#include <algorithm>

#include "base/text/escape.hpp"
#include "base/text/lexical.hpp"
#include "base/text/url.hpp"
#include "grants/rules/graphql_endpoint.hpp"
#include "proxy/actions/charset.hpp"
#include "proxy/actions/graphql/form.hpp"
#include "proxy/actions/graphql/lexer.hpp"
#include "proxy/actions/graphql/request.hpp"

// GraphQL over HTTP: where in a request an origin could find a document, and whether all origins would find the same.
namespace hallpass::actions::graphql {
namespace {

constexpr std::string_view unclear_parameters =
    "A GraphQL parameter is repeated, wrongly encoded, or spelt so that only some servers would find it.";
constexpr std::string_view in_both = "GraphQL's parameters must be in the URL or in the body, and not in both.";

/// What the Content-Type claims. Many origins read JSON whatever it says.
enum class BodyKind : std::uint8_t { json, document, form, unsupported, other };

struct Declared {
  BodyKind kind = BodyKind::form;  ///< Rack takes a body without a type for a form.
  bool ascii_only = false;         ///< Its charset agrees with UTF-8 only that far.
};

Declared declared_by(const wire::RequestHead& head) {
  const auto is_type = [](const wire::Field& field) { return lexical::lowered(field.name) == "content-type"; };
  const std::string type = lexical::lowered(head.find("Content-Type").value_or(""));
  if (std::ranges::count_if(head.fields, is_type) > 1 || type.contains(',')) return {BodyKind::unsupported};
  const Charset charset = charset_of(type);
  if (charset == Charset::other) return {BodyKind::unsupported};
  Declared declared{.ascii_only = charset == Charset::ascii_only};
  const std::string_view media = lexical::trimmed(std::string_view(type).substr(0, type.find(';')));
  const auto mentions = [&](std::string_view word) { return media.contains(word); };
  if (std::ranges::any_of(std::array{"multipart", "cbor", "msgpack", "yaml"}, mentions)) return {BodyKind::unsupported};
  if (media == "application/graphql") {
    declared.kind = BodyKind::document;
  } else if (media.ends_with("json")) {
    declared.kind = BodyKind::json;
  } else if (!media.empty() && !mentions("urlencoded")) {
    declared.kind = BodyKind::other;
  }
  return declared;
}

/// A URL's query or a form, as the JSON request that it stands for.
class Parameters {
 public:
  explicit Parameters(std::string_view text) : form_(read_form(text)), document_(strict::Document::parse(form_.json)) {}
  Parameters(const Parameters&) = delete;
  Parameters& operator=(const Parameters&) = delete;

  bool ambiguous() const { return form_.ambiguous || !document_; }
  bool resembles() const { return form_.hides_request || !document_ || resembles_request(document_->root()); }
  /// Only if it is not `ambiguous`.
  const strict::Value& request() const { return document_->root(); }

 private:
  Form form_;
  std::expected<strict::Document, std::string_view> document_;
};

class HttpReader final : public Reader {
 public:
  explicit HttpReader(const Message& message)
      : message_(message), declared_(declared_by(message.head)), url_(message.query) {
    is_graphql_ = is_graphql_endpoint(message.path) || url_.resembles();
  }

  bool streams() const override { return declared_.kind == BodyKind::other && !is_graphql_; }

  Outcome read(std::string_view content, bool whole) override {
    if (message_.head.websocket) {
      return std::unexpected("What a WebSocket carries is not read, and it could be any GraphQL operation; use POST.");
    }
    if (declared_.kind == BodyKind::unsupported && !(whole && content.empty())) {
      return std::unexpected("A body of this Content-Type or charset could hold GraphQL unseen; send JSON in UTF-8.");
    }
    if (!whole) {
      constexpr std::size_t front = 4096;
      if (streams() && !may_begin_document(content.substr(0, front), false)) return Found{};
      return std::nullopt;
    }
    RootFields fields(content.size() + message_.query.size());
    const Checked checked = content.empty() ? read_url(fields) : read_body(content, fields);
    if (!checked) return std::unexpected(checked.error());
    return Found{.actions = fields.take()};
  }

  std::optional<wire::LocalReply> refusal(const Refused& refused) const override {
    if (!is_graphql_) return std::nullopt;
    std::string one = R"({"errors":[{"message":"hallpass: )";
    append_escaped(one, refused.sentence);
    one.append(R"(","extensions":{"code":")").append(name(refused.reason)).append("\"}}");
    // On this, Apollo's clients and urql send the request again with its document.
    if (hash_only_) one += R"(,{"message":"PersistedQueryNotSupported"})";
    one += "]}";
    // Apollo's clients show the errors of a failed request only under the newer type.
    constexpr std::string_view newer = "application/graphql-response+json";
    const bool takes_newer = message_.head.find("Accept").value_or("").contains(newer);
    wire::LocalReply reply{.status = info(refused.reason).status,
                           .content_type = std::string(takes_newer ? newer : "application/json")};
    for (std::size_t i = 0; i < batch_; ++i) reply.body.append(i == 0 ? "[" : ",").append(one);
    reply.body += batch_ > 0 ? "]" : one;
    return reply;
  }

 private:
  Checked read_url(RootFields& fields) {
    if (!is_graphql_ || message_.query.empty()) return {};
    if (url_.ambiguous()) return std::unexpected(unclear_parameters);
    return add(url_.request(), fields);
  }

  Checked read_body(std::string_view content, RootFields& fields) {
    if (declared_.kind == BodyKind::document) return read_document(content, fields);
    const bool is_text = may_begin_document(content, true);
    if (declared_.kind == BodyKind::form) {
      // curl sends JSON under this type, and one body can be both.
      const Parameters form(content);
      if (form.resembles()) {
        is_graphql_ = true;
        if (form.ambiguous() || (is_text && !content.starts_with("query="))) return std::unexpected(unclear_parameters);
        if (declared_.ascii_only && !is_plain(form.request().raw())) return wrong_charset();
        if (const Checked alone = beside_url(); !alone) return alone;
        return add(form.request(), fields);
      }
    }
    if (declared_.kind != BodyKind::json && !is_text && !is_graphql_) return {};
    return read_json(content, fields);
  }

  Checked read_document(std::string_view content, RootFields& fields) {
    is_graphql_ = true;
    if (declared_.ascii_only && !is_plain(content)) return wrong_charset();
    if (const Checked alone = beside_url(); !alone) return alone;
    // Only some servers take the operation's name from the URL, so all operations count.
    return fields.add(content, "", nullptr);
  }

  Checked read_json(std::string_view content, RootFields& fields) {
    const auto document = strict::Document::parse(content);
    if (!document) return std::unexpected(document.error());
    const strict::Value& root = document->root();
    is_graphql_ = is_graphql_ || resembles_request(root);
    if (is_graphql_) {
      if (const Checked alone = beside_url(); !alone) return alone;
      if (declared_.ascii_only && !is_plain(content)) return wrong_charset();
      const bool is_batch = root.type() == strict::Type::array;
      const auto requests = is_batch ? root.items() : std::span(&root, 1);
      if (requests.empty() || requests.size() > max_actions) {
        return std::unexpected("A GraphQL batch must have from 1 to 1,000 requests.");
      }
      // A reply to each would let a small request cost a large refusal.
      constexpr std::size_t most_answered = 100;
      if (is_batch && requests.size() <= most_answered) batch_ = requests.size();
      for (const strict::Value& request : requests) {
        if (const Checked added = add(request, fields); !added) return added;
      }
    }
    if (document->ambiguous()) return std::unexpected("A key differs from one of GraphQL's only in letter case.");
    return {};
  }

  Checked add(const strict::Value& request, RootFields& fields) {
    hash_only_ = is_hash_only(request);
    const strict::Value* named = url_.request().find("operationName");
    return add_request(request, named != nullptr ? named->string() : std::nullopt, fields);
  }

  /// With a body, the URL may only name the operation, as clients do for the sake of logs.
  Checked beside_url() const {
    if (url_.ambiguous()) return std::unexpected(unclear_parameters);
    const auto is_name = [](const strict::Value& value) { return value.key() == "operationName"; };
    if (!std::ranges::all_of(url_.request().items(), is_name)) return std::unexpected(in_both);
    return {};
  }

  static Checked wrong_charset() { return std::unexpected("A GraphQL request must be in UTF-8."); }

  static bool is_plain(std::string_view text) {
    return std::ranges::all_of(text, [](char c) { return static_cast<unsigned char>(c) < 0x80; });
  }

  const Message& message_;
  Declared declared_;
  Parameters url_;
  bool is_graphql_ = false;  ///< As far as it has been read.
  bool hash_only_ = false;
  std::size_t batch_ = 0;
};

}  // namespace
}  // namespace hallpass::actions::graphql

namespace hallpass::actions {

std::unique_ptr<Reader> read_graphql(const Message& message) {
  if (!message.head.websocket && !message.head.framing.has_body() && message.query.empty()) return nullptr;
  return std::make_unique<graphql::HttpReader>(message);
}

}  // namespace hallpass::actions
