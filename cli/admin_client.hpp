#pragma once

#include <boost/json/object.hpp>
#include <expected>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/files/descriptor.hpp"
#include "base/http/client.hpp"
#include "base/text/url.hpp"
#include "cli/command.hpp"

namespace hallpass::cli {

using AdminAnswer = std::expected<boost::json::object, Failure>;

inline boost::json::object or_fail(AdminAnswer answer) {
  if (!answer) throw Failure(answer.error());
  return std::move(*answer);
}

/// The way to the admin socket in a state directory. It must last until its requests have connected.
class AdminSocket {
 public:
  explicit AdminSocket(const std::filesystem::path& state_dir);

  http::Request request(std::string_view method, std::string_view target,
                        const std::optional<boost::json::object>& body = std::nullopt) const;
  std::string explain(const http::Fault& fault) const;

 private:
  std::string path_;
  std::string address_;
  Descriptor directory_;
};

/// Calls the admin API of the server whose state is in `state_dir`, and waits a bounded time for the answer.
/// Any status but 2xx is an error. `descriptors` are passed along with the request.
AdminAnswer call_admin(const std::filesystem::path& state_dir, std::string_view method, std::string_view target,
                       const std::optional<boost::json::object>& body = std::nullopt,
                       std::span<const int> descriptors = {});

/// The same, for the state directory that the flags, the environment or the configuration name.
AdminAnswer call_admin(const Arguments& arguments, std::string_view method, std::string_view target,
                       const std::optional<boost::json::object>& body = std::nullopt);

/// The items of every page of a list. `query` is "&NAME=VALUE" for each condition.
boost::json::array fetch_list(const Arguments& arguments, std::string_view route, const std::string& query);

/// A call to the admin API or the task API, which has yet to be given its route.
http::Request json_request(std::string_view method, std::string url, const std::optional<boost::json::object>& body);
/// Any status but 2xx is an error.
AdminAnswer answer_in(const http::Reply& reply);

/// A field of an answer as text: a string as it is, nothing as "", anything else as JSON.
std::string text_of(const boost::json::object& object, std::string_view key);

}  // namespace hallpass::cli
