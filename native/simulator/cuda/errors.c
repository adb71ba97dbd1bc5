/* Names and texts of the results that the simulator knows. */
#include "driver.h"

#define NAME(name, number) case CUDA_##name: *text = "CUDA_" #name; return CUDA_SUCCESS;

CUresult cuGetErrorName(CUresult result, const char **text) {
    REQUIRE(text, INVALID_VALUE);
    switch (result) {
        RESULTS(NAME)
    default:
        *text = NULL;
        return CUDA_ERROR_INVALID_VALUE;
    }
}

/* Programs look for the words "out of memory". The other results are described by their names. */
CUresult cuGetErrorString(CUresult result, const char **text) {
    TRY(cuGetErrorName(result, text));
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        *text = "out of memory";
    return CUDA_SUCCESS;
}
