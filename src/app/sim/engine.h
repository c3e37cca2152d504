/* engine.h: moved. */
#pragma once
#include "core/engine/engine.h"
