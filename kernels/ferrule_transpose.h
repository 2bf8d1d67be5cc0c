/* Transposes a matrix, in squares whose rows take 16 bytes. The instruction set supplies such a
 * row:
 *
 *   fr_row, fr_load_row(from), fr_store_row(to, x)
 *   fr_zip_low(a, b, size), fr_zip_high(a, b, size)
 *       elements of `size` bytes from one half of a and of b, in turns */
#ifndef FERRULE_TRANSPOSE_H
#define FERRULE_TRANSPOSE_H

#include "ferrule_tile.h"

#define FR_ROW_BYTES 16
#define FR_DISTANT_BYTES 1024

/* Reads `loaded` rows of a square, and writes `stored` in ascending order. Strides count bytes. */
FR_INLINE void fr_transpose_square(char *to, ptrdiff_t to_stride, ptrdiff_t stored,
                                   const char *from, ptrdiff_t from_stride, ptrdiff_t loaded,
                                   int size) {
  const int side = FR_ROW_BYTES / size;
  fr_row rows[FR_ROW_BYTES], zipped[FR_ROW_BYTES];
  FR_EACH(i, side) { rows[i] = fr_load_row(from + (i < loaded ? i : 0) * from_stride); }
  const int rounds = size == 1 ? 4 : size == 2 ? 3 : 2;
  FR_EACH(round, rounds) {
    FR_EACH(i, side / 2) {
      zipped[2 * i] = fr_zip_low(rows[i], rows[i + side / 2], size);
      zipped[2 * i + 1] = fr_zip_high(rows[i], rows[i + side / 2], size);
    }
    FR_EACH(i, side) { rows[i] = zipped[i]; }
  }
  FR_EACH(i, side) {
    if (i < stored)
      fr_store_row(to + i * to_stride, rows[i]);
  }
}

/* target[r * target_stride + c] = source[c * source_stride + r], in elements of `size` bytes. */
FR_INLINE void fr_transpose(void *target, ptrdiff_t target_stride, const void *source,
                            ptrdiff_t source_stride, ptrdiff_t rows, ptrdiff_t columns, int size) {
  const ptrdiff_t side = FR_ROW_BYTES / size;
  const ptrdiff_t down = target_stride * size, across = source_stride * size;
  char *to = (char *)target;
  const char *from = (const char *)source;
  ptrdiff_t done_rows = 0, done_columns = 0;
  if (rows >= side && columns >= side) {
    /* A processor follows too few distant rows of the source to fetch ahead in them itself. */
    for (ptrdiff_t column = 0; across >= FR_DISTANT_BYTES && column < columns; ++column)
      fr_prefetch_step((uintptr_t)from + (uintptr_t)(column * across + 2 * rows * size), 1);
    /* A last square that would overhang moves back. */
    for (ptrdiff_t row = 0; row < rows; row += side)
      for (ptrdiff_t column = 0; column < columns; column += side) {
        const ptrdiff_t r = fr_min_index(row, rows - side),
                        c = fr_min_index(column, columns - side);
        fr_transpose_square(to + r * down + c * size, down, side, from + c * across + r * size,
                            across, side, size);
      }
    return;
  }
  /* The short rows of a dense matrix are read or written whole, together with those after them. */
  if (rows < side && source_stride == rows)
    for (; (done_columns + side - 1) * rows + side <= columns * rows; done_columns += side)
      fr_transpose_square(to + done_columns * size, down, rows, from + done_columns * across,
                          across, side, size);
  else if (columns < side && target_stride == columns)
    for (; (done_rows + side - 1) * columns + side <= rows * columns; done_rows += side)
      fr_transpose_square(to + done_rows * down, down, side, from + done_rows * size, across,
                          columns, size);
  for (ptrdiff_t r = done_rows; r < rows; ++r)
    for (ptrdiff_t c = done_columns; c < columns; ++c)
      memcpy(to + r * down + c * size, from + c * across + r * size, (size_t)size);
}

#endif
