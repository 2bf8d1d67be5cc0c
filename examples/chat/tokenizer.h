/* Byte-pair encoding, on the tables that build.py writes. Text is cut into words as the model's own
 * tokenizer cuts it, except that every character beyond ASCII counts as a letter. */
#ifndef TOKENIZER_H
#define TOKENIZER_H

#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Two neighbouring tokens become one. The lowest rank goes first. */
struct merge {
  int32_t left, right, rank, token;
};

#include "vocabulary.h"

enum kind { END, SPACE, DIGIT, LETTER, SIGN };

static enum kind kind_of(char c) {
  const unsigned char byte = (unsigned char)c;
  if (byte == 0)
    return END;
  if (byte >= 0x80 || isalpha(byte))
    return LETTER;
  if (isspace(byte))
    return SPACE;
  return isdigit(byte) ? DIGIT : SIGN;
}

/* A word is a digit, an ending such as 'll, spaces, or one space at most and a run of one kind. */
static size_t word_length(const char *text) {
  static const char *const endings[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
  for (size_t i = 0; i < sizeof endings / sizeof *endings; ++i)
    if (strncmp(text, endings[i], strlen(endings[i])) == 0)
      return strlen(endings[i]);
  size_t length = text[0] == ' ' && kind_of(text[1]) >= LETTER;
  const enum kind kind = kind_of(text[length]);
  if (kind == DIGIT)
    return 1;
  while (kind_of(text[length]) == kind)
    ++length;
  return length - (kind == SPACE && length > 1 && kind_of(text[length]) >= LETTER);
}

static int compare_pairs(const void *first, const void *second) {
  const struct merge *a = first, *b = second;
  return a->left != b->left ? a->left - b->left : a->right - b->right;
}

/* Gives how many of the `count` tokens are left. */
static size_t merge_all(int64_t *tokens, size_t count) {
  for (;; --count) {
    const struct merge *best = NULL;
    size_t place = 0;
    for (size_t i = 0; i + 1 < count; ++i) {
      const struct merge pair = {(int32_t)tokens[i], (int32_t)tokens[i + 1], 0, 0};
      const struct merge *found =
          bsearch(&pair, merges, sizeof merges / sizeof *merges, sizeof *merges, compare_pairs);
      if (found && (!best || found->rank < best->rank)) {
        best = found;
        place = i;
      }
    }
    if (!best)
      return count;
    tokens[place] = best->token;
    memmove(&tokens[place + 1], &tokens[place + 2], (count - place - 2) * sizeof *tokens);
  }
}

/* `tokens` has room for one for each byte. Gives their number. */
static size_t encode(const char *text, int64_t *tokens) {
  size_t total = 0;
  while (*text) {
    size_t count = 0;
    for (const char *end = text + word_length(text); text < end; ++text)
      if (token_of_byte[(unsigned char)*text] >= 0)
        tokens[total + count++] = token_of_byte[(unsigned char)*text];
    total += merge_all(tokens + total, count);
  }
  return total;
}

#endif
