// What the NoC's writes replaced, so that a launch which updates a tensor in place can be run again.
#pragma once

#include "base.h"

namespace ttc {

class Journal {
public:
    // `bytes` must stay where they are until the journal is undone or closed.
    void save(u8* bytes, u32 size) {
        entries_.push_back({bytes, size});
        saved_.insert(saved_.end(), bytes, bytes + size);
    }
    void undo() {
        for (; !entries_.empty(); entries_.pop_back()) {
            auto [bytes, size] = entries_.back();
            std::memcpy(bytes, saved_.data() + saved_.size() - size, size);
            saved_.resize(saved_.size() - size);
        }
    }

    bool is_open = false;

private:
    std::vector<std::pair<u8*, u32>> entries_;
    std::vector<u8> saved_;
};

}  // namespace ttc
