// The vendor's precautions against a matmul's power spikes. Each holds for a whole kernel and changes
// only its time, so the engine gets them as symbols of the binary.
#pragma once

#define TTC_TEXT(value) #value
#define TTC_SETTING(name) __asm__(".globl ttc_" #name "\n.set ttc_" #name ", " TTC_TEXT(name));

#if MM_THROTTLE
static_assert(MM_THROTTLE > 0 && MM_THROTTLE <= 5, "MM_THROTTLE is a level from 0 to 5");
TTC_SETTING(MM_THROTTLE)
#endif
#if MM_STAGGER_TYPE && defined(ARCH_WORMHOLE)
TTC_SETTING(MM_STAGGER_TYPE)
TTC_SETTING(MM_STAGGER_VALUE)
#endif

#undef TTC_SETTING
#undef TTC_TEXT
