// The ends of a transfer that are named by coordinates or by a bank.
#pragma once

#include "api/dataflow/noc.h"

struct UnicastEndpoint {
    TTC_INLINE uint64_t get_noc_unicast_addr(uint32_t x, uint32_t y, uint32_t address, uint8_t) const { return get_noc_addr(x, y, address); }
};

struct PrecomposedUnicastEndpoint {};

struct MulticastEndpoint {
    TTC_INLINE uint64_t get_noc_multicast_addr(uint32_t x0, uint32_t y0, uint32_t x1, uint32_t y1, uint32_t address, uint8_t) const {
        return ::get_noc_multicast_addr(x0, y0, x1, y1, address);
    }
};

enum class AllocatorBankType { L1, DRAM };
template <AllocatorBankType type> struct AllocatorBank {
    TTC_INLINE uint64_t get_noc_addr_from_bank_id(uint32_t bank, uint32_t address, uint8_t) const {
        return ::get_noc_addr_from_bank_id<type == AllocatorBankType::DRAM>(bank, address);
    }
};

namespace ttc {
struct UnicastArgs { uint32_t noc_x = 0, noc_y = 0, addr = 0; };
struct PrecomposedArgs { uint64_t noc_addr = 0; };
struct BankArgs { uint32_t bank_id = 0, addr = 0; };
}  // namespace ttc

template <> struct noc_traits_t<UnicastEndpoint> : ttc::RemoteTraits<UnicastEndpoint, ttc::UnicastArgs> {
    static constexpr bool names_core = false;
    static TTC_INLINE uint64_t address(const UnicastEndpoint&, const ttc::UnicastArgs& args, uint8_t) {
        return get_noc_addr(args.noc_x, args.noc_y, args.addr);
    }
};

template <> struct noc_traits_t<PrecomposedUnicastEndpoint> : ttc::RemoteTraits<PrecomposedUnicastEndpoint, ttc::PrecomposedArgs> {
    static TTC_INLINE uint64_t address(const PrecomposedUnicastEndpoint&, const ttc::PrecomposedArgs& args, uint8_t) { return args.noc_addr; }
};

template <AllocatorBankType type> struct noc_traits_t<AllocatorBank<type>> : ttc::RemoteTraits<AllocatorBank<type>, ttc::BankArgs> {
    static TTC_INLINE uint64_t address(const AllocatorBank<type>& banks, const ttc::BankArgs& args, uint8_t noc) {
        return banks.get_noc_addr_from_bank_id(args.bank_id, args.addr, noc);
    }
};

template <> struct noc_traits_t<MulticastEndpoint> {
    struct dst_args_mcast_type {
        uint32_t noc_x_start = 0, noc_y_start = 0, noc_x_end = 0, noc_y_end = 0, addr = 0;
    };
    template <Noc::AddressType> static TTC_INLINE uint64_t dst_addr_mcast(const MulticastEndpoint&, const Noc&, const dst_args_mcast_type& args) {
        return get_noc_multicast_addr(args.noc_x_start, args.noc_y_start, args.noc_x_end, args.noc_y_end, args.addr);
    }
};
