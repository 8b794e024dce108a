#include "proxy/http2/server.hpp"

#include "proxy/http2/connection.hpp"

namespace hallpass::http2 {

Server::Server(net::Loop& loop, net::Socket client, net::Waiter& owner, std::function<void(net::Socket)> on_request)
    : connection_(std::make_shared<Connection>(loop, std::move(client), Role::server, &owner, std::move(on_request))) {}

Server::~Server() { connection_->disown(); }

bool Server::ended() const { return connection_->ended(); }
std::size_t Server::open_streams() const { return connection_->open_streams(); }
void Server::on_malformed(std::function<void(Reason)> listener) { connection_->on_malformed(std::move(listener)); }
void Server::go_away() { connection_->go_away(); }
void Server::reset() { connection_->reset(); }

}  // namespace hallpass::http2
