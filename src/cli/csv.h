/* csv.h: see base/csv.h. */
#pragma once
#include "base/csv.h"
