#include "proxy/actions/model/keys.hpp"

#include <algorithm>
#include <array>

#include "base/text/lexical.hpp"

namespace hallpass::actions::model {
namespace {

struct KeyGroup {
  InCall in_call;
  InContent in_content;
  std::string_view names;
};

constexpr auto key_groups = std::to_array<KeyGroup>({
    {InCall::model, InContent::other, "model"},
    {InCall::fallbacks, InContent::other, "fallbacks models"},
    {InCall::tools, InContent::tools, "tools"},
    {InCall::content, InContent::tools, "definition"},
    {InCall::reaches_out, InContent::other,
     "mcp_servers web_search_options search_parameters enable_search plugins connectors data_sources preset "
     "cachedContent webhook webhook_config"},
    {InCall::prompt, InContent::other, "prompt"},
    {InCall::unseen, InContent::other, "agent agent_id assistant_id fileName gcsSource"},
    {InCall::most_output, InContent::other, "max_tokens max_completion_tokens max_output_tokens max_tokens_to_sample"},
    {InCall::copies, InContent::other, "n best_of candidateCount"},
    {InCall::settings, InContent::other,
     "params request batch inputConfig generateContentRequest generationConfig inferenceConfig toolConfig "
     "additionalModelRequestFields extra_body google moderation"},
    {InCall::calls, InContent::other, "requests"},
    {InCall::opaque, InContent::other,
     "client_metadata labels functions tool_choice response_format text output_config output_format "
     "responseSchema responseJsonSchema format guided_json structured_outputs json_schema"},
    {InCall::opaque, InContent::opaque, "metadata"},
    {InCall::content, InContent::opaque,
     "input args arguments response json parameters input_schema citations annotations action outputs tabs "
     "state_changes"},
    {InCall::content, InContent::bytes, "data file_data bytes image images audio video file"},
});

constexpr std::size_t longest_key = 32;

/// A key in lower case and without "_".
struct FoldedKey {
  constexpr FoldedKey() = default;
  constexpr explicit FoldedKey(std::string_view key) {
    for (const char c : key) {
      is_ascii = is_ascii && c != '\0' && static_cast<unsigned char>(c) < 0x80;
      if (c == '_' || size == letters.size()) continue;
      letters[size++] = lexical::to_lower(c);
      hash = hash * 31 + static_cast<unsigned char>(letters[size - 1]);
    }
  }
  constexpr std::string_view text() const { return {letters.data(), size}; }

  std::array<char, longest_key> letters{};
  std::size_t size = 0;
  std::size_t hash = 0;
  bool is_ascii = true;
};

/// A hash table, since a long conversation has thousands of keys.
class KeyTable {
 public:
  constexpr KeyTable() {
    for (const KeyGroup& group : key_groups) {
      for (std::string_view names = group.names; !names.empty();) {
        const std::string_view name = names.substr(0, names.find(' '));
        names.remove_prefix(std::min(names.size(), name.size() + 1));
        const FoldedKey key(name);
        slots_[place_of(key)] = {key, {group.in_call, group.in_content, name}};
      }
    }
  }

  const KeyMeaning& find(const FoldedKey& key) const { return slots_[place_of(key)].meaning; }

 private:
  struct Slot {
    FoldedKey key;
    KeyMeaning meaning;
  };

  constexpr std::size_t place_of(const FoldedKey& key) const {
    std::size_t at = key.hash % slots_.size();
    while (slots_[at].key.size != 0 && slots_[at].key.text() != key.text()) at = (at + 1) % slots_.size();
    return at;
  }

  std::array<Slot, 256> slots_{};
};

/// Go and Java take the long s, the Kelvin sign and the Turkish i's for ASCII letters, and C ends a key at a NUL.
bool may_pass_for_ascii(std::string_view key) {
  return key.contains('\0') || key.contains("\u017f") || key.contains("\u212a") || key.contains("\u0130") ||
         key.contains("\u0131");
}

}  // namespace

KeyMeaning meaning_of(std::string_view key) {
  static constexpr KeyTable table;
  const FoldedKey folded(key);
  if (!folded.is_ascii && may_pass_for_ascii(key)) return {.in_content = InContent::rival};
  std::string_view text = folded.text();
  if (text.ends_with('s')) text.remove_suffix(1);
  if (text.ends_with("url") || text.ends_with("uri")) return {.in_content = InContent::url};
  return table.find(folded);
}

}  // namespace hallpass::actions::model
