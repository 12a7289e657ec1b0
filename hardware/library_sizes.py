"""What the routines of libgcc, libc and libm bring into a kernel, by architecture.

Written by benchmarks/library_sizes.py, from SFPI 7.87.
"""

# fmt: off
DATA_BYTES = {
    "blackhole": (
        (   8, "ceil"),
        (   8, "exp2"),
        (   8, "exp2f"),
        (   8, "acosf acoshf asinf asinhf exp2f hypotf powf sqrtf"),
        (   8, "fmodf remainderf"),
        (   8, "acos asin log log10 log2"),
        (   8, "log2"),
        (   8, "log2f"),
        (   8, "log2f logf"),
        (   8, "acosf asinf log10f log2f logf"),
        (   8, "remainder"),
        (   8, "remainderf"),
        (   8, "nearbyintf rintf"),
        (   8, "cos floor lgamma sin tan tgamma tgammaf"),
        (  16, "acoshf"),
        (  16, "asinhf"),
        (  16, "ceilf"),
        (  16, "coshf"),
        (  16, "acos acosh asin asinh exp2 hypot pow sqrt"),
        (  16, "expf"),
        (  16, "acoshf asinhf atanhf coshf erfcf erff exp2f expf expm1f log1pf powf sinhf "
               "tanhf tgammaf"),
        (  16, "fmod remainder"),
        (  16, "hypot"),
        (  16, "hypotf"),
        (  16, "log log2"),
        (  16, "nearbyint rint"),
        (  16, "cosf floorf lgammaf sinf tanf tgammaf"),
        (  16, "tanhf"),
        (  24, "acosh"),
        (  24, "asinh"),
        (  24, "atanhf"),
        (  24, "cbrtf"),
        (  24, "exp"),
        (  24, "cosf exp2f ldexpf powf sinf tanf"),
        (  24, "sinhf"),
        (  24, "tanh"),
        (  32, "atanh"),
        (  32, "cosh"),
        (  32, "log10f"),
        (  48, "atan2f"),
        (  48, "cbrt"),
        (  48, "acosh asinh atanh cosh erf erfc erfcf erff exp exp2 expm1 log1p pow sinh "
               "tanh tgamma"),
        (  48, "cos exp2 ldexp pow sin tan"),
        (  48, "sinh"),
        (  56, "log10"),
        (  56, "acoshf asinhf atanhf log1pf"),
        (  64, "__divdf3 acos acosh asin asinh atan atan2 atanh cbrt cosh erf erfc erfcf "
               "erff exp exp2 expm1 fmod hypot lgamma log log10 log1p log2 pow remainder "
               "sinh sqrt tan tanh tgamma"),
        (  64, "__divsf3 acosf acoshf asinf asinhf atan2f atanf atanhf cbrtf coshf erfcf "
               "erff exp2f expf expm1f fmodf hypotf lgammaf log10f log1pf log2f logf powf "
               "remainderf sinhf sqrtf tanf tanhf tgammaf"),
        (  64, "acoshf asinhf lgammaf log10f log2f logf tgammaf"),
        (  72, "coshf erfcf erff expf sinhf tgammaf"),
        (  72, "cosf lgammaf sinf tgammaf"),
        (  72, "tanf"),
        (  80, "acosf"),
        (  80, "asinf"),
        (  80, "coshf expm1f sinhf tanhf"),
        (  96, "atan2"),
        ( 104, "atan2f atanf"),
        ( 120, "acosh asinh lgamma log log10 log2 tgamma"),
        ( 120, "acosh asinh atanh log1p"),
        ( 136, "acos"),
        ( 136, "exp2f powf"),
        ( 136, "cos lgamma sin tgamma"),
        ( 136, "tan"),
        ( 144, "asin"),
        ( 160, "cosh erf erfc exp sinh tgamma"),
        ( 160, "cosh expm1 sinh tanh"),
        ( 208, "atan atan2"),
        ( 256, "__divdi3 __moddi3 __udivdi3 __umoddi3"),
        ( 256, "erfcf erff"),
        ( 264, "exp2 pow"),
        ( 304, "lgammaf tgammaf"),
        ( 520, "erf erfc"),
        ( 592, "lgamma tgamma"),
        ( 600, "cos sin tan"),
        (1048, "cosf sinf tanf"),
        (1768, "lgamma lgammaf"),
    ),
    "wormhole": (
        (   8, "ceil"),
        (   8, "exp2"),
        (   8, "exp2f"),
        (   8, "acosf acoshf asinf asinhf exp2f hypotf powf sqrtf"),
        (   8, "fmodf remainderf"),
        (   8, "acos asin log log10 log2"),
        (   8, "log2"),
        (   8, "log2f"),
        (   8, "log2f logf"),
        (   8, "acosf asinf log10f log2f logf"),
        (   8, "remainder"),
        (   8, "remainderf"),
        (   8, "nearbyintf rintf"),
        (   8, "cos floor lgamma sin tan tgamma tgammaf"),
        (  16, "acoshf"),
        (  16, "asinhf"),
        (  16, "ceilf"),
        (  16, "coshf"),
        (  16, "acos acosh asin asinh exp2 hypot pow sqrt"),
        (  16, "expf"),
        (  16, "acoshf asinhf atanhf coshf erfcf erff exp2f expf expm1f log1pf powf sinhf "
               "tanhf tgammaf"),
        (  16, "fmod remainder"),
        (  16, "hypot"),
        (  16, "hypotf"),
        (  16, "log log2"),
        (  16, "nearbyint rint"),
        (  16, "cosf floorf lgammaf sinf tanf tgammaf"),
        (  16, "tanhf"),
        (  24, "acosh"),
        (  24, "asinh"),
        (  24, "atanhf"),
        (  24, "cbrtf"),
        (  24, "exp"),
        (  24, "cosf exp2f ldexpf powf sinf tanf"),
        (  24, "sinhf"),
        (  24, "tanh"),
        (  32, "atanh"),
        (  32, "cosh"),
        (  32, "log10f"),
        (  48, "atan2f"),
        (  48, "cbrt"),
        (  48, "acosh asinh atanh cosh erf erfc erfcf erff exp exp2 expm1 log1p pow sinh "
               "tanh tgamma"),
        (  48, "cos exp2 ldexp pow sin tan"),
        (  48, "sinh"),
        (  56, "log10"),
        (  56, "acoshf asinhf atanhf log1pf"),
        (  64, "__divdf3 acos acosh asin asinh atan atan2 atanh cbrt cosh erf erfc erfcf "
               "erff exp exp2 expm1 fmod hypot lgamma log log10 log1p log2 pow remainder "
               "sinh sqrt tan tanh tgamma"),
        (  64, "__divsf3 acosf acoshf asinf asinhf atan2f atanf atanhf cbrtf coshf erfcf "
               "erff exp2f expf expm1f fmodf hypotf lgammaf log10f log1pf log2f logf powf "
               "remainderf sinhf sqrtf tanf tanhf tgammaf"),
        (  64, "acoshf asinhf lgammaf log10f log2f logf tgammaf"),
        (  72, "coshf erfcf erff expf sinhf tgammaf"),
        (  72, "cosf lgammaf sinf tgammaf"),
        (  72, "tanf"),
        (  80, "acosf"),
        (  80, "asinf"),
        (  80, "coshf expm1f sinhf tanhf"),
        (  96, "atan2"),
        ( 104, "atan2f atanf"),
        ( 120, "acosh asinh lgamma log log10 log2 tgamma"),
        ( 120, "acosh asinh atanh log1p"),
        ( 136, "acos"),
        ( 136, "exp2f powf"),
        ( 136, "cos lgamma sin tgamma"),
        ( 136, "tan"),
        ( 144, "asin"),
        ( 160, "cosh erf erfc exp sinh tgamma"),
        ( 160, "cosh expm1 sinh tanh"),
        ( 208, "atan atan2"),
        ( 256, "__adddf3 __addsf3 __divdf3 __divdi3 __divsf3 __extendsfdf2 __floatdidf "
               "__floatdisf __floatsidf __floatsisf __floatundidf __floatundisf "
               "__floatunsidf __floatunsisf __moddi3 __muldf3 __mulsf3 __subdf3 __subsf3 "
               "__udivdi3 __umoddi3 acos acosf acosh acoshf asin asinf asinh asinhf atan "
               "atan2 atan2f atanf atanh atanhf cbrt cbrtf ceil ceilf cos cosf cosh coshf "
               "erf erfc erfcf erff exp exp2 exp2f expf expm1 expm1f floor floorf fma fmaf "
               "fmod fmodf hypot hypotf ldexp ldexpf lgamma lgammaf log log10 log10f log1p "
               "log1pf log2 log2f logf nearbyint nearbyintf nextafter nextafterf pow powf "
               "remainder remainderf rint rintf round roundf sin sinf sinh sinhf sqrt sqrtf "
               "tan tanf tanh tanhf tgamma tgammaf trunc truncf"),
        ( 256, "erfcf erff"),
        ( 264, "exp2 pow"),
        ( 304, "lgammaf tgammaf"),
        ( 520, "erf erfc"),
        ( 592, "lgamma tgamma"),
        ( 600, "cos sin tan"),
        (1048, "cosf sinf tanf"),
        (1768, "lgamma lgammaf"),
    ),
}
"""Static data, and the routines that share it."""

