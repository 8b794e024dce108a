#include "proxy/actions/graphql/request.hpp"

#include <algorithm>

#include "base/sha256.hpp"
#include "base/text/encodings.hpp"
#include "proxy/actions/graphql/form.hpp"

namespace hallpass::actions::graphql {
namespace {

using strict::Type;
using strict::Value;

constexpr std::string_view persisted =
    "A persisted query or document id does not show what it runs; send the document in \"query\", and no id.";

/// Null also for JSON's null.
const Value* member(const Value& object, std::string_view name) {
  const Value* found = object.find(name);
  return found != nullptr && found->type() != Type::null ? found : nullptr;
}

bool has_any(const Value& object, std::span<const std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return member(object, name) != nullptr; });
}

/// A member that is an object, or a string with one in it, as a URL has it and many servers take it in JSON too.
class Embedded {
 public:
  Embedded(const Value& request, std::string_view name) : value_(member(request, name)) {
    if (value_ == nullptr || value_->type() != Type::string) return;
    text_ = value_->string().value_or("");
    auto parsed = strict::Document::parse(text_.empty() ? std::string_view("null") : text_);
    if (parsed) value_ = &document_.emplace(std::move(*parsed)).root();
  }
  Embedded(const Embedded&) = delete;
  Embedded& operator=(const Embedded&) = delete;

  /// PHP writes an empty object as [].
  bool sound() const {
    const bool is_none = value_ == nullptr || value_->type() == Type::null || value_->raw() == "[]";
    return (is_none || value_->type() == Type::object) && !(document_ && document_->ambiguous());
  }
  const Value* value() const { return value_; }
  const Value* find(std::string_view name) const { return value_ != nullptr ? member(*value_, name) : nullptr; }

 private:
  const Value* value_;
  std::string text_;
  std::optional<strict::Document> document_;
};

/// A server may run what it has stored under the hash, so that must be this very document.
bool is_hash_of(const Value& persisted_query, std::string_view document) {
  const Value* hash = persisted_query.find("sha256Hash");
  const auto is_expected = [](const Value& item) { return item.key() == "sha256Hash" || item.key() == "version"; };
  return hash != nullptr && std::ranges::all_of(persisted_query.items(), is_expected) &&
         hash->string() == to_hex(sha256(document));
}

bool holds_document(const Value* value) {
  if (value == nullptr) return false;
  // Some servers take a syntax tree, and some make a string of an array.
  if (value->type() == Type::object) return value->find("definitions") != nullptr;
  if (value->type() == Type::array) {
    return std::ranges::any_of(value->items(), [](const Value& item) { return holds_document(&item); });
  }
  return resembles_document(value->string().value_or(""));
}

}  // namespace

bool resembles_request(const Value& request) {
  if (request.type() == Type::array) return std::ranges::any_of(request.items(), resembles_request);
  if (request.type() == Type::string) return holds_document(&request);
  const Embedded extensions(request, "extensions");
  const auto has = [&](std::string_view name) { return member(request, name) != nullptr; };
  return holds_document(request.find("query")) || holds_document(request.find("mutation")) || has("operationName") ||
         has("_json") || has_any(request, document_ids) || (has("variables") && has("id")) ||
         (has("map") && has("operations")) || extensions.find("persistedQuery") != nullptr ||
         (!extensions.sound() && extensions.value()->raw().contains('{'));
}

bool is_hash_only(const Value& request) {
  return member(request, "query") == nullptr && Embedded(request, "extensions").find("persistedQuery") != nullptr;
}

Checked add_request(const Value& request, const std::optional<std::string>& other_name, RootFields& fields) {
  const Embedded extensions(request, "extensions");
  const Embedded variables(request, "variables");
  if (has_any(request, document_ids) || has_any(request, rival_parameters) || is_hash_only(request)) {
    return std::unexpected(persisted);
  }
  const Value* query = member(request, "query");
  const auto document = query != nullptr ? query->string() : std::nullopt;
  if (!document) return std::unexpected("A GraphQL request needs its document as a string in \"query\".");
  if (const Value* stored = extensions.find("persistedQuery"); stored != nullptr && !is_hash_of(*stored, *document)) {
    return std::unexpected(persisted);
  }
  if (!variables.sound() || !extensions.sound()) {
    return std::unexpected("GraphQL's variables and extensions must be JSON objects without repeated keys.");
  }
  const Value* named = member(request, "operationName");
  std::string operation = named != nullptr ? named->string().value_or("") : "";
  if (member(request, "operation_name") != nullptr || (other_name && *other_name != operation)) operation.clear();
  return fields.add(*document, operation, variables.value());
}

}  // namespace hallpass::actions::graphql
