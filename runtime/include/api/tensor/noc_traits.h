// Tensors, their shards and their pages as the ends of a transfer.
#pragma once

#include "api/dataflow/noc.h"

namespace ttc {
struct PageArgs { uint32_t page_id = 0, offset_bytes = 0; };
struct ShardArgs { uint32_t shard_id = 0, offset_bytes = 0; };

template <class T, class Args = PageArgs> struct PagedTraits : RemoteTraits<T, Args> {
    static TTC_INLINE uint64_t address(const T& tensor, const Args& args, uint8_t noc) {
        auto [index, offset] = args;
        return tensor.get_noc_addr(index, offset, noc);
    }
};
}  // namespace ttc

template <class DSpec> struct noc_traits_t<TensorAccessor<DSpec>> : ttc::PagedTraits<TensorAccessor<DSpec>> {};
template <class Accessor> struct noc_traits_t<PageView<Accessor>> : ttc::PagedTraits<PageView<Accessor>> {};
template <class Accessor> struct noc_traits_t<ShardView<Accessor>> : ttc::PagedTraits<ShardView<Accessor>, ttc::ShardArgs> {};
template <> struct noc_traits_t<AbstractTensorAccessorWrapper> : ttc::PagedTraits<AbstractTensorAccessorWrapper> {};

template <> struct noc_traits_t<tensor_accessor::Page> : ttc::RemoteTraits<tensor_accessor::Page, DataflowBufferArgs> {
    static TTC_INLINE uint64_t address(const tensor_accessor::Page& page, const DataflowBufferArgs& args, uint8_t) {
        return page.noc_addr() + args.offset_bytes;
    }
};
