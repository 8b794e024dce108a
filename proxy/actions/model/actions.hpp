#pragma once

#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "grants/rules/action.hpp"

namespace hallpass::actions::model {

/// Gathers the actions of one request, each once.
class ActionList {
 public:
  explicit ActionList(bool is_for_openai) : is_for_openai_(is_for_openai) {}

  /// A model that searches the web by itself adds that tool.
  void use(std::string_view model);
  void tool(std::string_view type, std::string_view arguments = {});
  /// A source that the provider is to fetch. `quoted` is a JSON string.
  void url(std::string_view quoted);
  /// The first fault given is kept.
  void fail(std::string_view fault);

  /// Rather than for a server that only has its formats.
  bool is_for_openai() const { return is_for_openai_; }
  bool names_model() const { return names_model_; }
  std::string_view fault() const { return fault_; }
  /// The models first.
  std::vector<Action> take();

 private:
  void add(Verb verb, std::string_view name, std::string_view arguments);

  std::set<std::tuple<Verb, std::string, std::string>, std::less<>> actions_;
  std::string_view fault_;
  bool is_for_openai_;
  bool names_model_ = false;
};

/// The name of whichever model the provider picks.
inline constexpr std::string_view default_model = "default";

inline constexpr std::string_view stored_fault =
    "It has the provider run models and tools that it does not name, as a batch in a file or a stored agent does. That "
    "takes rules for the host and for model:tool without a name, and no max_model_tokens.";

}  // namespace hallpass::actions::model
