// The settings that the compute API's calls take.
#pragma once

#include "ttc/kernel.h"

namespace ckernel {

enum class SrcOrder { Regular, Reverse };
enum class VectorMode { None, R, C, RC = 4, RC_custom = 6 };
enum class InputClamping { None, ClampToNegative };
enum class RsqrtMode { Default, Fast };
enum class ReciprocalDestAcc { BF16, FP32 };
enum class DstRoundingMode { Default, NearestEven };
enum class PoolType { SUM, AVG, MAX, MIN };
enum class ReduceDim { REDUCE_ROW, REDUCE_COL, REDUCE_SCALAR };
enum class BroadcastType { NONE, COL, ROW, SCALAR };
enum class EltwiseBinaryType { ELWMUL, ELWDIV, ELWADD, ELWSUB, ELWLESS };
enum class EltwiseBinaryReuseDestType { NONE, DEST_TO_SRCA, DEST_TO_SRCB };
enum class DataCopyType { A2D, B2D };
enum class DstSync { SyncHalf, SyncFull };
enum class MathFidelity { LoFi, HiFi2 = 2, HiFi3, HiFi4 };
enum class PackMode { Default, Untilize, Tilize };
enum class Transpose { None, IntraFace, InterFace, Both };
enum class ReluType { NO_RELU, ZERO_RELU, MIN_THRESHOLD_RELU, MAX_THRESHOLD_RELU };
constexpr bool UnpackToDestEn = true, UnpackToDestDis = false;

struct ReluConfig {
    static constexpr ReluConfig none() { return {0}; }
    static constexpr ReluConfig zero() { return {1}; }
    static constexpr ReluConfig min_threshold(uint32_t bf16) { return {2 | bf16 << 16}; }
    static constexpr ReluConfig max_threshold(uint32_t bf16) { return {3 | bf16 << 16}; }
    static constexpr ReluConfig from_packed(uint32_t packed) { return {packed}; }
    constexpr ReluType get_mode() const { return ReluType(packed & 3); }
    constexpr uint32_t get_threshold() const { return packed >> 16; }
    uint32_t packed;
};

}  // namespace ckernel

namespace ttc {
// The engine has two bits for a VectorMode.
constexpr TTC_INLINE uint32_t face_set(ckernel::VectorMode mode) { return uint32_t(mode) == 4 ? 0 : uint32_t(mode) % 3 ? uint32_t(mode) : 3; }
}  // namespace ttc
