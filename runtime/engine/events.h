// What is yet to happen, in order of time.
#pragma once

#include <array>
#include <cmath>
#include <queue>

#include "base.h"

namespace ttc {

struct Event {
    // At equal times data lands before a processor looks at it.
    enum Kind { LAND, REQUEST, SEND, PORT, CALL, RUN, PAUSE };
    // The bits of times sort as the times do, since none is negative.
    __uint128_t key() const { return __uint128_t(bit_cast<u64>(time)) << 64 | order; }
    bool operator<(const Event& other) const { return key() > other.key(); }
    Kind kind() const { return Kind(order >> 56); }
    Time time;
    u64 order;
    void* subject;
};

// A calendar with a list for each of the coming cycles. A list is sorted when its cycle comes.
class EventQueue {
public:
    void clear() {
        due_.clear();
        distant_ = {};
        entries_.resize(1);
        filled_.fill(0);
        cycle_ = serial_ = listed_ = spare_ = 0;
    }

    bool empty() const { return due_.empty() && !listed_ && distant_.empty(); }

    void push(Time time, Event::Kind kind, void* subject) {
        Event event{time, u64(kind) << 56 | serial_++, subject};
        i64 cycle = time;
        if (cycle <= cycle_) return make_due(event);
        if (cycle >= cycle_ + CYCLES) return distant_.push(event);
        if (!spare_) spare_ = entries_.size(), entries_.emplace_back();
        u32 entry = spare_, list = u64(cycle) % CYCLES;
        spare_ = entries_[entry].next;
        entries_[entry] = {event, filled_[list / 64] >> list % 64 & 1 ? lists_[list] : 0};
        lists_[list] = entry;
        filled_[list / 64] |= u64(1) << list % 64;
        listed_++;
    }

    // Whether an event at `time` would come before all others.
    bool precedes_all(Time time) {
        if (due_.empty()) advance(time);
        return due_.empty() || time < due_.back().time;
    }

    Time next_time() {
        if (empty()) return INFINITY;
        if (due_.empty()) advance(INT64_MAX - 1);
        return due_.back().time;
    }

    Event pop() {
        if (due_.empty()) advance(INT64_MAX - 1);
        Event event = due_.back();
        due_.pop_back();
        return event;
    }

private:
    static constexpr i64 CYCLES = 4096;
    struct Entry {
        Event event;
        u32 next;  // or 0
    };

    void make_due(const Event& event) {
        due_.push_back(event);
        Event* place = &due_.back();
        for (; place != due_.data() && event < place[-1]; place--) *place = place[-1];
        *place = event;
    }

    // Moves on to the next cycle in which anything happens, unless that is after `last`.
    void advance(i64 last) {
        i64 next = listed_ ? cycle_ + 1 : INT64_MAX;
        for (; listed_; next = (next | 63) + 1)
            if (u64 ahead = filled_[u64(next) % CYCLES / 64] >> (next & 63)) {
                next += __builtin_ctzll(ahead);
                break;
            }
        i64 first = distant_.empty() ? next : std::min(next, i64(distant_.top().time));
        cycle_ = std::max(cycle_, std::min(first, last));
        if (cycle_ == next) {
            u32 list = u64(next) % CYCLES;
            filled_[list / 64] &= ~(u64(1) << list % 64);
            for (u32 entry = lists_[list]; entry; listed_--) {
                make_due(entries_[entry].event);
                entry = std::exchange(entries_[entry].next, std::exchange(spare_, entry));
            }
        }
        for (; !distant_.empty() && i64(distant_.top().time) == cycle_; distant_.pop()) make_due(distant_.top());
    }

    std::vector<Event> due_;              // in `cycle_`, with the earliest last
    std::priority_queue<Event> distant_;  // beyond the calendar's end
    std::vector<Entry> entries_;
    std::array<u32, CYCLES> lists_;
    std::array<u64, CYCLES / 64> filled_;  // a bit for each list
    i64 cycle_;
    u64 serial_;
    u32 listed_, spare_;
};

}  // namespace ttc
