/* The order of the bytes of weights in blocks. It is the same on every target, and the compiler
 * includes this file too.
 *
 * A panel holds FR_PANEL_COLUMNS columns of a matrix, one record after another. A record holds one
 * block of each of those columns: all the scales, then all the zero points if there are any, then
 * the codes in steps. A step has FR_STEP_BYTES bytes of each column in turn:
 *
 *   8 bits   byte j of step s is code 4s + j
 *   4 bits   its low half is code 8s + j, and its high half is code 8s + 4 + j
 *
 * So a 32-bit lane holds four neighbouring codes of one column, as a dot product takes them. A
 * block is padded to a multiple of FR_BLOCK_MULTIPLE codes, and a last panel with columns of zeros.
 *
 * The panels are dealt in turn into 4, 2 or 1 streams, the most that divide their number, and one
 * stream follows another. A tile of neighbouring panels thus reads from places far apart, for each
 * of which a processor fetches ahead on its own. One stream gets a core only two thirds as far.
 */
#ifndef FERRULE_BLOCK_LAYOUT_H
#define FERRULE_BLOCK_LAYOUT_H

#define FR_PANEL_COLUMNS 16
#define FR_MOST_STREAMS 4
#define FR_STEP_BYTES 4
#define FR_BLOCK_MULTIPLE 8
/* The products of this many codes and bytes have a sum that a float holds exactly. */
#define FR_LONGEST_BLOCK 256

#endif
