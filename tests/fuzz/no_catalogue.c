/* Stands in for the built-in catalogue, which is data and takes long to make. */
#include "core/config/catalogue.h"

const struct catalogue_part catalogue_built_in[] = {{0}};
