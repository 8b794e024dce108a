#include "store/postgres/connection.hpp"

#include <fmt/core.h>
#include <libpq-fe.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/shared_library.hpp"
#include "base/system_names.hpp"
#include "base/text/words.hpp"

namespace hallpass::postgres {

// clang-format off
#define HALLPASS_LIBPQ_FUNCTIONS(F) \
  F(PQclear) F(PQconnectPoll) F(PQconnectStartParams) F(PQconninfoFree) F(PQconninfoParse) \
  F(PQconsumeInput) F(PQerrorMessage) F(PQfinish) F(PQflush) F(PQfreemem) F(PQgetResult) F(PQgetisnull) \
  F(PQgetlength) F(PQgetvalue) F(PQisBusy) F(PQnotifies) F(PQntuples) F(PQputCopyData) F(PQputCopyEnd) \
  F(PQresultErrorField) F(PQresultStatus) F(PQsendQuery) F(PQsendQueryParams) F(PQsetNoticeProcessor) \
  F(PQsetSingleRowMode) F(PQsetnonblocking) F(PQsocket) F(PQstatus)
// clang-format on

HALLPASS_SHARED_LIBRARY(Libpq, "libpq.so.5", HALLPASS_LIBPQ_FUNCTIONS);

namespace {

constexpr std::size_t copy_piece = std::size_t{64} * 1024;
constexpr Duration patience_with_one_of_many = std::chrono::seconds(5);

/// Only for code that has a connection or a result, which shows that the library is there.
const Libpq& pq() { return *shared_library<Libpq>(); }

/// The last three are lists, with commas between their items.
struct AddressParts {
  std::string password;
  std::string host;
  std::string hostaddr;
  std::string port;
};

std::size_t count_items(std::string_view list) { return static_cast<std::size_t>(std::ranges::count(list, ',')) + 1; }

/// The list from its item `first` on, and then those before it. A single item stays as it is.
std::string rotated(std::string list, std::size_t first) {
  for (std::size_t comma = 0; first > 0 && (comma = list.find(',')) != std::string::npos; --first) {
    list = fmt::format("{},{}", list.substr(comma + 1), list.substr(0, comma));
  }
  return list;
}

/// With each host once for each of its addresses. One that has none is left for libpq to complain about.
AddressParts with_every_address(AddressParts parts) {
  const std::vector<std::string_view> hosts = split(parts.host, ',');
  const std::vector<std::string_view> ports = split(parts.port, ',');
  if (!parts.hostaddr.empty() || (ports.size() > 1 && ports.size() != hosts.size())) return parts;
  AddressParts each;
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    const bool is_socket = hosts[i].empty() || hosts[i].starts_with('/') || hosts[i].starts_with('@');
    std::vector<std::string> addresses;
    if (!is_socket) addresses = system_addresses(std::string(hosts[i]));
    if (addresses.empty()) addresses.emplace_back();
    for (const std::string& address : addresses) {
      each.host.append(hosts[i]) += ',';
      each.hostaddr.append(address) += ',';
      if (ports.size() > 1) each.port.append(ports[i]) += ',';
    }
  }
  for (std::string* list : {&each.host, &each.hostaddr, &each.port}) {
    if (!list->empty()) list->pop_back();
  }
  if (ports.size() == 1) each.port = parts.port;
  return each;
}

/// libpq's complaint about an address quotes it, so it is never shown.
Result<AddressParts> parts_of(const std::string& address) {
  PQconninfoOption* options = pq().PQconninfoParse(address.c_str(), nullptr);
  if (options == nullptr) {
    return std::unexpected("the address is malformed; write it like postgresql://hallpass@db.example.com/hallpass");
  }
  AddressParts parts;
  bool misplaced = false;
  for (const PQconninfoOption* option = options; option->keyword != nullptr; ++option) {
    const std::string_view keyword = option->keyword;
    const std::string_view value = option->val == nullptr ? "" : option->val;
    if (keyword == "password") parts.password = value;
    if (keyword == "host") parts.host = value;
    if (keyword == "hostaddr") parts.hostaddr = value;
    if (keyword == "port") parts.port = value;
    // An unescaped "@" or "/" in a URI's password leaves a part of it in fields that errors quote.
    const bool is_place = keyword == "host" || keyword == "port" || keyword == "dbname";
    misplaced |= is_place && address.contains("://") && value.find('@', 1) != std::string_view::npos;
  }
  pq().PQconninfoFree(options);
  if (misplaced) return std::unexpected("the address is malformed; in a password, write @ as %40 and / as %2F");
  return parts;
}

}  // namespace

