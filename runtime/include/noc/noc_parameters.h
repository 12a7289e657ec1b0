// The NoC's limits, and the fields of its addresses.
#pragma once

#define NUM_NOCS 2
#define NOC_MAX_BURST_SIZE TTC_PACKET_BYTES
#define NOC_MAX_BURST_WORDS 256
#define NOC_WORD_BYTES (NOC_MAX_BURST_SIZE / NOC_MAX_BURST_WORDS)
#define NOC_MAX_TRANSACTION_ID 0xF
#define NOC_MAX_TRANSACTION_ID_COUNT 255
#define NOC_UNICAST_WRITE_VC 1
#define NOC_MULTICAST_WRITE_VC 4

#define NOC_L1_READ_ALIGNMENT_BYTES L1_ALIGNMENT
#define NOC_L1_WRITE_ALIGNMENT_BYTES L1_ALIGNMENT
#define NOC_DRAM_READ_ALIGNMENT_BYTES DRAM_ALIGNMENT
#define NOC_DRAM_WRITE_ALIGNMENT_BYTES L1_ALIGNMENT

#define NOC_ADDR_LOCAL_BITS 36
#define NOC_ADDR_NODE_ID_BITS 6
#define NOC_NODE_ID_MASK 63
#define NOC_LOCAL_ADDR_OFFSET(address) ((address) & ((uint64_t(1) << NOC_ADDR_LOCAL_BITS) - 1))
#define NOC_UNICAST_ADDR_X(address) ((address) >> NOC_ADDR_LOCAL_BITS & NOC_NODE_ID_MASK)
#define NOC_UNICAST_ADDR_Y(address) ((address) >> (NOC_ADDR_LOCAL_BITS + NOC_ADDR_NODE_ID_BITS) & NOC_NODE_ID_MASK)
#define NOC_XY_ADDR(x, y, address) (uint64_t((y) << NOC_ADDR_NODE_ID_BITS | (x)) << NOC_ADDR_LOCAL_BITS | (address))
// Both NoCs take the same translated coordinates.
#define NOC_X(x) (x)
#define NOC_Y(y) (y)
#define DYNAMIC_NOC_X(noc, x) (x)
#define DYNAMIC_NOC_Y(noc, y) (y)
