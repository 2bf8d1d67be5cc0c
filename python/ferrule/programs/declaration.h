/* Prints what compiled code declares about itself, as the JSON that declaration.py reads. */
#ifndef FERRULE_DECLARATION_H
#define FERRULE_DECLARATION_H

#include "ferrule_abi.h"

#include <stdio.h>
#include <string.h>

/* A name is any bytes, so it is printed in hexadecimal. */
static inline void fr_print_name(FILE *file, const char *key, const char *name) {
  fprintf(file, "\"%s\":\"", key);
  for (; *name; ++name)
    fprintf(file, "%02x", (unsigned)(unsigned char)*name);
  fputs("\",", file);
}

static inline void fr_print_shape(FILE *file, const char *key, const int64_t *shape, int32_t rank) {
  fprintf(file, "\"%s\":[", key);
  for (int32_t axis = 0; axis < rank; ++axis)
    fprintf(file, "%s%lld", axis ? "," : "", (long long)shape[axis]);
  fputs("],", file);
}

static inline void fr_print_tensors(FILE *file, const char *key, const char *names,
                                    const ferrule_tensor_info *tensors, int32_t count) {
  fprintf(file, "\"%s\":[", key);
  for (int32_t i = 0; i < count; ++i) {
    uint32_t scale_bits;
    memcpy(&scale_bits, &tensors[i].scale, sizeof scale_bits);
    fputs(i ? ",{" : "{", file);
    fr_print_name(file, "name", names + tensors[i].name);
    fr_print_shape(file, "min_shape", tensors[i].min_shape, tensors[i].rank);
    fr_print_shape(file, "max_shape", tensors[i].max_shape, tensors[i].rank);
    fprintf(file, "\"dtype\":%ld,\"scale_bits\":%lu,\"zero_point\":%ld}", (long)tensors[i].dtype,
            (unsigned long)scale_bits, (long)tensors[i].zero_point);
  }
  fputs("],", file);
}

static inline void fr_print_declaration(FILE *file, const ferrule_model *model) {
  fputs("{", file);
  fr_print_name(file, "name", model->name);
  fr_print_name(file, "target", model->target);
  fr_print_name(file, "cpu_features", model->cpu_features);
  fr_print_tensors(file, "inputs", model->names, model->inputs, model->num_inputs);
  fr_print_tensors(file, "outputs", model->names, model->outputs, model->num_outputs);
  fr_print_tensors(file, "states", model->names, model->states, model->num_states);
  fprintf(file, "\"arena_bytes\":%llu,\"weights_bytes\":%llu,\"state_bytes\":%llu,",
          (unsigned long long)model->arena_bytes, (unsigned long long)model->weights_bytes,
          (unsigned long long)model->state_bytes);
  fprintf(file, "\"counted_layers\":%ld,\"unbounded\":%s}", (long)model->num_layers,
          model->arena_bytes_for ? "true" : "false");
}

#endif