void Rows::Release::operator()(pg_result* result) const { pq().PQclear(result); }

std::size_t Rows::size() const { return result_ ? static_cast<std::size_t>(pq().PQntuples(result_.get())) : 0; }

std::string_view Rows::text(std::size_t row, int column) const {
  const int index = static_cast<int>(row);
  const char* value = pq().PQgetvalue(result_.get(), index, column);
  if (value == nullptr) return {};
  return {value, static_cast<std::size_t>(pq().PQgetlength(result_.get(), index, column))};
}

std::int64_t Rows::number(std::size_t row, int column) const {
  const std::string_view digits = text(row, column);
  std::int64_t value = 0;
  std::from_chars(digits.begin(), digits.end(), value);
  return value;
}

bool Rows::is_null(std::size_t row, int column) const {
  return pq().PQgetisnull(result_.get(), static_cast<int>(row), column) != 0;
}

std::string array_of(std::span<const std::string> items) {
  std::string text = "{";
  for (const std::string& item : items) {
    text += text.size() > 1 ? ",\"" : "\"";
    for (const char letter : item) {
      if (letter == '"' || letter == '\\') text += '\\';
      text += letter;
    }
    text += '"';
  }
  return text + '}';
}

void Connection::Release::operator()(pg_conn* connection) const { pq().PQfinish(connection); }

Connection::Connection(std::string address, Options options)
    : address_(std::move(address)), options_(std::move(options)) {}

Result<void> Connection::connect() {
  if (shared_library<Libpq>() == nullptr) return describe("libpq.so.5 cannot be loaded; install libpq5");
  Result<AddressParts> parts = parts_of(address_);
  if (!parts) return describe(parts.error());
  password_ = parts->password;
  parts = with_every_address(std::move(*parts));
  // libpq passes over an address that refuses, but waits for a silent one as long as it is let: without blocking, it
  // has no connect_timeout. So the list is turned here, or a dead primary would hide its successor for ever.
  const std::size_t hosts = std::max(count_items(parts->host), count_items(parts->hostaddr));
  const Duration patience = hosts > 1 ? std::min(options_.patience, patience_with_one_of_many) : options_.patience;
  for (std::size_t tried = 1;; ++tried) {
    const std::string host = rotated(parts->host, first_host_);
    const std::string hostaddr = rotated(parts->hostaddr, first_host_);
    const std::string port = rotated(parts->port, first_host_);
    // What the address says overrides the keywords before it. An empty value counts as none.
    const std::array<const char*, 8> keywords{
        "fallback_application_name", "keepalives_idle", "dbname", "client_encoding", "host", "hostaddr", "port"};
    const std::array<const char*, 8> values{
        options_.application.c_str(), "30", address_.c_str(), "UTF8", host.c_str(), hostaddr.c_str(), port.c_str()};
    connection_.reset(pq().PQconnectStartParams(keywords.data(), values.data(), 1));
    if (!connection_) return describe("out of memory");
    if (pq().PQstatus(connection_.get()) == CONNECTION_BAD) return lose();
    pq().PQsetNoticeProcessor(connection_.get(), [](void*, const char*) {}, nullptr);
    Result<void> ready;
    for (auto step = PGRES_POLLING_WRITING; step != PGRES_POLLING_OK; step = pq().PQconnectPoll(connection_.get())) {
      if (step == PGRES_POLLING_FAILED) return lose();
      ready = wait_for(step == PGRES_POLLING_READING ? POLLIN : POLLOUT, patience);
      if (!ready) break;
    }
    if (ready) break;
    if (options_.stop != nullptr && options_.stop->wait(Duration::zero())) return ready;
    first_host_ = (first_host_ + 1) % hosts;
    if (tried == hosts) return ready;
  }
  ++sessions_;
  if (pq().PQsetnonblocking(connection_.get(), 1) != 0) return lose();
  if (options_.prologue.empty()) return {};
  if (Result<Rows> begun = execute(options_.prologue); !begun) return lose(begun.error());
  return {};
}

