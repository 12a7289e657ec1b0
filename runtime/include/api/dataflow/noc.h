// One NoC. The ends of a transfer are objects, and noc_traits_t says how each gives its address.
#pragma once

#include "api/dataflow/dataflow_api.h"

template <class T> struct noc_traits_t {
    static_assert(sizeof(T) == 0, "this type cannot be an end of a NoC transfer");
};
template <class T> inline constexpr bool is_scratchpad_v = false;

struct DataflowBufferArgs {
    uint32_t offset_bytes = 0;
};

enum class NocOptions : uint32_t {
    DEFAULT = 0, TXN_ID = 1, POSTED = 2, CUSTOM_VC = 4, MCAST_INCL_SRC = 8, INLINE_L1 = 16, INLINE_REG = 32,
};
constexpr NocOptions operator|(NocOptions a, NocOptions b) { return NocOptions(uint32_t(a) | uint32_t(b)); }
constexpr bool has_flag(NocOptions options, NocOptions flag) { return uint32_t(options) & uint32_t(flag); }

struct NocOptVals {
    uint32_t vc = NOC_UNICAST_WRITE_VC;
    uint32_t trid = 0;
};

class Noc {
    using enum NocOptions;
    template <class T> using SourceArgs = typename noc_traits_t<T>::src_args_type;
    template <class T> using TargetArgs = typename noc_traits_t<T>::dst_args_type;
    static constexpr uint32_t ANY_SIZE = NOC_MAX_BURST_SIZE + 1;

public:
    enum class AddressType { NOC, LOCAL_L1 };
    static constexpr uint32_t INVALID_TXN_ID = ~0u;

    TTC_INLINE Noc() : id_(noc_index) {}
    TTC_INLINE explicit Noc(uint8_t id) : id_(id) {}
    TTC_INLINE uint8_t get_noc_id() const { return id_; }
    TTC_INLINE bool is_local_bank(uint32_t x, uint32_t y) const { return ttc::is_own(get_noc_addr(x, y, 0)); }
    TTC_INLINE bool is_local_addr(uint64_t address) const { return ttc::is_own(address); }

    template <NocOptions options = DEFAULT, uint32_t max_page_size = ANY_SIZE, bool traced = true, class From, class To>
    TTC_INLINE void async_read(const From& from, const To& to, uint32_t size, const SourceArgs<From>& from_args,
                               const TargetArgs<To>& to_args, const NocOptVals& values = {}) const {
        if constexpr (has_flag(options, TXN_ID)) noc_async_read_set_trid(values.trid, id_);
        noc_async_read(source<REMOTE>(from, from_args), target<LOCAL>(to, to_args), size, id_, channel<options>(values));
    }

    template <NocOptions options = DEFAULT, uint32_t max_page_size = ANY_SIZE, class From>
    TTC_INLINE void set_async_read_state(const From& from, uint32_t size, const SourceArgs<From>& args, const NocOptVals& values = {}) const {
        ttc::set_state(source<REMOTE>(from, args), max_page_size < ANY_SIZE ? size : ttc::KEPT_SIZE,
                       ttc::read_state(id_, channel<options>(values)));
        if constexpr (has_flag(options, TXN_ID)) noc_async_read_set_trid(values.trid, id_);
    }

    template <NocOptions options = DEFAULT, uint32_t max_page_size = ANY_SIZE, class From, class To>
    TTC_INLINE void async_read_with_state(const From& from, const To& to, uint32_t size, const SourceArgs<From>& from_args,
                                          const TargetArgs<To>& to_args, const NocOptVals& = {}) const {
        static_assert(!has_flag(options, TXN_ID) || max_page_size < ANY_SIZE, "with state, a transaction id needs single packets");
        noc_async_read_with_state(source<REMOTE>(from, from_args), target<LOCAL>(to, to_args),
                                  max_page_size < ANY_SIZE ? ttc::KEPT_SIZE : size, id_);
    }

    template <NocOptions options = DEFAULT, uint32_t max_page_size = ANY_SIZE, bool traced = true, class From, class To>
    TTC_INLINE void async_write(const From& from, const To& to, uint32_t size, const SourceArgs<From>& from_args,
                                const TargetArgs<To>& to_args, const NocOptVals& values = {}) const {
        if constexpr (has_flag(options, TXN_ID)) noc_async_write_set_trid(values.trid, id_);
        noc_async_write<max_page_size, traced, has_flag(options, POSTED)>(
            source<LOCAL>(from, from_args), target<REMOTE>(to, to_args), size, id_, channel<options>(values));
    }

