// `nn.sequential`, which Sequential.td documents. Few passes need to know it.
#pragma once

#include "ir/NN.h"

#define GET_OP_CLASSES
#include "ir/Sequential.h.inc"
