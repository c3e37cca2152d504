/* human.h: now in base/. */
#pragma once
#include "base/human.h"
