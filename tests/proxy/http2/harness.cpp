#include "tests/proxy/http2/harness.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <utility>

namespace hallpass::http2::testing {
namespace {

std::string_view text_of(const std::uint8_t* bytes, std::size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

std::uint8_t* bytes_of(const std::string& text) {
  return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
}

/// Looks at a condition in each turn. The loop can be run only once, so it is stopped by an exception.
struct Watcher final : net::Waiter {
  struct Stop {};

  Watcher(net::Loop& watched, const std::function<bool()>& wanted) : loop(watched), condition(wanted) {}

  void wake() override {
    met = condition();
    if (met || std::chrono::steady_clock::now() > deadline) throw Stop{};
    loop.wake_next_turn(*this);
  }

  net::Loop& loop;
  const std::function<bool()>& condition;
  net::SteadyTime deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  bool met = false;
};

}  // namespace

void User::wake() {
  if (!socket) return;
  saw_failure = socket.failed();
  if (!unsent.empty()) unsent.erase(0, socket.write(unsent).bytes);
  std::array<char, 30000> buffer;
  while (reads) {
    const net::Transfer read = socket.read(buffer);
    received.append(buffer.data(), read.bytes);
    status = read.status;
    if (status != net::Status::ok) break;
  }
}

void User::send(std::string_view bytes) {
  if (unsent.empty()) bytes.remove_prefix(socket.write(bytes).bytes);
  unsent.append(bytes);
}

Peer::Peer(net::Socket socket, bool is_server, const std::vector<nghttp2_settings_entry>& settings)
    : socket_(std::move(socket)) {
  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_session_callbacks_new(&callbacks);
  nghttp2_session_callbacks_set_on_header_callback(
      callbacks, [](nghttp2_session*, const nghttp2_frame*, const std::uint8_t* name, std::size_t name_size,
                    const std::uint8_t* value, std::size_t value_size, std::uint8_t, void* self) {
        static_cast<Peer*>(self)->arriving_.emplace_back(text_of(name, name_size), text_of(value, value_size));
        return 0;
      });
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
      callbacks,
      [](nghttp2_session*, std::uint8_t, std::int32_t id, const std::uint8_t* bytes, std::size_t size, void* self) {
        static_cast<Peer*>(self)->streams[id].content.append(text_of(bytes, size));
        return 0;
      });
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks,
                                                       [](nghttp2_session*, const nghttp2_frame* got, void* self) {
                                                         static_cast<Peer*>(self)->note(*got);
                                                         return 0;
                                                       });
  nghttp2_option* options = nullptr;
  nghttp2_option_new(&options);
  nghttp2_option_set_max_send_header_block_length(options, 1U << 20U);
  (is_server ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(&session, callbacks, this, options);
  nghttp2_option_del(options);
  nghttp2_session_callbacks_del(callbacks);
  nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  socket_.hand_to(*this);
  flush();
}

Peer::~Peer() { nghttp2_session_del(session); }

void Peer::note(const nghttp2_frame& got) {
  if (got.hd.type == NGHTTP2_GOAWAY) goaway = got.goaway.error_code;
  if (got.hd.stream_id == 0 || got.hd.type == NGHTTP2_WINDOW_UPDATE) return;
  Seen& seen = streams[got.hd.stream_id];
  if (got.hd.type == NGHTTP2_HEADERS) seen.lists.push_back(std::exchange(arriving_, {}));
  if (got.hd.type == NGHTTP2_RST_STREAM) seen.reset = got.rst_stream.error_code;
  seen.frames += got.hd.type == NGHTTP2_HEADERS ? 'H' : got.hd.type == NGHTTP2_DATA ? 'D' : 'R';
  if ((got.hd.flags & NGHTTP2_FLAG_END_STREAM) != 0) seen.frames += '.';
}

void Peer::wake() {
  std::array<char, 30000> buffer;
  while (socket_ && !closed) {
    const net::Transfer read = socket_.read(buffer);
    if (read.status == net::Status::blocked) return flush();
    closed = read.status != net::Status::ok;
    nghttp2_session_mem_recv(session, reinterpret_cast<const std::uint8_t*>(buffer.data()), read.bytes);
  }
}

void Peer::flush() {
  const std::uint8_t* bytes = nullptr;
  for (ssize_t size = 0; (size = nghttp2_session_mem_send(session, &bytes)) > 0;) {
    unsent_.append(text_of(bytes, static_cast<std::size_t>(size)));
  }
  if (!unsent_.empty()) unsent_.erase(0, socket_.write(unsent_).bytes);
}

std::int32_t Peer::headers(std::int32_t id, const Fields& fields, bool end) {
  std::vector<nghttp2_nv> pairs;
  for (const auto& [name, value] : fields) {
    pairs.push_back({bytes_of(name), bytes_of(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE});
  }
  const std::int32_t opened = nghttp2_submit_headers(session, end ? NGHTTP2_FLAG_END_STREAM : NGHTTP2_FLAG_NONE, id,
                                                     nullptr, pairs.data(), pairs.size(), nullptr);
  flush();
  return id == -1 ? opened : id;
}

void Peer::data(std::int32_t id, std::string_view content, bool end) {
  raw(frame(NGHTTP2_DATA, end ? NGHTTP2_FLAG_END_STREAM : NGHTTP2_FLAG_NONE, id, content));
}

void Peer::reset(std::int32_t id, std::uint32_t error) {
  nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, error);
  flush();
}

void Peer::raw(std::string_view bytes) {
  unsent_.append(bytes);
  flush();
}

std::string frame(std::uint8_t type, std::uint8_t flags, std::int32_t id, std::string_view payload) {
  std::string bytes;
  for (const int shift : {16, 8, 0}) bytes += static_cast<char>(payload.size() >> shift);
  bytes += static_cast<char>(type);
  bytes += static_cast<char>(flags);
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(id >> shift);
  return bytes.append(payload);
}

Fields request(const std::string& method, const std::string& path, const Fields& more) {
  Fields fields{{":method", method}, {":scheme", "https"}, {":authority", "a.test"}, {":path", path}};
  fields.insert(fields.end(), more.begin(), more.end());
  return fields;
}

std::pair<net::Socket, net::Socket> Http2::connect() {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof(address);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  const Descriptor listener(::socket(AF_INET, SOCK_STREAM, 0));
  Descriptor near(::socket(AF_INET, SOCK_STREAM, 0));
  if (::bind(listener.get(), generic, size) != 0 || ::listen(listener.get(), 1) != 0 ||
      ::getsockname(listener.get(), generic, &size) != 0 || ::connect(near.get(), generic, size) != 0) {
    throw std::runtime_error("cannot connect over loopback");
  }
  const auto adopt = [this](Descriptor descriptor) {
    const int on = 1;
    ::setsockopt(descriptor.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    ::fcntl(descriptor.get(), F_SETFL, O_NONBLOCK);
    return net::Socket::adopt(*loop, std::move(descriptor), owner);
  };
  return {adopt(std::move(near)), adopt(Descriptor(::accept(listener.get(), nullptr, nullptr)))};
}

void Http2::serve(net::Socket socket) {
  server = std::make_shared<Connection>(*loop, std::move(socket), &owner, [this](net::Socket stream) {
    User& user = served.emplace_back();
    user.reads = served_read;
    user.socket = std::move(stream);
    user.socket.hand_to(user);
  });
}

void Http2::join_client_and_server() {
  auto [near, far] = connect();
  client = std::make_shared<Connection>(*loop, std::move(near));
  serve(std::move(far));
}

void Http2::join_peer_and_server(const std::vector<nghttp2_settings_entry>& settings) {
  auto [near, far] = connect();
  peer.emplace(std::move(near), false, settings);
  serve(std::move(far));
  settle();
}

void Http2::join_client_and_peer(const std::vector<nghttp2_settings_entry>& settings) {
  auto [near, far] = connect();
  client = std::make_shared<Connection>(*loop, std::move(near));
  peer.emplace(std::move(far), true, settings);
  settle();
}

User& Http2::ask(std::string_view text) {
  User& user = asked.emplace_back();
  user.socket = client->open_stream(user);
  user.send(text);
  return user;
}

bool Http2::until(const std::function<bool()>& condition) {
  Watcher watcher(*loop, condition);
  loop->wake_next_turn(watcher);
  try {
    loop->run();
  } catch (const Watcher::Stop&) {
    return watcher.met;
  }
  return false;
}

void Http2::settle() {
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(10);
  int turns = 0;
  EXPECT_TRUE(until([&] { return ++turns > 200 && std::chrono::steady_clock::now() > end; }));
}

}  // namespace hallpass::http2::testing
