#pragma once

#include "csrc/driver/expr.h"
