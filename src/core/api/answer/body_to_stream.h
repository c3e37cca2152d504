#pragma once
#include "core/api/codec.h"
#define body_to_stream(api, whole, wants_usage, out) codecs[api]->to_stream(whole, wants_usage, out)
