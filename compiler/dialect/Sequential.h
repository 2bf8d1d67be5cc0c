// `nn.sequential`, which Sequential.td documents. Few passes need to know it.
#pragma once

#include "dialect/NN.h"

#define GET_OP_CLASSES
#include "dialect/Sequential.h.inc"
