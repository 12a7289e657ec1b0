// What the threads of a core tell each other apart from buffers and DST: messages and semaphores.
#include "unit.h"

namespace ttc {
namespace {

// ThreadId in the kernel headers.
constexpr u32 DATA_MOVEMENT_ID = 0, THREAD_IDS = 4;

bool send(Processor& p, const Import& call) {
    constexpr size_t MOST_MESSAGES = 1 << 16;
    if (p.arg(0) >= THREAD_IDS) p.fault("mailbox_write is given thread ", p.arg(0));
    // A compute kernel's threads are one program, so whichever of them sends is the same sender.
    auto& messages = p.core->tensix.mail[{p.role == COMPUTE, p.arg(0)}].messages;
    if (messages.size() == MOST_MESSAGES) p.fault("mailbox_write would wait forever: nothing reads the messages");
    charge(p, call);
    messages.push_back({p.arg(1), p.role == COMPUTE ? issued(p, UNPACK).now : p.clock().now});
    p.core->wake(Processor::ON_BUFFER, p.machine->now);
    return true;
}

// The one program makes each thread's read in turn, so the reader is the thread that has read least.
bool receive(Processor& p, const Import& call) {
    Tensix::Mailbox* box = nullptr;
    u32 reader = 0;
    for (auto& [ends, other] : p.core->tensix.mail) {
        bool is_ours = ends.first == (p.arg(0) != DATA_MOVEMENT_ID) && (ends.second != DATA_MOVEMENT_ID) == (p.role == COMPUTE);
        if (is_ours && !other.messages.empty() && (!box || other.reads < box->reads)) box = &other, reader = ends.second;
    }
    if (!box) return p.wait(Processor::ON_BUFFER, {"mailbox_read"});
    auto [value, at] = box->messages.front();
    box->messages.pop_front();
    box->reads++;
    charge(p, call);
    (p.role == COMPUTE ? issued(p, Thread(UNPACK + reader - 1)) : p.clock()).wait_until(at, HANDOVER);
    return p.give(value);
}

std::vector<Time>& posts_of(Unit& u) {
    if (u.p.arg(0) >= std::size(u.t.posts)) u.p.fault(u.call.name, " is given semaphore ", u.p.arg(0));
    return u.t.posts[u.p.arg(0)];
}

Thread thread_of(Processor& p) { return Thread(UNPACK + p.arg(1) % 3); }

// The arguments are a semaphore, and the thread as 0, 1 or 2.
const RecordedRoutines routines{
    {"mailbox_write", send},
    {"mailbox_read", receive},
    {"t6_semaphore_post", ROUTINE {
         constexpr size_t MOST = 15;  // SEMAPHORE_MAX_VALUE in ckernel_structs.h
         Unit u(p, call);
         if (auto& posts = posts_of(u); posts.size() < MOST) posts.push_back(issued(p, thread_of(p)).now);
         return true;
     }},
    {"t6_semaphore_get", ROUTINE {
         Unit u(p, call);
         if (auto& posts = posts_of(u); !posts.empty()) posts.erase(posts.begin());
         return true;
     }},
    {"t6_semaphore_wait_on_zero", ROUTINE {
         Unit u(p, call);
         if (posts_of(u).empty()) p.fault(call.name, " comes before its post, and the simulator runs the threads in the order of the program");
         u.work(thread_of(p), 0, posts_of(u).front());
         // The unpack thread may now read what the pack thread has written.
         for (CircularBuffer& buffer : u.core.buffers)
             if (buffer.producer == COMPUTE && thread_of(p) == UNPACK) buffer.waited[COMPUTE] = std::max(buffer.waited[COMPUTE], buffer.reserved);
         return true;
     }},
};

}  // namespace
}  // namespace ttc
