/* Amazon Bedrock's Converse. */
#include "core/api/codec.h"

const struct codec converse_codec = {.title = "the Converse API"};
