#pragma once

#include <array>
#include <string>
#include <string_view>

// GraphQL's parameters in a URL's query or in a form.
namespace hallpass::actions::graphql {

/// Those by which servers look up a document that the request does not hold.
inline constexpr auto document_ids =
    std::to_array<std::string_view>({"documentId", "document_id", "doc_id", "docId", "queryId", "query_id"});
/// Those from which some server takes what to run in place of `query`: Relay's, Rails' batches, uploads and others.
inline constexpr auto rival_parameters =
    std::to_array<std::string_view>({"id", "_json", "operations", "mutation", "document"});

struct Form {
  /// The parameters that bear on GraphQL, as a JSON object of strings.
  std::string json;
  /// A parameter is repeated, or spelt so that only some frameworks find it.
  bool ambiguous = false;
  /// One of those looks like a document, or like the id of one.
  bool hides_request = false;
};

Form read_form(std::string_view text);

/// Whether the value of a `query` could be GraphQL, and not just a search.
bool resembles_document(std::string_view value);

}  // namespace hallpass::actions::graphql
