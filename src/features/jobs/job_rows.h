#pragma once
#include "features/jobs/rows.h"
