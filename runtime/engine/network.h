// Packets, and the NoCs that carry them.
#pragma once

#include <deque>

#include "events.h"
#include "memory.h"
#include "plan.h"

namespace ttc {

struct Core;
class Machine;

constexpr u32 ROUTER_NOC = 1;  // edm_to_local_chip_noc, in edm_fabric_utils.hpp

struct Rectangle {
    u8 x0, y0, x1, y1;  // logical, with the low corner first
};

// The far end of a transfer.
struct Remote {
    Core* core = nullptr;
    DramBuffer* buffer = nullptr;
    u32 bank = 0, address = 0;
    int node = 0;
};

// What a kernel asks the NoC to do.
struct Transfer {
    enum Kind : u8 { READ, WRITE, INCREMENT };
    Kind kind;
    u32 noc, local, size;
    Remote remote;
    bool multicast, loopback, linked;
    Rectangle rectangle;
    u8 channel = 1;         // virtual: only packets that share one keep their order
    u8 tag = 0;             // the transaction id, or POSTED
    u8 disabled_bytes = 0;  // of an inline write, a bit each
    bool for_router = false;
    static constexpr u8 POSTED = 16, TAGS = 17;
};

struct alignas(64) Packet : Transfer {
    Processor* issuer;
    Packet* next;  // at its port
    u32 pc, attempts;
    u32 sent_step;  // in its issuer's track, if the launch is recorded
    int node;  // of the issuer
    bool follows_link;
    bool hollow;  // it takes its time, but carries no data
    std::vector<u8> payload;
};

// When packets arrive: routes, links, and DRAM banks.
class Network {
public:
    explicit Network(Machine& machine);
    void reset();
    Packet& new_packet();
    void issue(Packet& packet, Time at);
    void handle(const Event& event);
    int node_at(Point point) const;
    // For a router, which sends as soon as its last packet has left. They give the arrival, and `carry` the time of the acknowledgement.
    std::pair<Time, Time> carry(Packet& packet);
    Time forward(int from, int to, u32 bytes);
    Time free_at(u32 noc, int node) const { return links[link_at(noc, node, INJECT)].free_at; }
    Time flight(const Packet& packet) const { return hops(packet.noc, packet.node, packet.remote.node) * timing_.hop; }

    struct Link {
        Time free_at = 0, reserved_until = 0;  // by a multicast
        const Processor* reserved_by = nullptr;
        double bytes = 0;
    };
    struct Bank {
        Time free_at = 0;
        bool writing = false;
        double bytes_read = 0, bytes_written = 0;
    };
    enum Direction { ALONG_X, ALONG_Y, INJECT, EJECT, DIRECTIONS };
    std::vector<Link> links;  // by NoC, node and direction
    std::vector<int> used_links;
    std::vector<Bank> banks;

private:
    struct Port {
        Packet *first = nullptr, *last = nullptr;
        int link;
        int asked = -1;  // the core that it last read from
        Time asked_at = 0;
    };
    int link_at(u32 noc, int node, Direction direction) const { return (noc * nodes_ + node) * DIRECTIONS + direction; }
    int hops(u32 noc, int from, int to) const;
    int walk(u32 noc, int node, Direction direction, int target, int*& route) const;
    void occupy(int link, Time until, u32 bytes);
    void send(Packet& packet);
    void advance(Port& port);
    Time inject(Packet& packet);
    std::pair<Time, Time> unicast(Packet& packet, int from, int to, Time now);
    int trace_tree(const Packet& packet, int from);
    std::pair<Time, Time> multicast(Packet& packet, int depth);
    Time serve(Packet& packet, Time at);
    Time duration(u32 bytes) const;

    Machine& machine_;
    const Timing& timing_;
    int width_, height_, nodes_;
    std::vector<Port> ports_;
    std::deque<Packet> packets_;
    std::vector<Packet*> spare_;
    std::vector<Point> places_;  // of each node
    std::vector<int> route_, tree_;  // of the packet at hand
};

}  // namespace ttc