Result<void> Connection::wait_for(int events, Duration patience) {
  std::array<pollfd, 2> descriptors{{{pq().PQsocket(connection_.get()), static_cast<short>(events), 0},
                                     {options_.stop != nullptr ? options_.stop->descriptor() : -1, POLLIN, 0}}};
  if (descriptors[0].fd < 0) return lose();
  const int ready = poll_for(descriptors, patience);
  if (descriptors[1].revents != 0) return lose("hallpass is stopping");
  if (ready <= 0) return lose("no answer within " + format_duration(patience));
  return {};
}

Result<void> Connection::flush() {
  for (int left = pq().PQflush(connection_.get()); left != 0; left = pq().PQflush(connection_.get())) {
    if (left < 0) return lose();
    if (Result<void> ready = wait_for(POLLIN | POLLOUT); !ready) return ready;
    if (pq().PQconsumeInput(connection_.get()) == 0) return lose();
  }
  return {};
}

/// Without `parameters`, `sql` may hold several statements.
Result<void> Connection::send(const std::string& sql, const Parameters* parameters) {
  error_code_.clear();
  // Two reads find the server's farewell and then the end, so a restart while this was idle fails no call.
  for (int i = 0; i < 2 && connection_ && !in_transaction_; ++i) {
    if (pq().PQconsumeInput(connection_.get()) == 0) close();
  }
  if (!connection_) {
    if (in_transaction_) return describe("the connection was lost");
    if (Result<void> connected = connect(); !connected) return connected;
  }
  if (parameters == nullptr) return pq().PQsendQuery(connection_.get(), sql.c_str()) == 0 ? lose() : flush();
  std::vector<const char*> values;
  values.reserve(parameters->size());
  for (const std::string& parameter : *parameters) values.push_back(parameter.c_str());
  const int sent = pq().PQsendQueryParams(connection_.get(), sql.c_str(), static_cast<int>(values.size()), nullptr,
                                          values.data(), nullptr, nullptr, 0);
  return sent == 0 ? lose() : Result<void>();
}

/// After the last result it gives one that holds nothing.
Result<Rows> Connection::next_result() {
  if (Result<void> sent = flush(); !sent) return std::unexpected(std::move(sent.error()));
  while (pq().PQisBusy(connection_.get()) != 0) {
    if (Result<void> ready = wait_for(POLLIN); !ready) return std::unexpected(std::move(ready.error()));
    if (pq().PQconsumeInput(connection_.get()) == 0) return lose();
  }
  Rows rows;
  rows.result_.reset(pq().PQgetResult(connection_.get()));
  return rows;
}

/// Stops early only where a COPY waits for its input.
Result<Rows> Connection::last_result(const std::function<Result<void>(const Rows&)>& each_row) {
  Result<Rows> last;
  for (;;) {
    Result<Rows> rows = next_result();
    if (!rows) return last ? std::move(rows) : std::move(last);
    const pg_result* result = rows->result_.get();
    if (result == nullptr) return last;
    const ExecStatusType status = pq().PQresultStatus(result);
    if (status == PGRES_COPY_IN) return rows;
    if (status == PGRES_SINGLE_TUPLE) {
      Result<void> taken = each_row(*rows);
      if (taken) continue;
      close();
      return std::unexpected(std::move(taken.error()));
    }
    if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK) {
      last = std::move(rows);
      continue;
    }
    const char* code = pq().PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char* message = pq().PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    if (code == nullptr || message == nullptr) return last ? lose() : lose(last.error());
    error_code_ = code;
    last = describe(message);
  }
}

