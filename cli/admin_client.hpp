#pragma once

#include <boost/json/object.hpp>
#include <expected>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/files/descriptor.hpp"
#include "cli/command.hpp"

namespace hallpass::cli {

/// Why a call came to nothing, and the exit status that goes with that.
struct AdminError {
  int exit_status;
  std::string message;
};

using AdminAnswer = std::expected<boost::json::object, AdminError>;

/// A connection to the admin socket in `state_dir`, with timeouts set.
Result<Descriptor> connect_admin(const std::filesystem::path& state_dir);

/// Calls the admin API of the server whose state is in `state_dir`, and waits a bounded time for the answer.
/// Any status but 2xx is an error. `descriptors` are passed along with the request.
AdminAnswer call_admin(const std::filesystem::path& state_dir, std::string_view method, std::string_view target,
                       const std::optional<boost::json::object>& body = std::nullopt,
                       std::span<const int> descriptors = {});

/// The same, for the state directory that the flags, the environment or the configuration name.
AdminAnswer call_admin(const Arguments& arguments, std::string_view method, std::string_view target,
                       const std::optional<boost::json::object>& body = std::nullopt);

/// Sends an HTTP request that asks for a close, and reads the answer. `socket` is connected and has timeouts set.
AdminAnswer converse(int socket, std::string_view request, std::span<const int> descriptors = {});

/// `text` as one path segment or query value.
std::string url_encode(std::string_view text);

/// A field of an answer as text: a string as it is, nothing as "", anything else as JSON.
std::string text_of(const boost::json::object& object, std::string_view key);

using hallpass::fail;
inline int fail(const AdminError& error) { return fail(error.exit_status, error.message); }

}  // namespace hallpass::cli
