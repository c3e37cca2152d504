#pragma once
#include "core/api/codec.h"
#define translate_request(...) codec_translate_request(API_CHAT, API_MESSAGES, __VA_ARGS__)
