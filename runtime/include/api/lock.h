// Calls a function when its scope ends.
#pragma once

#include "ttc/kernel.h"

template <class Release> class Lock {
public:
    TTC_INLINE Lock(Release release) : release_(release) {}
    Lock(const Lock&) = delete;
    TTC_INLINE ~Lock() { release_(); }

private:
    Release release_;
};

namespace ttc {
// The vendor's locks only feed its NoC debugger on these chips. The engine checks every access without them.
TTC_INLINE auto scope() { return Lock([] {}); }
}  // namespace ttc