    template <NocOptions options = DEFAULT, uint32_t max_page_size = ANY_SIZE, bool traced = true, class From, class To>
    TTC_INLINE void async_write_multicast(const From& from, const To& to, uint32_t size, uint32_t destinations,
                                          const SourceArgs<From>& from_args,
                                          const typename noc_traits_t<To>::dst_args_mcast_type& to_args, bool linked = false) const {
        static_assert(!has_flag(options, TXN_ID | POSTED), "a multicast has no transaction id, and cannot be posted");
        uint32_t local = source<LOCAL>(from, from_args);
        uint64_t remote = noc_traits_t<To>::template dst_addr_mcast<REMOTE>(to, *this, to_args);
        if constexpr (has_flag(options, MCAST_INCL_SRC)) noc_async_write_multicast_loopback_src(local, remote, size, destinations, linked, id_);
        else noc_async_write_multicast(local, remote, size, destinations, linked, id_);
    }

    template <NocOptions options = DEFAULT, uint32_t max_page_size = ANY_SIZE, class To>
    TTC_INLINE void set_async_write_state(const To& to, uint32_t size, const TargetArgs<To>& args, const NocOptVals& values = {}) const {
        static_assert(!has_flag(options, TXN_ID), "a write with state has no transaction id");
        ttc::set_state(target<REMOTE>(to, args), max_page_size < ANY_SIZE ? size : ttc::KEPT_SIZE,
                       ttc::write_command(id_, values.vc, has_flag(options, POSTED)));
    }

    template <NocOptions options = DEFAULT, uint32_t max_page_size = ANY_SIZE, class From, class To>
    TTC_INLINE void async_write_with_state(const From& from, const To& to, uint32_t size, const SourceArgs<From>& from_args,
                                           const TargetArgs<To>& to_args, const NocOptVals& = {}) const {
        static_assert(!has_flag(options, TXN_ID), "a write with state has no transaction id");
        noc_async_write_with_state<has_flag(options, POSTED)>(source<LOCAL>(from, from_args), target<REMOTE>(to, to_args),
                                                              max_page_size < ANY_SIZE ? ttc::KEPT_SIZE : size, id_);
    }

    template <NocOptions options = DEFAULT, class To>
    TTC_INLINE void inline_dw_write(const To& to, uint32_t value, const TargetArgs<To>& args, uint8_t byte_enable = 0xF,
                                    const NocOptVals& values = {}) const {
        static_assert(!has_flag(options, TXN_ID), "an inline write has no transaction id");
        noc_inline_dw_write<InlineWriteDst::DEFAULT, has_flag(options, POSTED)>(target<REMOTE>(to, args), value, byte_enable, id_,
                                                                                channel<options>(values));
    }

    // Reads the zeros that the firmware keeps in L1.
    template <class To> TTC_INLINE void async_write_zeros(const To& to, uint32_t size, const TargetArgs<To>& args = {}) const {
        uint32_t address = target<LOCAL>(to, args);
        uint64_t zeros = get_noc_addr(MEM_ZEROS_BASE);
        if (size >= MEM_ZEROS_SIZE) noc_async_read_one_packet_set_state(zeros, MEM_ZEROS_SIZE, 0, id_);
        for (; size >= MEM_ZEROS_SIZE; size -= MEM_ZEROS_SIZE, address += MEM_ZEROS_SIZE)
            noc_async_read_one_packet_with_state(MEM_ZEROS_BASE, address, 0, id_);
        if (size) noc_async_read(zeros, address, size, id_);
    }
    // Sends `zeros`, which the caller has filled with as much as a packet holds.
    template <class DSpec, class Zeros>
    TTC_INLINE void async_write_zeros(const TensorAccessor<DSpec>& to, uint32_t size, const TargetArgs<TensorAccessor<DSpec>>& args,
                                      const Zeros& zeros) const {
        static_assert(DSpec::is_dram, "this form of async_write_zeros is for a tensor in DRAM");
        uint32_t local = source<LOCAL>(zeros, {});
        uint64_t remote = target<REMOTE>(to, args);
        for (uint32_t done = 0; done < size; done += NOC_MAX_BURST_SIZE)
            noc_async_write(local, remote + done, std::min<uint32_t>(size - done, NOC_MAX_BURST_SIZE), id_);
    }
    TTC_INLINE void write_zeros_l1_barrier() const { noc_async_read_barrier(id_); }
    TTC_INLINE void write_zeros_dram_barrier() const { noc_async_write_barrier(id_); }

