#pragma once
#include "call/respond.h"
