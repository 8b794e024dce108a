#include "tests/end_to_end/server.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <utility>

namespace hallpass::test {
namespace {

void flatten(const boost::json::value& value, const std::string& path, Fields& fields) {
  if (!path.empty()) fields[path] = value.is_string() ? std::string(value.get_string()) : boost::json::serialize(value);
  const std::string prefix = path.empty() ? "" : path + ".";
  if (const auto* object = value.if_object()) {
    for (const auto& member : *object) flatten(member.value(), prefix + std::string(member.key()), fields);
  } else if (const auto* array = value.if_array()) {
    for (std::size_t i = 0; i < array->size(); ++i) flatten((*array)[i], prefix + std::to_string(i), fields);
  }
}

}  // namespace

Fields parse_fields(std::string_view json) {
  boost::json::error_code error;
  const boost::json::value value = boost::json::parse(json, error);
  if (error) throw std::runtime_error(fmt::format("not JSON: {}", json));
  Fields fields;
  flatten(value, "", fields);
  return fields;
}

std::vector<Fields> parse_lines(std::string_view json_lines) {
  std::vector<Fields> lines;
  for (auto end = json_lines.find('\n'); end != std::string_view::npos; end = json_lines.find('\n')) {
    lines.push_back(parse_fields(json_lines.substr(0, end)));
    json_lines.remove_prefix(end + 1);
  }
  return lines;
}

void ServerProcess::configure(const ServerOptions& options, std::uint16_t dns_port) {
  options_ = options;
  write_file(config_file(),
             fmt::format("listen: {}\n"
                         "state_dir: {}\n"
                         "threads: 2\n"
                         "dns: {{servers: ['127.0.0.1:{}']}}\n"
                         "policy: {{internal: [{}], {}}}\n"
                         "timeouts: {{{}}}\n"
                         "audit: {{{}}}\n"
                         "profiles: {{{}}}\n{}",
                         options.listen, state_dir().string(), dns_port, options.internal, options.policy,
                         options.timeouts, options.audit, options.profiles, options.more));
}

void ServerProcess::start() {
  Command serve{.arguments = {hallpass_binary(), "serve", "--config", config_file()},
                .environment = options_.environment,
                .soft_descriptor_limit = options_.soft_descriptor_limit,
                .hard_descriptor_limit = options_.hard_descriptor_limit};
  if (options_.hard_descriptor_limit) {
    // UBSan probes a vtable through a new pipe, and calls the object invalid when it gets none.
    write_file(folder_ / "suppressions", "vptr:*\n");
    serve.environment["UBSAN_OPTIONS"] = "exitcode=99:suppressions=" + (folder_ / "suppressions").string();
  }
  port_ = 0;
  process_.emplace(serve);
  if (!eventually([this] { return !process_->running() || answers(); }) || !process_->running()) {
    throw std::runtime_error("the server did not start: " + process_->err());
  }
}

bool ServerProcess::answers() const {
  try {
    return admin("GET", "/v1/grants").status() == 200;
  } catch (const ConnectionError&) {
    return false;
  }
}

Outcome ServerProcess::stop(int signal) {
  process_->signal(signal);
  return wait();
}

Outcome ServerProcess::wait() {
  const std::optional<int> status = process_->wait(patience);
  if (!status) throw std::runtime_error("the server does not end: " + process_->err());
  Outcome outcome{.status = *status, .out = process_->out(), .err = process_->err()};
  process_.reset();
  return outcome;
}

HttpMessage ServerProcess::admin(std::string_view method, std::string_view path, std::string_view body) const {
  return Connection::dial_unix(state_dir() / "admin.sock")
      .send(fmt::format("{} {} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                        "Content-Length: {}\r\n\r\n{}",
                        method, path, body.size(), body))
      .read_message();
}

Pass ServerProcess::issue(std::string_view json) {
  const HttpMessage reply = admin("POST", "/v1/grants", json);
  if (reply.status() != 201) throw std::runtime_error(fmt::format("{} is refused: {}", json, reply.body));
  const Fields fields = parse_fields(reply.body);
  Pass pass{.id = fields.at("id"), .token = fields.at("token"), .proxy_url = fields.at("proxy_url")};
  // Written once, so that threads may issue grants together afterwards.
  if (port_ == 0) port_ = static_cast<std::uint16_t>(std::stoul(pass.proxy_url.substr(pass.proxy_url.rfind(':') + 1)));
  return pass;
}

Outcome ServerProcess::command(std::vector<std::string> arguments) const {
  return run_hallpass(std::move(arguments), {{"HALLPASS_CONFIG", config_file()}});
}

std::uint16_t ServerProcess::port() {
  if (port_ == 0) issue(R"({"task": "which-port"})");
  return port_;
}

Connection ServerProcess::dial(const std::string& from) { return Connection::dial("127.0.0.1", port(), from); }

std::vector<std::filesystem::path> ServerProcess::audit_files() const {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(state_dir() / "audit")) {
    if (entry.path().extension() == ".jsonl") files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end());
  return files;
}

std::string ServerProcess::audit_text() const {
  std::string text;
  for (const auto& file : audit_files()) text += read_file(file);
  return text;
}

std::vector<Fields> ServerProcess::records(const Fields& wanted) const {
  std::vector<Fields> found = parse_lines(audit_text());
  std::erase_if(found, [&](const Fields& record) {
    return !std::includes(record.begin(), record.end(), wanted.begin(), wanted.end());
  });
  return found;
}

Fields ServerProcess::await_record(const Fields& wanted) const {
  if (eventually([&] { return !records(wanted).empty(); })) return records(wanted).back();
  std::string message = "no record has";
  for (const auto& [name, value] : wanted) message += fmt::format(" {}={}", name, value);
  const std::string text = audit_text();
  const std::size_t shown = std::min<std::size_t>(text.size(), 2000);
  throw std::runtime_error(message + "; the log ends:\n" + text.substr(text.size() - shown));
}

}  // namespace hallpass::test
