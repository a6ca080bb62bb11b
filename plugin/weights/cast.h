/* Reads one word of a tensor, with a cast that has the same bits as PyTorch's. */
#ifndef HW_WEIGHTS_CAST_H
#define HW_WEIGHTS_CAST_H

#include <string.h>

#include "plugin/include/haulway.h"
#include "plugin/weights/box.h"

/* Returns the float that has these bits. */
HW_WEIGHTS_INLINE float hw_float_of(uint32_t bits)
{
    float value;

    memcpy(&value, &bits, sizeof(value));
    return value;
}

/* Returns a float's bits. */
HW_WEIGHTS_INLINE uint32_t hw_bits_of(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>

/* Returns the bits of the nearest bfloat16. A tie goes to even. */
HW_WEIGHTS_INLINE uint32_t hw_to_bf16(float value)
{
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

/* Returns the bits of the nearest float16. A tie goes to even. */
HW_WEIGHTS_INLINE uint32_t hw_to_f16(float value)
{
    return __half_as_ushort(__float2half_rn(value));
}

/* Returns the value of a float16's bits. */
HW_WEIGHTS_INLINE float hw_from_f16(uint32_t bits)
{
    return __half2float(__ushort_as_half((unsigned short)bits));
}
#else
#define HW_BF16_NAN 0xffffu /* what PyTorch's vector code on x86 makes of any NaN */

/* Returns the bits of the nearest bfloat16. A tie goes to even. */
HW_WEIGHTS_INLINE uint32_t hw_to_bf16(float value)
{
    uint32_t bits = hw_bits_of(value);

    return (bits & 0x7fffffff) > 0x7f800000 ? HW_BF16_NAN
                                            : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* Returns the bits of the nearest float16. A tie goes to even. */
HW_WEIGHTS_INLINE uint32_t hw_to_f16(float value)
{
    uint32_t sign = hw_bits_of(value) >> 16 & 0x8000;
    uint32_t bits = hw_bits_of(value) & 0x7fffffff;

    if (bits > 0x7f800000)
        return sign | 0x7e00 | (bits >> 13 & 0x1ff);
    if (bits >= 0x47800000) /* 65,536 */
        return sign | 0x7c00;
    /* Next to 0.5, a float has the spacing of the subnormal results, so the addition rounds. */
    if (bits < 0x38800000)
        return sign | (hw_bits_of(hw_float_of(bits) + 0.5F) - hw_bits_of(0.5F));
    return sign | (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

/* Returns the value of a float16's bits. */
HW_WEIGHTS_INLINE float hw_from_f16(uint32_t bits)
{
    uint32_t sign = (bits & 0x8000) << 16;
    uint32_t rest = bits & 0x7fff;

    if (rest < 0x400)
        return hw_float_of(sign | hw_bits_of((float)rest * 0x1p-24F));
    return hw_float_of(sign | ((rest << 13) + ((rest < 0x7c00 ? 112U : 224U) << 23)));
}
#endif

/* A word of the box's size, as it is. */
HW_WEIGHTS_INLINE uint32_t hw_word_get(const struct hw_box *box, const void *at)
{
    return box->word_size == 1 ? *(const uint8_t *)at : *(const uint16_t *)at;
}

/* Stores the low bits of `word`. */
HW_WEIGHTS_INLINE void hw_word_set(const struct hw_box *box, void *at, uint32_t word)
{
    if (box->word_size == 1)
        *(uint8_t *)at = (uint8_t)word;
    else
        *(uint16_t *)at = (uint16_t)word;
}

/* The word that the tensor gives at this address. PyTorch too casts by way of float32. */
HW_WEIGHTS_INLINE uint32_t hw_word_cast(const struct hw_box *box, const void *at)
{
    if (!box->from)
        return hw_word_get(box, at);

    float value = box->from == HAUL_FLOAT32   ? *(const float *)at
                  : box->from == HAUL_FLOAT64 ? (float)*(const double *)at
                  : box->from == HAUL_FLOAT16
                      ? hw_from_f16(*(const uint16_t *)at)
                      : hw_float_of((uint32_t) * (const uint16_t *)at << 16);

    return box->to == HAUL_BFLOAT16 ? hw_to_bf16(value) : hw_to_f16(value);
}

#endif