Result<Rows> Connection::query(const std::string& sql, const Parameters& parameters) {
  if (Result<void> sent = send(sql, &parameters); !sent) return std::unexpected(std::move(sent.error()));
  return last_result();
}

Result<Rows> Connection::execute(const std::string& script) {
  if (Result<void> sent = send(script, nullptr); !sent) return std::unexpected(std::move(sent.error()));
  return last_result();
}

Result<void> Connection::stream(const std::string& sql, const Parameters& parameters,
                                const std::function<Result<void>(const Rows&)>& each) {
  if (Result<void> sent = send(sql, &parameters); !sent) return sent;
  if (pq().PQsetSingleRowMode(connection_.get()) == 0) return lose();
  return outcome(last_result(each));
}

Result<void> Connection::copy_in(const std::string& sql, std::string_view data) {
  if (Result<void> begun = outcome(execute(sql)); !begun) return begun;
  for (; !data.empty(); data.remove_prefix(std::min(data.size(), copy_piece))) {
    const int size = static_cast<int>(std::min(data.size(), copy_piece));
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is given the size.
    if (pq().PQputCopyData(connection_.get(), data.data(), size) != 1) return lose();
    if (Result<void> sent = flush(); !sent) return sent;
  }
  if (pq().PQputCopyEnd(connection_.get(), nullptr) != 1) return lose();
  return outcome(last_result());
}

Result<void> Connection::transaction(const std::function<Result<void>()>& work, const std::string& begin) {
  Result<void> done = outcome(execute(begin));
  in_transaction_ = true;
  if (done) done = work();
  if (done) {
    done = outcome(execute("COMMIT"));
  } else if (connection_) {
    std::string code = error_code_;
    if (!execute("ROLLBACK")) close();
    error_code_ = std::move(code);
  }
  in_transaction_ = false;
  return done;
}

void Connection::collect_notifications() {
  if (!connection_) return;
  for (; PGnotify* notice = pq().PQnotifies(connection_.get()); notified_ = true) {
    if (*notice->extra != '\0') payloads_.emplace_back(notice->extra);
    pq().PQfreemem(notice);
  }
}

std::vector<std::string> Connection::take_payloads() {
  collect_notifications();
  return std::exchange(payloads_, {});
}

void Connection::await_notification(Duration longest, const Signal& wake) {
  collect_notifications();
  if (!connection_ || std::exchange(notified_, false)) return;
  std::array<pollfd, 3> descriptors{{{pq().PQsocket(connection_.get()), POLLIN, 0},
                                     {wake.descriptor(), POLLIN, 0},
                                     {options_.stop != nullptr ? options_.stop->descriptor() : -1, POLLIN, 0}}};
  poll_for(descriptors, longest);
  if (pq().PQconsumeInput(connection_.get()) == 0) return close();
  collect_notifications();
  notified_ = false;
}

std::unexpected<std::string> Connection::lose(std::string_view why) {
  std::unexpected<std::string> failure = describe(why.empty() ? pq().PQerrorMessage(connection_.get()) : why);
  close();
  return failure;
}

std::unexpected<std::string> Connection::describe(std::string_view why) const {
  constexpr std::string_view prefix = "PostgreSQL: ";
  if (why.starts_with(prefix)) return std::unexpected(std::string(why));
  std::string text(why.substr(0, why.find('\n')));
  for (std::size_t at = 0; !password_.empty() && (at = text.find(password_, at)) != std::string::npos; at += 3) {
    text.replace(at, password_.size(), "***");
  }
  return std::unexpected(fmt::format("{}{}", prefix, text));
}

}  // namespace hallpass::postgres
