// A semaphore in L1, of a reader or a writer.
#pragma once

#ifdef COMPILE_FOR_TRISC
#error "the simulator has no Semaphore for compute kernels"
#endif

#include "api/dataflow/noc.h"
#include "api/dataflow/semaphore_binding_token.h"

namespace ttc {
void semaphore_add(volatile uint32_t* semaphore, uint32_t step) TTC_NATIVE(noc_semaphore_add);
}

template <ProgrammableCoreType core_type = ProgrammableCoreType::TENSIX> class Semaphore {
public:
    TTC_INLINE explicit Semaphore(uint32_t id) : address_(get_semaphore<core_type>(id)) {}
    TTC_INLINE explicit Semaphore(SemaphoreBindingToken token) : Semaphore(token.id) {}

    TTC_INLINE uint32_t value() const { return *word(); }
    TTC_INLINE void set(uint32_t value) { noc_semaphore_set(word(), value); }
    TTC_INLINE void wait(uint32_t value) const { noc_semaphore_wait(word(), value); }
    TTC_INLINE void wait_min(uint32_t value) const { noc_semaphore_wait_min(word(), value); }
    TTC_INLINE void up(uint32_t step) { ttc::semaphore_add(word(), step); }
    TTC_INLINE void down(uint32_t step) { wait_min(step), up(-step); }

    TTC_INLINE void up(const Noc& noc, uint32_t x, uint32_t y, uint32_t step, uint8_t vc = NOC_UNICAST_WRITE_VC) {
        noc_semaphore_inc(get_noc_addr(x, y, address_), step, noc.get_noc_id(), vc);
    }
    TTC_INLINE void inc_multicast(const Noc& noc, uint32_t x0, uint32_t y0, uint32_t x1, uint32_t y1, uint32_t step, uint32_t destinations) {
        noc_semaphore_inc_multicast(get_noc_multicast_addr(x0, y0, x1, y1, address_), step, destinations, noc.get_noc_id());
    }

    // These copy its value: to another semaphore, or to the same one of other cores.
    TTC_INLINE void relay_unicast(const Noc& noc, const Semaphore& to, uint32_t x, uint32_t y) {
        noc_semaphore_set_remote(address_, get_noc_addr(x, y, to.address_), noc.get_noc_id());
    }
    template <NocOptions options = NocOptions::DEFAULT>
    TTC_INLINE void relay_multicast(const Noc& noc, const Semaphore& to, uint32_t x0, uint32_t y0, uint32_t x1, uint32_t y1,
                                    uint32_t destinations, bool linked = false) {
        uint64_t remote = get_noc_multicast_addr(x0, y0, x1, y1, to.address_);
        if constexpr (has_flag(options, NocOptions::MCAST_INCL_SRC))
            noc_semaphore_set_multicast_loopback_src(address_, remote, destinations, linked, noc.get_noc_id());
        else noc_semaphore_set_multicast(address_, remote, destinations, linked, noc.get_noc_id());
    }
    template <NocOptions options = NocOptions::DEFAULT>
    TTC_INLINE void set_multicast(const Noc& noc, uint32_t x0, uint32_t y0, uint32_t x1, uint32_t y1, uint32_t destinations,
                                  bool linked = false) {
        relay_multicast<options>(noc, *this, x0, y0, x1, y1, destinations, linked);
    }

private:
    TTC_INLINE volatile uint32_t* word() const { return reinterpret_cast<volatile uint32_t*>(address_); }
    uint32_t address_;
};
