/* A program for TI's C client that keeps a tensor in the KV region, and runs out of memory. */
#include "c7x_compute_client.h"

#include <stdio.h>

int main(int count, char **arguments) {
  int64_t order[2] = {ECHO, 0}, visible = 3, kept = 7;
  c7x_tensor_desc_t inputs[3] = {{order, sizeof order, 1, 0, 64, {2}},
                                 {&visible, 8, 1, 0, 64, {1}},
                                 {&kept, 8, 1, 0, 64, {1}}};
  c7x_tensor_desc_t outputs[C7X_MAX_OUTPUTS];
  c7x_client_t *client = c7x_client_open();
  uint32_t module = 0, wanted = 0;
  int given = 0;
  if (count != 2 || c7x_client_dyn_load(client, arguments[1], &module) != C7X_STATUS_SUCCESS)
    return 1;
  if (c7x_client_infer_flags(client, module, 0, inputs, 3, outputs, &given, NULL,
                             C7X_INFER_FLAG_KV_RESIDENT | 2) != C7X_STATUS_SUCCESS ||
      given != 1)
    return 2;
  inputs[1].data = NULL;
  if (c7x_client_infer_flags(client, module, 0, inputs, 2, outputs, &given, NULL, 0) != 0 ||
      c7x_client_get_last_oom(client, &wanted, NULL, NULL))
    return 3;
  printf("kept %d, ", (int)*(const int64_t *)outputs[0].data);

  order[0] = ALLOCATE;
  order[1] = 1 << 30;
  if (c7x_client_infer(client, module, 0, inputs, 1, outputs, &given, NULL) !=
          C7X_STATUS_ERR_NOMEM ||
      !c7x_client_get_last_oom(client, &wanted, NULL, NULL))
    return 4;
  printf("wanted %u\n", (unsigned)wanted);
  c7x_client_close(client);
  return 0;
}
