#include <fmt/core.h>
#include <pthread.h>
#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstddef>

#include "base/signal.hpp"
#include "base/system.hpp"
#include "base/system_clock.hpp"
#include "cli/command.hpp"
#include "control/server.hpp"
#include "control/state_directory.hpp"

namespace hallpass::cli {
namespace {

constexpr Duration signal_poll_interval = std::chrono::milliseconds(20);

Result<config::Settings> load_for_serving(const Arguments& arguments, bool reloading = false) {
  config::Sources sources = config_sources(arguments);
  sources.reloading = reloading;
  Result<config::Settings> settings = config::load(sources);
  if (!settings || !arguments.has("--listen")) return settings;
  settings->listen.clear();
  for (const std::string& text : arguments.all("--listen")) {
    const Result<Endpoint> address = config::parse_listen_address(text);
    if (!address) return std::unexpected("--listen: " + address.error());
    settings->listen.push_back({.address = *address});
  }
  return settings;
}

/// Threads inherit the mask, so this comes before the first of them. Returns the signals to wait for.
sigset_t block_signals() {
  // A closed socket and a file size limit are errors to handle, and no reason to die.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const sigset_t signals = signal_set({SIGHUP, SIGINT, SIGTERM});
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

/// The process's memory holds tokens and tasks' traffic. It is not dumpable, but `fs.suid_dumpable` can override that.
void forbid_core_dumps() {
  const rlimit none{};
  ::setrlimit(RLIMIT_CORE, &none);
}

/// stdout belongs to `audit.stdout`.
/// From a thread of their own, since stderr may be a file on a disk that hangs, or a pipe that nobody reads.
void send_diagnostics_to_stderr() {
  constexpr std::size_t most_waiting = 256;
  spdlog::init_thread_pool(most_waiting, 1);
  auto logger = spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>("hallpass");
  logger->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l: %v", spdlog::pattern_time_type::utc);
  spdlog::set_default_logger(std::move(logger));
}

/// No refusal, since a container's root may well be given a folder of the host's user.
void warn_of_another_owner(const std::filesystem::path& state_dir) {
  if (::geteuid() != 0 || !control::belongs_to_another_user(state_dir)) return;
  // chown -R does not enter a symbolic link.
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::canonical(state_dir, error);
  spdlog::warn(
      "the state directory is another user's, who cannot open what root writes there; before that user "
      "serves from it again, run: chown -R --reference={0} {0}",
      shell_word((error ? state_dir : folder).string()));
}

/// Sends a state such as "READY=1" to $NOTIFY_SOCKET, as sd_notify(3) does. Without that variable it does nothing.
void notify_service_manager(std::string_view state) {
  const std::string name = environment_variable("NOTIFY_SOCKET");
  if (name.empty()) return;
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.size() >= sizeof address.sun_path || (name.front() != '/' && name.front() != '@')) {
    spdlog::warn("NOTIFY_SOCKET names no Unix socket, so the service manager is not told {}", state);
    return;
  }
  name.copy(address.sun_path, name.size());
  if (name.front() == '@') address.sun_path[0] = '\0';
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());

  const Descriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  // A lost READY=1 fails the start, so a full queue is waited for; but the caller also has signals to answer.
  const timeval patience{.tv_sec = 5};
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) != 0 ||
      ::sendto(socket.get(), state.data(), state.size(), 0, reinterpret_cast<const sockaddr*>(&address), length) < 0) {
    spdlog::warn("cannot tell the service manager {}: {}", state, std::system_category().message(errno));
  }
}

void greet(const control::Server& server, const config::Settings& settings, const Arguments& arguments) {
  std::string addresses;
  for (const Endpoint& endpoint : server.endpoints()) addresses += (addresses.empty() ? "" : ", ") + endpoint.text();
  spdlog::info("listening on {}, with its state in {}", addresses, settings.state_dir.string());
  const bool named = arguments.has("--state-dir") || !settings.file.empty();
  spdlog::info("next, in a task's shell: eval \"$(hallpass grant create{} --task demo --allow example.com --env)\"",
               named ? " --state-dir " + shell_word(settings.state_dir.string()) : "");
}

void reload(control::Server& server, const Arguments& arguments) {
  using namespace std::chrono;
  const auto now = duration_cast<microseconds>(steady_clock::now().time_since_epoch());
  notify_service_manager(fmt::format("RELOADING=1\nMONOTONIC_USEC={}", now.count()));
  server.reload(load_for_serving(arguments, true));
  notify_service_manager("READY=1");
}

/// Ends with the last connection, at `timeouts.drain`, or at a second request to stop.
void drain(control::Server& server, const sigset_t& signals, const Arguments& arguments) {
  spdlog::info("stopping once open connections have ended; a second signal stops at once");
  server.drain();
  while (!server.wait_until_drained(signal_poll_interval)) {
    const timespec no_wait{};
    const int number = ::sigtimedwait(&signals, nullptr, &no_wait);
    if (number == SIGINT || number == SIGTERM) return;
    if (number == SIGHUP) server.reload(load_for_serving(arguments, true));
  }
}

int serve(const Arguments& arguments) {
  const sigset_t signals = block_signals();
  const auto settings = or_misuse(load_for_serving(arguments));
  forbid_core_dumps();
  send_diagnostics_to_stderr();
  warn_of_another_owner(settings.state_dir);

  SystemClock clock;
  const auto started =
      control::Server::start(settings, clock, {.advance_clock = [&clock](Instant floor) { clock.advance_to(floor); }});
  if (!started) return fail(exit_failed, started.error());
  control::Server& server = **started;
  greet(server, settings, arguments);
  notify_service_manager("READY=1");

  int number = 0;
  while (::sigwait(&signals, &number) == 0 && number == SIGHUP) reload(server, arguments);
  notify_service_manager("STOPPING=1");
  drain(server, signals, arguments);
  or_fail(server.stop());
  spdlog::info("stopped");
  return exit_done;
}

}  // namespace

std::vector<Command> serve_commands() {
  return {{.path = "serve",
           .summary = "Run the proxy. SIGHUP reloads the configuration; SIGTERM lets connections end, then stops",
           .example = "hallpass serve --listen 127.0.0.1:3128",
           .options = {{.name = "--listen",
                        .value_name = "ADDR",
                        .help = "Listen here instead of where the configuration says (default 127.0.0.1:3128)",
                        .repeats = true}},
           .run = serve}};
}

}  // namespace hallpass::cli
