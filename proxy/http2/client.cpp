#include "proxy/http2/client.hpp"

#include "proxy/http2/connection.hpp"

namespace hallpass::http2 {

std::shared_ptr<Client> Client::start(net::Loop& loop, net::Socket origin) {
  auto connection = std::make_shared<Connection>(loop, std::move(origin), Role::client, nullptr, nullptr);
  return std::make_shared<Client>(Key{}, std::move(connection));
}

Client::Client(Key, std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

Client::~Client() { connection_->disown(); }

bool Client::usable() const { return connection_->takes_requests(); }
bool Client::ended() const { return connection_->ended(); }
std::size_t Client::open_streams() const { return connection_->open_streams(); }

net::Socket Client::open_stream(net::Waiter& waiter) {
  net::Socket stream = connection_->open_stream(shared_from_this());
  stream.hand_to(waiter);
  return stream;
}

}  // namespace hallpass::http2
