#pragma once

#include "ttc/kernel.h"
