// The two NoCs and the DRAM banks.
//
// A packet waits its turn at its source. It then adds its length to the backlog of each link on its
// route, and gets through when the longest of those backlogs has cleared.
#include "machine.h"

namespace ttc {

Network::Network(Machine& machine)
    : banks(machine.chip.banks.size()), machine_(machine), timing_(machine.chip.timing),
      width_(machine.chip.noc_grid[0]), height_(machine.chip.noc_grid[1]), nodes_(width_ * height_), ports_(2 * nodes_) {
    links.resize(2 * nodes_ * DIRECTIONS);
    for (int port = 0; port < 2 * nodes_; port++) ports_[port].link = port * DIRECTIONS + INJECT;
}

void Network::reset() {
    for (int link : used_links) links[link] = {};
    used_links.clear();
    std::fill(banks.begin(), banks.end(), Bank{});
    if (spare_.size() == packets_.size() && packets_.size() < 1024) return;
    for (Port& port : ports_) port.queue.clear();
    spare_.clear();
    packets_.clear();
}

Packet& Network::new_packet() {
    if (spare_.empty()) return packets_.emplace_back();
    Packet* packet = spare_.back();
    spare_.pop_back();
    return *packet;
}

int Network::node_at(Point point) const { return point[1] * width_ + point[0]; }

int Network::hops(u32 noc, int from, int to) const {
    if (noc) std::swap(from, to);
    return (to % width_ - from % width_ + width_) % width_ + (to / width_ - from / width_ + height_) % height_;
}

// Adds to the route the links from `node` to the column or row of `target`, and returns the last node.
int Network::walk(u32 noc, int node, Direction direction, int target) {
    int x = node % width_, y = node / width_;
    int& moving = direction == ALONG_X ? x : y;
    int size = direction == ALONG_X ? width_ : height_, goal = direction == ALONG_X ? target % width_ : target / width_;
    while (moving != goal) {
        route_.push_back(link_at(noc, y * width_ + x, direction));
        moving += noc ? size - 1 : 1;
        if (moving >= size) moving -= size;
    }
    return y * width_ + x;
}

void Network::occupy(int index, Time until, u32 bytes) {
    Link& link = links[index];
    if (!link.bytes) used_links.push_back(index);
    link.bytes += bytes;
    link.free_at = std::max(link.free_at, until);
}

Time Network::duration(u32 bytes) const { return bytes / timing_.link_bytes + 1; }  // and a header

// Returns when the bank starts on the packet.
Time Network::serve(Packet& packet, Time at) {
    Bank& bank = banks[packet.remote.bank];
    bool writing = packet.kind != Packet::READ;
    (writing ? bank.bytes_written : bank.bytes_read) += packet.size;
    Time start = std::max(at, bank.free_at + (writing != bank.writing ? timing_.dram_turnaround : 0));
    bank.free_at = start + std::max(packet.size / timing_.dram_bytes, timing_.dram_request);
    bank.writing = writing;
    return start;
}

// Both return when the packet has left its source, and when it has arrived.
std::pair<Time, Time> Network::unicast(Packet& packet, int from, int to) {
    u32 noc = packet.noc;
    route_.assign(1, link_at(noc, from, INJECT));
    walk(noc, walk(noc, from, noc ? ALONG_Y : ALONG_X, to), noc ? ALONG_X : ALONG_Y, to);
    route_.push_back(link_at(noc, to, EJECT));
    Time now = machine_.now, length = duration(packet.size), start = now;
    size_t busiest = 0;
    for (size_t i = 0; i < route_.size(); i++)
        if (links[route_[i]].free_at > start) start = links[route_[busiest = i]].free_at;
    Time flight = (route_.size() - 2) * timing_.hop, arrival = start + length + flight;
    if (packet.kind != Packet::READ && packet.remote.buffer) {
        serve(packet, now);
        Time done = banks[packet.remote.bank].free_at;
        arrival = std::max(arrival, done + flight) + timing_.dram_write_latency;
        if (done - length - timing_.dram_queue > start) start = done - length - timing_.dram_queue, busiest = route_.size();
    }
    // The routers on the way take up some of the wait. For the rest the packet blocks its source,
    // and holds up a share of the traffic on the links behind it.
    double blocking = packet.kind == Packet::READ ? timing_.read_blocking : timing_.write_blocking;
    Time blocked = std::max(0.0, start - now - busiest * timing_.router_buffer);
    for (size_t i = 0; i < route_.size(); i++) {
        bool at_an_end = i == 0 || i + 1 == route_.size();
        Time own = at_an_end ? std::max(length, timing_.packet_least) : length;
        Time held = i == 0 ? blocked : i < busiest ? std::min(blocked, length) * blocking : 0;
        occupy(route_[i], std::max(now, links[route_[i]].free_at) + own + held, packet.size);
    }
    return {links[route_[0]].free_at, arrival};
}

// Makes the route a multicast's tree, and returns its depth.
int Network::trace_tree(const Packet& packet, int from) {
    u32 noc = packet.noc;
    auto [x0, y0, x1, y1] = packet.rectangle;
    int first = machine_.core_at(x0, y0).node, last = machine_.core_at(x1, y1).node;
    if (noc) std::swap(first, last);
    Direction trunk = noc ? ALONG_Y : ALONG_X, branch = noc ? ALONG_X : ALONG_Y;
    route_.assign(1, link_at(noc, from, INJECT));
    int corner = walk(noc, walk(noc, from, trunk, first), branch, first);
    walk(noc, corner, trunk, last);
    for (int y = y0; y <= y1; y++)
        for (int x = x0; x <= x1; x++) {
            int node = machine_.core_at(x, y).node;
            if (noc ? x == x1 : y == y0) walk(noc, node, branch, last);
            if (packet.loopback || node != from) route_.push_back(link_at(noc, node, EJECT));
        }
    // From inside the rectangle the way to its first corner covers some of it, which is not done twice.
    std::sort(route_.begin() + 1, route_.end());
    auto end = std::unique(route_.begin() + 1, route_.end());
    int repeated = route_.end() - end;
    route_.erase(end, route_.end());
    return hops(noc, from, first) + hops(noc, first, last) - repeated;
}

// A multicast first reserves its whole tree, which takes a round trip, unless the last one was
// linked and so kept it. It shares the links' time with other traffic, but the tree with no multicast.
std::pair<Time, Time> Network::multicast(Packet& packet, int depth) {
    constexpr Time LINKED_PAUSE = 100;  // enough for the sender to issue its next packet
    Time now = machine_.now, length = duration(packet.size) * timing_.multicast_slowdown;
    Time end = now + (packet.follows_link ? 0 : timing_.multicast_hop * depth) + length;
    for (int link : route_) {
        occupy(link, std::max(now, links[link].free_at) + length, packet.size);
        end = std::max(end, links[link].free_at);
    }
    for (int link : route_) {
        links[link].reserved_by = packet.issuer;
        links[link].reserved_until = end + (packet.linked ? LINKED_PAUSE : 0);
    }
    links[route_[0]].free_at = end;
    auto [x0, y0, x1, y1] = packet.rectangle;
    packet.remote.node = (packet.noc ? machine_.core_at(x0, y0) : machine_.core_at(x1, y1)).node;
    return {end, end + depth * timing_.hop};
}

void Network::issue(Packet& packet, Time at) {
    if (packet.kind != Packet::READ) return machine_.schedule(at, Event::SEND, &packet);
    at += hops(packet.noc, packet.issuer->core->node, packet.remote.node) * timing_.hop + timing_.read_latency;
    machine_.schedule(at + machine_.jitter(), packet.remote.buffer ? Event::REQUEST : Event::SEND, &packet);
}

void Network::send(Packet& packet) {
    int from = packet.kind == Packet::READ ? packet.remote.node : packet.issuer->core->node;
    Port& port = ports_[packet.noc * nodes_ + from];
    port.queue.push_back(&packet);
    if (port.queue.size() == 1) advance(port);
}

void Network::advance(Port& port) {
    Time retry_at = links[port.link].free_at;
    if (retry_at <= machine_.now && !(retry_at = inject(*port.queue.front()))) port.queue.pop_front();
    if (!port.queue.empty()) machine_.schedule(std::max(retry_at, links[port.link].free_at), Event::PORT, &port);
}

static void resume(Processor& p) {
    if (p.state != Processor::ON_NOC) return;
    p.state = Processor::READY;
    p.machine->schedule(p.machine->now, Event::RUN, &p);
}

// Returns 0, or when to try again.
Time Network::inject(Packet& packet) {
    Processor& p = *packet.issuer;
    if (packet.kind == Packet::READ) {
        machine_.schedule(unicast(packet, packet.remote.node, p.core->node).second, Event::LAND, &packet);
        // A request that waits at its source holds up those behind it, until it is served.
        Traffic& traffic = p.traffic[packet.noc];
        traffic.served_at = machine_.now;
        if (traffic.unserved-- >= timing_.read_queue) resume(p);
        return 0;
    }
    int depth = packet.multicast ? trace_tree(packet, p.core->node) : 0;
    auto taken = [&](int link) { return links[link].reserved_until > machine_.now && links[link].reserved_by != &p; };
    if (packet.multicast && std::any_of(route_.begin(), route_.end(), taken)) {
        // A failed reservation backs off for a random time, whose range doubles.
        constexpr u32 MOST_DOUBLINGS = 4;
        double range = timing_.multicast_backoff * (1 << std::min(packet.attempts++, MOST_DOUBLINGS));
        return machine_.now + 1 + timing_.multicast_hop * depth * (1 + range * (machine_.random() % 256) / 256);
    }
    auto [sent, arrival] = packet.multicast ? multicast(packet, depth) : unicast(packet, p.core->node, packet.remote.node);
    if (machine_.options.shuffle) {
        // Packets on one route keep their order.
        p.last_landing.resize(2 * (nodes_ + 1));
        Time& last = p.last_landing[2 * (packet.multicast ? nodes_ : packet.remote.node) + packet.noc];
        arrival = last = std::max(last, arrival + machine_.jitter());
    }
    machine_.schedule(arrival, Event::LAND, &packet);
    Traffic& traffic = p.traffic[packet.noc];
    traffic.unsent--;
    traffic.sent_at = sent;
    resume(p);
    return 0;
}

void Network::handle(const Event& event) {
    if (event.kind() == Event::PORT) return advance(*static_cast<Port*>(event.subject));
    Packet& packet = *static_cast<Packet*>(event.subject);
    if (event.kind() == Event::SEND) return send(packet);
    if (event.kind() == Event::REQUEST)
        return machine_.schedule(serve(packet, machine_.now) + timing_.dram_read_latency, Event::SEND, &packet);
    land(packet);
    Processor& p = *packet.issuer;
    Traffic& traffic = p.traffic[packet.noc];
    u32 left;
    if (packet.kind == Packet::READ) {
        left = --traffic.reads;
        traffic.read_at = machine_.now;
    } else {
        bool write = packet.kind == Packet::WRITE;
        Time back = hops(packet.noc, packet.remote.node, p.core->node) * timing_.hop + timing_.write_latency;
        Time& acknowledged = write ? traffic.written_at : traffic.incremented_at;
        acknowledged = std::max(acknowledged, machine_.now + back);
        left = --(write ? traffic.writes : traffic.atomics);
    }
    if (!left) resume(p);
    spare_.push_back(&packet);
}

}  // namespace ttc
