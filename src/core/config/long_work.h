/* long_work.h: a workflow's keys under `run`, `job` and `approval` (see keys.h). Constant data. */
#pragma once
#include "core/config/keys.h"

extern const struct section run_section, job_section, approval_section;
