#include "control/api/changes.hpp"

#include "audit/write/log.hpp"
#include "config/lists/built_in_presets.hpp"

namespace hallpass::control {

net::Task<bool> recorded(net::Fiber& fiber, audit::Log& log, std::string_view method) {
  if (method == "GET" || method == "HEAD") co_return true;
  const auto start = [&](const auto& written) { log.when_written([written] { written(true); }); };
  co_return co_await net::posted_back<bool>(fiber, start);
}

net::Task<bool> ClientPresets::read_for(net::Fiber& fiber, const GrantSpec& spec) {
  // A reload meanwhile may give the request's profile another preset.
  for (;;) {
    const auto unread = config::unread_client_presets(spec, grants_.catalog());
    if (unread.empty()) co_return true;
    const auto read = [unread] {
      config::read_client_presets(unread);
      return true;
    };
    co_await clients_.run(fiber, read);
  }
}

}  // namespace hallpass::control
