// A launch on several chips, and the way of a packet from router to router.
//
// Nothing crosses a link in less than one hop's time. So each chip in turn runs that far ahead of
// the earliest, on a queue of its own.
#include "fabric.h"

#include <cmath>

namespace ttc {

static bool is_present(const Processor& p) { return p.state != Processor::ABSENT; }

static void merge(std::vector<Time>& heard, const std::vector<Time>& news) {
    heard.resize(news.size(), -1);
    for (size_t chip = 0; chip < news.size(); chip++) heard[chip] = std::max(heard[chip], news[chip]);
}

static Processor* find_processor(Machine& machine, bool (*wanted)(const Processor&)) {
    for (Core* core : machine.active)
        for (Processor& p : core->processors)
            if (wanted(p)) return &p;
    return nullptr;
}

Fabric::Fabric(std::vector<Machine*> chips, std::vector<std::vector<RouterPlan>> plans, FabricTiming timing, u32 semaphore_bytes)
    : machines(std::move(chips)), timing(timing), semaphore_bytes(semaphore_bytes), plans_(std::move(plans)) {}

void Fabric::reset(const std::vector<Part>& parts) {
    actions_.clear();
    spare_.clear();
    handed_.clear();
    members_.assign(machines.size(), {false, std::vector<Time>(machines.size(), -1)});
    for (const Part& part : parts) members_.at(part.chip).is_launched = true;
    routers.assign(machines.size(), std::vector<Router>(plans_[0].size()));
    for (size_t chip = 0; chip < machines.size(); chip++)
        for (size_t channel = 0; channel < plans_[chip].size(); channel++) {
            Router& router = routers[chip].at(channel);
            auto [node, neighbour] = plans_[chip][channel];
            router.chip = chip;
            router.channel = channel;
            router.node = machines[chip]->network.node_at(node);
            router.far = neighbour < 0 ? nullptr : &routers.at(neighbour).at(channel ^ 1);
            router.onward = &routers[chip].at(channel ^ 1);
            router.credits = timing.receive_slots;
        }
}

std::vector<Result> Fabric::launch(const std::vector<Part>& parts, const Options& options, const std::function<void()>& poll) {
    reset(parts);
    struct Ending {
        ~Ending() {
            for (Machine* machine : machines) machine->end();
        }
        const std::vector<Machine*>& machines;
    } ending{machines};
    // A chip that runs nothing still forwards.
    for (size_t chip = 0; chip < machines.size(); chip++)
        if (!members_[chip].is_launched) machines[chip]->begin({}, {}, nullptr, options, poll, this);
    for (const Part& part : parts) {
        Machine& machine = *machines[part.chip];
        Options own = options;
        own.seed += part.chip;
        own.start = part.start;
        machine.begin(*part.plan, part.buffers, part.common_args.data(), own, poll, this);
        members_[part.chip].is_launched = find_processor(machine, is_present);
        for (Core* core : machine.active) std::memset(core->l1.bytes(first_semaphore(), semaphore_bytes, true), 0, semaphore_bytes);
    }
    for (;;) {
        Time first = INFINITY;
        for (Machine* machine : machines) first = std::min(first, machine->next_time());
        if (std::isinf(first)) break;
        for (Machine* machine : machines)
            if (machine->next_time() < first + timing.hop) machine->run_until(first + timing.hop);
    }
    check_finished();
    std::vector<Result> results;
    for (const Part& part : parts) results.push_back(machines[part.chip]->summarize());
    return results;
}

void Fabric::check_finished() {
    Fault deadlock{"deadlock", {}};
    std::vector<Machine*> ended;
    for (Machine* machine : machines) {
        std::vector<Site> waits = machine->waits();
        deadlock.sites.insert(deadlock.sites.end(), waits.begin(), waits.end());
        if (waits.empty() && find_processor(*machine, is_present)) ended.push_back(machine);
    }
    if (!deadlock.sites.empty()) {
        int stuck = deadlock.sites[0].chip;
        for (Machine* machine : ended) {
            auto& sent = members_[machine->index].last_sent;
            auto last = sent.find(stuck);
            Processor& any = *find_processor(*machine, is_present);
            deadlock.sites.push_back(last == sent.end() ? any.site(text("has ended, and sent nothing to chip ", stuck), any.pc)
                                                        : last->second.first->site(text("has ended, and this was its last packet to chip ", stuck), last->second.second));
        }
        throw deadlock;
    }
    for (auto& chip : routers)
        for (Router& router : chip)
            if (router.holder) throw Fault{"", {router.holder->site("the kernel ends with this connection open: close is missing", router.opened_at)}};
    for (Machine* machine : ended)
        for (Core* core : machine->active)
            for (u32 address = first_semaphore(); address < machine->chip.l1_base; address += 4) {
                Processor* p = std::find_if(core->processors, core->processors + ROLES, is_present);
                if (!core->word(address) || p == core->processors + ROLES) continue;
                throw Fault{"", {p->site(text("the kernel leaves ", core->describe(address), " at ", core->word(address), ", but the next launch expects 0"), p->pc)}};
            }
}

void Fabric::later(int chip, Time at, std::function<void()> action) {
    if (spare_.empty()) spare_.push_back(&actions_.emplace_back());
    std::function<void()>* slot = spare_.back();
    spare_.pop_back();
    *slot = [this, slot, action = std::move(action)] {
        action();
        spare_.push_back(slot);
    };
    machines[chip]->schedule(at, Event::CALL, slot);
}

void Fabric::accept(const Packet& packet) {
    auto [router, parcel] = handed_.extract(&packet).mapped();
    router->outgoing.push_back({parcel, 0});
    serve(*router);
}

// The router's loop: it sends a packet and takes one in by turns, as far as each is possible.
void Fabric::serve(Router& router) {
    Time now = machines[router.chip]->now;
    const Network& network = machines[router.chip]->network;
    for (;;) {
        Time send_at = INFINITY, receive_at = INFINITY;
        if (!router.incoming.empty()) receive_at = std::max({router.receive_free_at, network.free_at(0, router.node), network.free_at(1, router.node)});
        // One packet may wait behind that which is on the wire.
        if (!router.outgoing.empty() && router.credits)
            send_at = std::max(router.send_free_at, router.wire_free_at - timing.payload_bytes / timing.link_bytes);
        Time next = std::min(send_at, receive_at);
        if (next > now) {
            if (!std::isinf(next) && std::exchange(router.woken_at, next) != next) later(router.chip, next, [this, &router] { serve(router); });
            return;
        }
        router.sent_last = send_at <= now && !(receive_at <= now && router.sent_last);
        router.sent_last ? transmit(router) : receive(router);
        if (timing.shares_processor) router.send_free_at = router.receive_free_at = std::max(router.send_free_at, router.receive_free_at);
    }
}

void Fabric::transmit(Router& router) {
    Router::Waiting waiting = std::move(router.outgoing.front());
    router.outgoing.pop_front();
    Machine& machine = *machines[router.chip];
    Time length = (waiting.parcel->size + HEADER_BYTES) / timing.link_bytes;
    router.credits--;
    router.send_free_at = machine.now + timing.send;
    router.wire_free_at = std::max(machine.now, router.wire_free_at) + length;
    router.bytes += waiting.parcel->size;
    router.packets++;
    router.busy += std::max(length, timing.send);
    if (!waiting.hops++)
        later(router.chip, router.wire_free_at, [&router, &machine, p = waiting.parcel->sender] {
            router.used_slots--;
            router.slot_free_at = machine.now;
            resume(*p);
        });
    later(router.far->chip, router.wire_free_at + timing.hop, [this, &far = *router.far, waiting] {
        far.incoming.push_back(waiting);
        serve(far);
    });
}

void Fabric::receive(Router& router) {
    Router::Waiting waiting = std::move(router.incoming.front());
    router.incoming.pop_front();
    Machine& machine = *machines[router.chip];
    const Parcel& parcel = *waiting.parcel;
    if (waiting.hops < parcel.last_hop) {
        Router& onward = *router.onward;
        Time at = machine.network.forward(router.node, onward.node, parcel.size + HEADER_BYTES);
        later(router.chip, at, [this, &onward, waiting] {
            onward.outgoing.push_back(waiting);
            serve(onward);
        });
    }
    Time issued = machine.now;
    if (waiting.hops >= parcel.first_hop)
        for (const Parcel::Command& command : parcel.commands)
            issued = std::max(issued + timing.chunk * (command.offset && command.offset < parcel.size), perform(router, waiting, command));
    router.receive_free_at = issued + timing.receive + timing.forward * (waiting.hops < parcel.last_hop);
    later(router.far->chip, issued + timing.hop, [this, &far = *router.far] {
        far.credits++;
        serve(far);
    });
}

// Returns when the router puts it on the NoC. A flush holds the router until its writes have landed.
Time Fabric::perform(Router& router, const Router::Waiting& waiting, const Parcel::Command& command) {
    Machine& machine = *machines[router.chip];
    const Parcel& parcel = *waiting.parcel;
    auto packet = std::make_shared<Packet>();
    packet->kind = command.kind;
    packet->noc = ROUTER_NOC;
    packet->size = command.size;
    packet->remote = command.remotes[waiting.hops - parcel.first_hop];
    packet->issuer = parcel.sender;
    packet->pc = parcel.pc;
    packet->node = router.node;
    packet->hollow = parcel.hollow && command.kind == Packet::WRITE;
    if (!packet->hollow) packet->payload.assign(&parcel.payload[command.offset], &parcel.payload[command.offset] + command.size);
    Time issued = command.flush ? std::max(machine.now, router.acknowledged_at) : machine.now;
    auto [arrival, back] = machine.network.carry(*packet);
    arrival = std::max(arrival, issued + machine.network.flight(*packet)) + machine.jitter();
    if (command.kind == Packet::WRITE) router.acknowledged_at = std::max(router.acknowledged_at, arrival + back);
    later(router.chip, arrival, [this, chip = router.chip, held = waiting.parcel, packet] { arrive(chip, *held, *packet); });
    return issued;
}

// Landing early or late by luck would hide a race. So the sender must have heard, through
// semaphores, that the other chip has started and is done with the bytes.
void Fabric::arrive(int chip, const Parcel& parcel, Packet& packet) {
    Machine& machine = *machines[chip];
    Member& member = members_[chip];
    const Remote& remote = packet.remote;
    auto race = [&](const char* problem, const char* other_end) {
        std::string place = remote.core ? text(remote.core->describe(remote.address), " of core (", remote.core->x, ", ", remote.core->y, ")")
                                        : text("DRAM at ", hex(remote.address));
        Processor& other = *find_processor(machine, is_present);
        throw Fault{"a race between chips",
                    {parcel.sender->site(text("a packet lands in ", place, " on chip ", chip, problem), parcel.pc),
                     other.site(other_end, other.state == Processor::DONE ? other.pc : other.kernel->image->entry)}};
    };
    if (remote.buffer || remote.address - first_semaphore() >= semaphore_bytes) {
        if (parcel.heard[chip] < 0) race(", which may still be in an earlier program", "has not told the sender that it has started");
        if (!find_processor(machine, [](const Processor& p) { return is_present(p) && p.state != Processor::DONE; }))
            race(", whose program has ended", "has ended without waiting for the packet");
    }
    if (remote.buffer) record(chip, remote, {packet.size, parcel.sender, parcel.pc, parcel.heard[parcel.sender->machine->index], true}, parcel.heard);
    else merge(member.unseen[u64(remote.core->index) << 32 | (remote.address + packet.size - 1)], parcel.heard);
    land(machine, packet);
}

void Fabric::observe(Core& core, u32 begin, u32 end) {
    Member& member = members_[core.machine->index];
    u64 base = u64(core.index) << 32;
    for (auto each = member.unseen.lower_bound(base + begin); each != member.unseen.end() && each->first < base + end;) {
        merge(member.heard, each->second);
        each = member.unseen.erase(each);
    }
}

void Fabric::touch(Machine& machine, const Packet& packet) {
    if (packet.kind == Packet::READ && packet.remote.core) observe(*packet.remote.core, packet.remote.address, packet.remote.address + packet.size);
    if (!packet.remote.buffer) return;
    Access access{packet.size, packet.issuer, packet.pc, machine.now, packet.kind != Packet::READ};
    record(machine.index, packet.remote, access, members_[machine.index].heard);
}

// `access.end` comes as a size.
void Fabric::record(int chip, const Remote& remote, Access access, const std::vector<Time>& heard) {
    auto& accesses = members_[chip].accesses;
    u64 begin = u64(remote.bank + 1) << 32 | remote.address;
    access.end += begin;
    auto each = accesses.lower_bound(begin - machines[chip]->chip.packet_bytes);
    for (; each != accesses.end() && each->first < access.end; ++each) {
        const Access& other = each->second;
        int by = other.by->machine->index;
        if (other.end <= begin || !(access.write || other.write) || by == access.by->machine->index || heard[by] >= other.at) continue;
        auto site = [&](const Access& end, const char* rest) {
            return end.by->site(text(end.write ? "writes" : "reads", " DRAM at ", hex(remote.address), " in bank ", remote.bank, " of chip ", chip, rest), end.pc);
        };
        throw Fault{"a race between chips", {site(access, ""), site(other, ", and no semaphore orders the two")}};
    }
    accesses[begin] = access;
}

}  // namespace ttc
