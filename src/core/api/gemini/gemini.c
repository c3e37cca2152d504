/* Google's generateContent, as the Gemini API and Vertex serve it. */
#include "core/api/codec.h"

const struct codec gemini_codec = {.title = "the Gemini API"};
