#pragma once

#include "internal/dataflow/fabric.h"