STACK_BYTES = {
    "blackhole": (
        (  16, "__divdf3 __fixdfdi __fixsfdi __fixunsdfdi __fixunssfdi __muldf3 fmaxf fminf "
               "round roundf trunc truncf"),
        (  32, "__floatdidf __floatdisf __floatundidf __floatundisf fmax fmin nextafterf"),
        (  48, "atanf cbrtf ceil ceilf floor floorf fma fmaf fmodf ldexpf nearbyint "
               "nearbyintf rint rintf sqrtf"),
        (  64, "atan cbrt fmod logf nextafter"),
        (  80, "atan2f ldexp log2f sqrt"),
        (  96, "acosf asinf atan2 expm1f hypotf log10f log1pf remainderf"),
        ( 112, "expf log"),
        ( 128, "acos asin asinhf lgammaf log2 remainder tanhf"),
        ( 144, "acoshf atanhf coshf erfcf erff exp2f expm1 hypot log1p powf"),
        ( 160, "exp log10 sinhf"),
        ( 176, "tgammaf"),
        ( 192, "asinh erf tanh"),
        ( 208, "erfc exp2 lgamma pow"),
        ( 224, "acosh cosh sinh"),
        ( 240, "atanh tgamma"),
        ( 592, "cosf sinf tanf"),
        ( 880, "cos sin tan"),
    ),
    "wormhole": (
        (  16, "__addsf3 __extendsfdf2 __fixdfdi __fixsfdi __fixunsdfdi __fixunssfdi "
               "__floatsidf __floatsisf __floatunsidf __floatunsisf __subsf3 fmaxf fminf"),
        (  32, "__adddf3 __floatdidf __floatdisf __floatundidf __floatundisf __mulsf3 "
               "__subdf3 fmax fmin roundf truncf"),
        (  48, "__divdi3 __divsf3 __muldf3 __udivdi3 round trunc"),
        (  64, "__moddi3 __umoddi3 ceilf floorf nearbyintf nextafterf rintf"),
        (  80, "__divdf3 ceil floor fma fmaf fmodf ldexpf nearbyint rint"),
        (  96, "atanf cbrtf expm1f nextafter sqrtf"),
        ( 112, "expf ldexp log1pf logf"),
        ( 128, "atan atan2f cbrt fmod log2f tanhf"),
        ( 144, "acosf asinf asinhf coshf erfcf erff hypotf log10f remainderf sqrt"),
        ( 160, "acoshf atan2 atanhf expm1 sinhf"),
        ( 176, "exp exp2f lgammaf log powf"),
        ( 192, "acos asin log1p log2 remainder"),
        ( 208, "erf hypot tanh"),
        ( 224, "erfc log10 tgammaf"),
        ( 240, "asinh cosh sinh"),
        ( 256, "exp2 lgamma pow"),
        ( 272, "acosh"),
        ( 288, "atanh tgamma"),
        ( 624, "cosf sinf tanf"),
        ( 912, "cos sin tan"),
    ),
}
"""The deepest stack, and the routines that need it."""

ERRNO_BYTES = {"blackhole": (1768, 7488), "wormhole": (1768, 7500)}
"""The static data and the code of libc's `__errno`, which comes with stdio and malloc."""

SETS_ERRNO = (
    "acos acosf acosh acoshf asin asinf asinh asinhf atanh atanhf cosh coshf erf "
    "erfc erfcf erff exp exp2 exp2f expf expm1 expm1f fmod fmodf hypot hypotf "
    "ldexp ldexpf lgamma lgammaf log log10 log10f log1p log1pf log2 log2f logf "
    "pow powf remainder remainderf sinh sinhf sqrt sqrtf tanh tanhf tgamma "
    "tgammaf"
)
