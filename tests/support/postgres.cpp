#include "tests/support/postgres.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <stdexcept>
#include <utility>

#include "tests/support/connection.hpp"

namespace hallpass::test {
namespace {

namespace fs = std::filesystem;

constexpr uid_t nobody = 65534;

/// The folder of the newest version; empty if there is none.
fs::path installation() {
  fs::path newest;
  std::error_code error;
  for (const auto& version : fs::directory_iterator("/usr/lib/postgresql", error)) {
    if (fs::exists(version.path() / "bin/postgres")) newest = std::max(newest, version.path());
  }
  return newest;
}

std::string must_run(std::vector<std::string> arguments) {
  const Outcome outcome = run({.arguments = arguments, .directory = "/"});
  if (outcome.status != 0) throw std::runtime_error(fmt::format("{} failed: {}", arguments.front(), outcome.err));
  return outcome.out;
}

/// PostgreSQL refuses to run as root. The root of a user namespace has no other user to become, so there it gets
/// another number in a namespace of its own.
std::vector<std::string> unprivileged(const fs::path& folder, const std::string& program,
                                      const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  if (::geteuid() == 0 && ::chown(folder.c_str(), nobody, nobody) == 0) {
    must_run({"chown", "-R", "65534:65534", folder});
    words = {"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=QUIT"};
  } else if (::geteuid() == 0) {
    words = {"unshare", "--map-user=65534", "--map-group=65534"};
  }
  words.push_back(installation() / "bin" / program);
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

/// initdb takes seconds, so its work is kept beside the test programs and copied.
fs::path pristine_cluster() {
  fs::path kept = fs::read_symlink("/proc/self/exe").parent_path() / ("postgres-" + installation().filename().string());
  if (fs::exists(kept)) return kept;
  const TempDir folder;
  must_run(unprivileged(folder.path(), "initdb",
                        {"-D", folder / "data", "--no-sync", "--auth=trust", "--username=hallpass", "--locale=C",
                         "--encoding=UTF8", "--wal-segsize=1"}));
  write_file(folder / "data/pg_hba.conf", "host all all all trust\n");
  const fs::path own = fmt::format("{}.{}", kept.string(), ::getpid());
  must_run({"cp", "-R", folder / "data", own});
  std::error_code another_was_first;
  fs::rename(own, kept, another_was_first);
  fs::remove_all(own);
  return kept;
}

std::uint16_t free_port() {
  const Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(socket.get(), generic, size) != 0 || ::getsockname(socket.get(), generic, &size) != 0) {
    throw std::runtime_error("there is no free port");
  }
  return ntohs(address.sin_port);
}

}  // namespace

bool Postgres::installed() { return !installation().empty(); }

Postgres::Postgres(std::string addresses) : addresses_(std::move(addresses)), port_(free_port()) {
  must_run({"cp", "-R", pristine_cluster(), folder_ / "data"});
  start();
}

Postgres::~Postgres() { kill(); }

std::string Postgres::uri(const std::string& role, const std::string& host) const {
  return fmt::format("postgresql://{}@{}:{}/postgres", role, host, port_);
}

std::string Postgres::sql(const std::string& statements) const {
  std::string out = must_run({installation() / "bin/psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statements, uri()});
  if (out.ends_with('\n')) out.pop_back();
  return out;
}

void Postgres::kill() { end(SIGQUIT); }

void Postgres::end(int signal) {
  if (!process_) return;
  process_->signal(signal);
  process_->wait(std::chrono::seconds(30));
  process_.reset();
}

void Postgres::start() {
  if (process_) return;
  process_.emplace(Command{.arguments = unprivileged(folder_.path(), "postgres",
                                                     {"-D", folder_ / "data", "-F", "-h", addresses_, "-k", "", "-p",
                                                      std::to_string(port_), "-c", "shared_buffers=16MB"}),
                           .directory = "/"});
  const auto ready = [this] { return process_->err().contains("ready to accept connections"); };
  if (!eventually([&] { return ready() || !process_->running(); }) || !ready()) {
    throw std::runtime_error("PostgreSQL did not start: " + process_->err());
  }
}

void Postgres::back_up() {
  end(SIGINT);
  must_run({"cp", "-R", folder_ / "data", folder_ / "backup"});
  start();
}

void Postgres::restore() {
  kill();
  fs::remove_all(folder_ / "data");
  fs::rename(folder_ / "backup", folder_ / "data");
  start();
}

}  // namespace hallpass::test
