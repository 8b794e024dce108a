#pragma once

#include <cstdint>
#include <string_view>

// The keys of model APIs' JSON that bear on actions or tokens.
namespace hallpass::actions::model {

/// What a key means in the object of a call, or of its settings.
enum class InCall : std::uint8_t {
  content,  ///< Sources may be found in it.
  opaque,   ///< Schemas and labels, whose keys are the sender's own.
  model,
  fallbacks,
  tools,
  reaches_out,
  prompt,
  unseen,  ///< It names work that is stored at the provider.
  most_output,
  copies,
  settings,  ///< More of the same call.
  calls,
};

/// What it means within content.
enum class InContent : std::uint8_t {
  other,
  opaque,  ///< What a model or a tool has said.
  tools,
  url,
  bytes,  ///< Base64, in whose place some origins take a URL.
  rival,  ///< Only some origins would read it as one of these.
};

struct KeyMeaning {
  InCall in_call = InCall::content;
  InContent in_content = InContent::other;
  std::string_view name;  ///< In its usual spelling, if it is known.
};

/// Google takes camelCase and snake_case alike, and Go any letter case, so neither case nor "_" counts.
KeyMeaning meaning_of(std::string_view key);

}  // namespace hallpass::actions::model
