/* Prints what the lib0.out in the working directory says of this processor, both ways. */
#include "ferrule_abi.h"

#include <stdio.h>

ferrule_model ferrule_module(void);
int cg_main_dsp(void *inputs, int num_inputs, void *constants, void *output);

int main(void) {
  printf("%d %d\n", ferrule_module().check_cpu(), cg_main_dsp(NULL, 0, NULL, NULL));
  return 0;
}
