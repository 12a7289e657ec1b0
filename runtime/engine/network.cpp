// The two NoCs and the DRAM banks.
//
// A packet waits its turn at its source. It then adds its length to the backlog of each link on its
// route, and gets through when the longest of those backlogs has cleared.
#include "fabric.h"

namespace ttc {

Network::Network(Machine& machine)
    : banks(machine.chip.banks.size()), machine_(machine), timing_(machine.chip.timing),
      width_(machine.chip.noc_grid[0]), height_(machine.chip.noc_grid[1]), nodes_(width_ * height_), ports_(2 * nodes_),
      route_(width_ + height_) {
    for (int node = 0; node < nodes_; node++) places_.push_back({node % width_, node / width_});
    links.resize(2 * nodes_ * DIRECTIONS);
    for (int port = 0; port < 2 * nodes_; port++) ports_[port].link = port * DIRECTIONS + INJECT;
}

void Network::reset() {
    constexpr size_t MOST_KEPT = 8192;
    for (int link : used_links) links[link] = {};
    used_links.clear();
    for (Port& port : ports_) port.asked = -1;
    std::fill(banks.begin(), banks.end(), Bank{});
    if (spare_.size() == packets_.size() && packets_.size() < MOST_KEPT) return;
    for (Port& port : ports_) port.first = nullptr;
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
    int across = places_[to][0] - places_[from][0], down = places_[to][1] - places_[from][1];
    return across + (across < 0 ? width_ : 0) + down + (down < 0 ? height_ : 0);
}

// Adds to the route the links from `node` to the column or row of `target`, and returns the last node.
INLINE int Network::walk(u32 noc, int node, Direction direction, int target, int*& route) const {
    int size = direction == ALONG_X ? width_ : height_, stride = direction == ALONG_X ? 1 : width_, step = noc ? -1 : 1;
    for (int at = places_[node][direction], goal = places_[target][direction]; at != goal;) {
        *route++ = link_at(noc, node, direction);
        int move = unsigned(at + step) < unsigned(size) ? step : step * (1 - size);
        at += move;
        node += move * stride;
    }
    return node;
}

INLINE void Network::occupy(int index, Time until, u32 bytes) {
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
std::pair<Time, Time> Network::unicast(Packet& packet, int from, int to, Time now) {
    u32 noc = packet.noc, bytes = packet.size;
    int *const route = route_.data(), *end = route;
    *end++ = link_at(noc, from, INJECT);
    if (from != to) walk(noc, walk(noc, from, noc ? ALONG_Y : ALONG_X, to, end), noc ? ALONG_X : ALONG_Y, to, end);
    *end++ = link_at(noc, to, EJECT);
    const int count = end - route;
    Time length = duration(bytes), start = now;
    int busiest = 0;
    for (int i = 0; i < count; i++) {
        Time free_at = links[route[i]].free_at;
        busiest = free_at > start ? i : busiest;
        start = std::max(start, free_at);
    }
    Time flight = (count - 2) * timing_.hop, arrival = start + length + flight;
    if (packet.kind != Packet::READ && packet.remote.buffer) {
        serve(packet, now);
        Time done = banks[packet.remote.bank].free_at;
        arrival = std::max(arrival, done + flight) + timing_.dram_write_latency;
        if (done - length - timing_.dram_queue > start) start = done - length - timing_.dram_queue, busiest = count;
    }
    // The routers on the way take up some of the wait. For the rest the packet blocks its source,
    // and holds up a share of the traffic on the links behind it.
    double blocking = packet.kind == Packet::READ ? timing_.read_blocking
                      : packet.remote.buffer      ? timing_.dram_write_blocking
                                                  : timing_.write_blocking;
    Time blocked = std::max(0.0, start - now - busiest * timing_.router_buffer);
    Time held = std::min(blocked, length) * blocking, at_an_end = std::max(length, timing_.packet_least);
    auto pass = [&](int i, Time own, Time wait) { occupy(route[i], std::max(now, links[route[i]].free_at) + own + wait, bytes); };
    pass(0, at_an_end, blocked);
    for (int i = 1; i < count - 1; i++) pass(i, length, i < busiest ? held : 0);
    pass(count - 1, at_an_end, busiest == count ? held : 0);
    return {links[route[0]].free_at, arrival};
}

std::pair<Time, Time> Network::carry(Packet& packet) {
    Time back = hops(packet.noc, packet.remote.node, packet.node) * timing_.hop + timing_.write_latency;
    return {unicast(packet, packet.node, packet.remote.node, std::max(machine_.now, free_at(packet.noc, packet.node))).second, back};
}

Time Network::forward(int from, int to, u32 bytes) {
    Packet packet{};
    packet.kind = Packet::WRITE;
    packet.noc = hops(1, from, to) < hops(0, from, to);
    packet.size = bytes;
    return unicast(packet, from, to, std::max(machine_.now, free_at(packet.noc, from))).second;
}

// Finds the links of a multicast's tree, and returns its depth.
int Network::trace_tree(const Packet& packet, int from) {
    u32 noc = packet.noc;
    auto [x0, y0, x1, y1] = packet.rectangle;
    int first = machine_.core_at(x0, y0).node, last = machine_.core_at(x1, y1).node;
    if (noc) std::swap(first, last);
    Direction trunk = noc ? ALONG_Y : ALONG_X, branch = noc ? ALONG_X : ALONG_Y;
    auto grow = [&](int node, Direction direction, int target) {
        int* end = route_.data();
        node = walk(noc, node, direction, target, end);
        tree_.insert(tree_.end(), route_.data(), end);
        return node;
    };
    tree_.assign(1, link_at(noc, from, INJECT));
    grow(grow(grow(from, trunk, first), branch, first), trunk, last);
    for (int y = y0; y <= y1; y++)
        for (int x = x0; x <= x1; x++) {
            int node = machine_.core_at(x, y).node;
            if (noc ? x == x1 : y == y0) grow(node, branch, last);
            if (packet.loopback || node != from) tree_.push_back(link_at(noc, node, EJECT));
        }
    // From inside the rectangle the way to its first corner covers some of it, which is not done twice.
    std::sort(tree_.begin() + 1, tree_.end());
    auto end = std::unique(tree_.begin() + 1, tree_.end());
    int repeated = tree_.end() - end;
    tree_.erase(end, tree_.end());
    return hops(noc, from, first) + hops(noc, first, last) - repeated;
}

// A multicast first reserves its whole tree, which takes a round trip, unless the last one was
// linked and so kept it. It shares the links' time with other traffic, but the tree with no multicast.
std::pair<Time, Time> Network::multicast(Packet& packet, int depth) {
    constexpr Time LINKED_PAUSE = 100;  // enough for the sender to issue its next packet
    Time now = machine_.now, length = duration(packet.size) * timing_.multicast_slowdown;
    Time end = now + (packet.follows_link ? 0 : timing_.multicast_hop * depth) + length;
    for (int link : tree_) {
        occupy(link, std::max(now, links[link].free_at) + length, packet.size);
        end = std::max(end, links[link].free_at);
    }
    for (int link : tree_) {
        links[link].reserved_by = packet.issuer;
        links[link].reserved_until = end + (packet.linked ? LINKED_PAUSE : 0);
    }
    links[tree_[0]].free_at = end;
    auto [x0, y0, x1, y1] = packet.rectangle;
    packet.remote.node = (packet.noc ? machine_.core_at(x0, y0) : machine_.core_at(x1, y1)).node;
    return {end, end + depth * timing_.hop};
}

void Network::issue(Packet& packet, Time at) {
    if (packet.kind != Packet::READ) return machine_.schedule(at, Event::SEND, &packet);
    if (!packet.remote.buffer) {
        // Small reads from one core come no faster than this, though those from several cores do.
        Port& port = ports_[packet.noc * nodes_ + packet.node];
        if (port.asked == packet.remote.node) at = std::max(at, port.asked_at + timing_.read_repeat);
        port.asked = packet.remote.node;
        port.asked_at = at;
    }
    at += hops(packet.noc, packet.node, packet.remote.node) * timing_.hop + timing_.read_latency;
    machine_.schedule(at + machine_.jitter(), packet.remote.buffer ? Event::REQUEST : Event::SEND, &packet);
}

void Network::send(Packet& packet) {
    Port& port = ports_[packet.noc * nodes_ + (packet.kind == Packet::READ ? packet.remote.node : packet.node)];
    packet.next = nullptr;
    port.last = (port.first ? port.last->next : port.first) = &packet;
    if (port.first == &packet) advance(port);
}

void Network::advance(Port& port) {
    Time retry_at = links[port.link].free_at;
    if (retry_at <= machine_.now && !(retry_at = inject(*port.first))) port.first = port.first->next;
    if (port.first) machine_.schedule(std::max(retry_at, links[port.link].free_at), Event::PORT, &port);
}

void resume(Processor& p) {
    if (p.state != Processor::ON_NOC) return;
    p.state = Processor::READY;
    p.machine->schedule(p.machine->now, Event::RUN, &p);
}

// Returns 0, or when to try again.
Time Network::inject(Packet& packet) {
    Processor& p = *packet.issuer;
    if (packet.kind == Packet::READ) {
        machine_.schedule(unicast(packet, packet.remote.node, packet.node, machine_.now).second, Event::LAND, &packet);
        // A request that waits at its source holds up those behind it, until it is served.
        Traffic& traffic = p.traffic[packet.noc];
        traffic.served_at = machine_.now;
        if (traffic.unserved-- >= timing_.read_queue) resume(p);
        return 0;
    }
    int depth = packet.multicast ? trace_tree(packet, packet.node) : 0;
    auto taken = [&](int link) { return links[link].reserved_until > machine_.now && links[link].reserved_by != &p; };
    if (packet.multicast && std::any_of(tree_.begin(), tree_.end(), taken)) {
        // A failed reservation backs off for a random time, whose range doubles.
        constexpr u32 MOST_DOUBLINGS = 4;
        double range = timing_.multicast_backoff * (1 << std::min(packet.attempts++, MOST_DOUBLINGS));
        return machine_.now + 1 + timing_.multicast_hop * depth * (1 + range * (machine_.random() % 256) / 256);
    }
    auto [sent, arrival] = packet.multicast ? multicast(packet, depth) : unicast(packet, packet.node, packet.remote.node, machine_.now);
    if (machine_.options.shuffle) {
        // Packets on one route and virtual channel keep their order.
        constexpr int CHANNELS = 4;
        p.last_landing.resize(2 * CHANNELS * (nodes_ + 1));
        int route = 2 * (packet.multicast ? nodes_ : packet.remote.node) + packet.noc;
        Time& last = p.last_landing[route * CHANNELS + packet.channel % CHANNELS];
        arrival = last = std::max(last, arrival + machine_.jitter());
    }
    machine_.schedule(arrival, Event::LAND, &packet);
    Traffic& traffic = p.traffic[packet.noc];
    traffic.unsent--;
    traffic.tags[packet.tag].unsent--;
    traffic.tags[packet.tag].sent_at = traffic.sent_at = sent;
    resume(p);
    return 0;
}

void Network::handle(const Event& event) {
    if (event.kind() == Event::PORT) return advance(*static_cast<Port*>(event.subject));
    Packet& packet = *static_cast<Packet*>(event.subject);
    if (event.kind() == Event::SEND) return send(packet);
    if (event.kind() == Event::REQUEST)
        return machine_.schedule(serve(packet, machine_.now) + timing_.dram_read_latency, Event::SEND, &packet);
    if (machine_.fabric) machine_.fabric->touch(machine_, packet);
    packet.for_router ? machine_.fabric->accept(packet) : land(machine_, packet);
    Processor& p = *packet.issuer;
    Traffic& traffic = p.traffic[packet.noc];
    Traffic::Tag& tag = traffic.tags[packet.tag];
    u32 left = 1;
    if (packet.kind == Packet::READ) {
        traffic.reads--;
        left = --tag.reads;
        tag.read_at = traffic.read_at = machine_.now;
    } else if (packet.tag != Packet::POSTED) {
        bool write = packet.kind == Packet::WRITE;
        Time back = hops(packet.noc, packet.remote.node, packet.node) * timing_.hop + timing_.write_latency;
        Time& acknowledged = write ? traffic.written_at : traffic.incremented_at;
        acknowledged = std::max(acknowledged, machine_.now + back);
        left = --(write ? traffic.writes : traffic.atomics);
        if (write) left = --tag.writes, tag.written_at = std::max(tag.written_at, machine_.now + back);
    }
    if (!left) resume(p);
    spare_.push_back(&packet);
}

}  // namespace ttc
