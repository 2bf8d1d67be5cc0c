/* Firmware compiles a model with its own project's flags. Those that would change a result are
 * errors here, and those that would only slow the kernels are overruled. */
#ifndef FERRULE_BARE_METAL_H
#define FERRULE_BARE_METAL_H

#if defined(FR_FLOAT_ABI_HARD) && !defined(__ARM_PCS_VFP)
#error "this model was compiled for -mfloat-abi=hard, but the project uses another float ABI"
#elif defined(FR_FLOAT_ABI_SOFTFP) && (defined(__ARM_PCS_VFP) || !defined(__ARM_FP))
#error "this model was compiled for -mfloat-abi=softfp, but the project uses another float ABI"
#elif defined(FR_FLOAT_ABI_SOFT) && defined(__ARM_FP)
#error "this model was compiled for -mfloat-abi=soft, but the project uses another float ABI"
#endif

#if defined(FR_COMPUTES_FLOATS) &&                                                                 \
    (defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) ||    \
     (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__))
#error "-ffast-math and -Ofast change this model's results: add -fno-fast-math for this file"
#endif

/* The kernels are written in the order that needs the fewest registers, which scheduling before
 * register allocation would undo. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__)
#pragma GCC optimize("O2", "no-schedule-insns")
#endif

#endif
