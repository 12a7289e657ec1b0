// Chips that run together: their routers, the Ethernet links between those, and what each knows of the others.
#pragma once

#include "machine.h"

namespace ttc {

// Those of FabricTiming in hardware/timing.py, in cycles.
struct FabricTiming {
    double link_bytes, hop, send, receive, forward, chunk, connect;
    bool shares_processor;
    u32 send_slots, receive_slots, payload_bytes;
};

// One end of a link. Channels come in pairs: what leaves by one arrives at the other, on the next chip.
struct RouterPlan {
    Point node;
    int neighbour;  // or -1, if no cable is there
};

// A kernel's packet on its way through the fabric.
struct Parcel {
    struct Command {
        Transfer::Kind kind;
        u32 offset, size;  // in the payload
        bool flush;
        std::vector<Remote> remotes;  // on each chip that it is for
    };
    Processor* sender;
    u32 pc, size, first_hop, last_hop;
    bool hollow;
    std::vector<Command> commands;
    std::vector<u8> payload;
    std::vector<Time> heard;  // by the sender, of each chip
};

class Fabric {
public:
    struct Router {
        struct Waiting {
            std::shared_ptr<const Parcel> parcel;
            u32 hops;  // that it has made
        };
        int chip, channel, node;
        Router *far, *onward;  // across the link, and where what arrives here goes on
        Processor* holder = nullptr;
        u32 opened_at = 0, used_slots = 0, credits = 0;
        std::deque<Waiting> outgoing, incoming;
        Time slot_free_at = 0, send_free_at = 0, receive_free_at = 0, wire_free_at = 0, acknowledged_at = 0, woken_at = -1;
        bool sent_last = false;
        double bytes = 0, packets = 0, busy = 0;
    };
    struct Part {
        int chip;
        const Plan* plan;
        std::vector<DramBuffer*> buffers;
        std::array<std::vector<u32>, 2> common_args;
        Time start;
    };

    Fabric(std::vector<Machine*> machines, std::vector<std::vector<RouterPlan>> plans, FabricTiming timing, u32 semaphore_bytes);
    // Each result counts from the start of its own chip.
    std::vector<Result> launch(const std::vector<Part>& parts, const Options& options, const std::function<void()>& poll);

    Router& router_of(Processor& p, const Import& call);
    bool send(Processor& p, const Import& call);
    void accept(const Packet& packet);  // from a worker, as its last byte reaches the router
    void touch(Machine& machine, const Packet& packet);  // of a kernel of the same chip, as it lands
    void observe(Core& core, u32 begin, u32 end);  // a kernel looks at these bytes of L1
    u32 first_semaphore() const { return machines[0]->chip.l1_base - semaphore_bytes; }

    const std::vector<Machine*> machines;
    const FabricTiming timing;
    const u32 semaphore_bytes;
    std::vector<std::vector<Router>> routers;  // by chip and channel

private:
    struct Access {
        u64 end;
        Processor* by;
        u32 pc;
        Time at;
        bool write;
    };
    struct Member {
        bool is_launched;
        std::vector<Time> heard;  // the latest moment of each chip that is known to have passed, or -1
        std::map<u64, std::vector<Time>> unseen;  // what has landed in L1 would tell, by core and last byte
        std::map<u64, Access> accesses;  // to DRAM, by bank and address
        std::map<int, std::pair<Processor*, u32>> last_sent;  // to each chip
    };
    void reset(const std::vector<Part>& parts);
    void later(int chip, Time at, std::function<void()> action);
    void serve(Router& router);
    void transmit(Router& router);
    void receive(Router& router);
    Time perform(Router& router, const Router::Waiting& waiting, const Parcel::Command& command);
    void arrive(int chip, const Parcel& parcel, Packet& packet);
    void record(int chip, const Remote& remote, Access access, const std::vector<Time>& heard);
    void check_finished();

    std::vector<std::vector<RouterPlan>> plans_;
    std::vector<Member> members_;
    std::deque<std::function<void()>> actions_;
    std::vector<std::function<void()>*> spare_;
    std::map<const Packet*, std::pair<Router*, std::shared_ptr<const Parcel>>> handed_;  // by workers, and still on the NoC
};

}  // namespace ttc