    TTC_INLINE bool is_read_trid_flushed(uint32_t trid) const { return ncrisc_noc_read_with_transaction_id_flushed(id_, trid); }
    template <NocOptions options = DEFAULT> TTC_INLINE void async_read_barrier(const NocOptVals& values = {}) const {
        has_flag(options, TXN_ID) ? noc_async_read_barrier_with_trid(values.trid, id_) : noc_async_read_barrier(id_);
    }
    template <NocOptions options = DEFAULT> TTC_INLINE void async_write_barrier(const NocOptVals& values = {}) const {
        has_flag(options, TXN_ID) ? noc_async_write_barrier_with_trid(values.trid, id_) : noc_async_write_barrier(id_);
    }
    template <NocOptions options = DEFAULT> TTC_INLINE void async_writes_flushed(const NocOptVals& values = {}) const {
        static_assert(!has_flag(options, POSTED) || !has_flag(options, TXN_ID), "posted writes are flushed all together");
        if constexpr (has_flag(options, POSTED)) noc_async_posted_writes_flushed(id_);
        else if constexpr (has_flag(options, TXN_ID)) noc_async_write_flushed_with_trid(values.trid, id_);
        else noc_async_writes_flushed(id_);
    }
    TTC_INLINE void async_atomic_barrier() const { noc_async_atomic_barrier(id_); }
    TTC_INLINE void async_full_barrier() const { noc_async_full_barrier(id_); }

private:
    static constexpr AddressType REMOTE = AddressType::NOC, LOCAL = AddressType::LOCAL_L1;

    template <AddressType type, class T> TTC_INLINE auto source(const T& end, const SourceArgs<T>& args) const {
        return noc_traits_t<T>::template src_addr<type>(end, *this, args);
    }
    template <AddressType type, class T> TTC_INLINE auto target(const T& end, const TargetArgs<T>& args) const {
        return noc_traits_t<T>::template dst_addr<type>(end, *this, args);
    }
    template <NocOptions options> static TTC_INLINE uint32_t channel(const NocOptVals& values) {
        return has_flag(options, CUSTOM_VC) ? values.vc : NOC_UNICAST_WRITE_VC;
    }

    uint8_t id_;
};

namespace ttc {
// For memory of the core's own. Its traits add `address(memory, written)`.
template <class T> struct LocalTraits {
    using src_args_type = DataflowBufferArgs;
    using dst_args_type = DataflowBufferArgs;
    struct dst_args_mcast_type {
        uint32_t noc_x_start = 0, noc_y_start = 0, noc_x_end = 0, noc_y_end = 0, offset_bytes = 0;
    };

    template <Noc::AddressType type> static TTC_INLINE uint32_t src_addr(const T& memory, const Noc&, const src_args_type& args) {
        static_assert(type == Noc::AddressType::LOCAL_L1, "the core's own memory cannot be the source of a read");
        return noc_traits_t<T>::address(memory, false) + args.offset_bytes;
    }
    template <Noc::AddressType type> static TTC_INLINE uint32_t dst_addr(const T& memory, const Noc&, const dst_args_type& args) {
        static_assert(type == Noc::AddressType::LOCAL_L1, "the core's own memory cannot be the destination of a write");
        return noc_traits_t<T>::address(memory, true) + args.offset_bytes;
    }
    template <Noc::AddressType> static TTC_INLINE uint64_t dst_addr_mcast(const T& memory, const Noc&, const dst_args_mcast_type& args) {
        uint32_t address = noc_traits_t<T>::address(memory, true) + args.offset_bytes;
        return get_noc_multicast_addr(args.noc_x_start, args.noc_y_start, args.noc_x_end, args.noc_y_end, address);
    }
};

// For memory anywhere on the NoC. Its traits add `address(memory, args, noc)`.
template <class T, class Args> struct RemoteTraits {
    using src_args_type = Args;
    using dst_args_type = Args;

    template <Noc::AddressType type> static TTC_INLINE auto src_addr(const T& memory, const Noc& noc, const Args& args) {
        uint64_t address = noc_traits_t<T>::address(memory, args, noc.get_noc_id());
        if constexpr (type == Noc::AddressType::NOC) {
            return address;
        } else {
            ASSERT(!noc_traits_t<T>::names_core || is_own(address));
            return uint32_t(address);
        }
    }
    template <Noc::AddressType type> static TTC_INLINE auto dst_addr(const T& memory, const Noc& noc, const Args& args) {
        return src_addr<type>(memory, noc, args);
    }
    // Whether the address must be this core's when it is the near end of a transfer.
    static constexpr bool names_core = true;
};
}  // namespace ttc

#include "api/dataflow/endpoints.h"
#include "api/tensor/noc_traits.h"
