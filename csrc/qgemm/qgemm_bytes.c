/* qgemm.h on x86's pmaddubsw, which multiplies uint8 by int8 and adds pairs.
 *
 * Those sums saturate at 16 bits, so b must lie between -64 and 64.
 */
#include "bytes.h"

typedef uint8_t a_item;
typedef int8_t b_item;
#define A_SHIFT (A_IS_SIGNED ? 128 : 0)

INLINE words dot(words sums, words a, words b) { return sums + widened(byte_pairs(a, b)); }

#include "qgemm.h"
