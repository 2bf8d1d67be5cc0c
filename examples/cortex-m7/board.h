/* What the application needs of the board. The console is the debugger's, by Arm semihosting. */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>

void board_print(const char *text);
void board_print_number(long number);

/* The deepest that the stack has been since reset, in bytes. */
size_t board_stack_used(void);

#endif
