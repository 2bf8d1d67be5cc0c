/* The sizes of the microkernels' arrays. The compiler's kernel table includes this file too, and
 * gives no microkernel a tile that would not fit. */
#ifndef FERRULE_TILE_LIMITS_H
#define FERRULE_TILE_LIMITS_H

/* The most accumulators that a tile has. */
#define FR_TILE_VECTORS 32
/* The most columns and channels in a 16-bit tile, which has one row. */
#define FR_WIDE_COLUMNS 2
#define FR_WIDE_CHANNELS 16
/* The most points along a side of a Winograd transform. */
#define FR_MOST_POINTS 6
/* The channels that the transform of a square of bytes takes at once. */
#define FR_WINOGRAD_BYTES 16
/* The longest stride, in elements, that a load or a store makes by shuffling whole vectors. */
#define FR_MOST_SHUFFLED_STRIDE 4

#endif
