/* Arrays take the bytes of their elements, with no padding for tiles. */
#include "memory.h"

struct array {
    struct object object;
    uint64_t bytes;
};

/* 0 for the video and block-compressed formats, which are not simulated. */
static unsigned channel_bytes(CUarray_format format) {
    static const unsigned bytes[] = {
        [CU_AD_FORMAT_UNSIGNED_INT8] = 1,  [CU_AD_FORMAT_SIGNED_INT8] = 1,
        [CU_AD_FORMAT_UNSIGNED_INT16] = 2, [CU_AD_FORMAT_SIGNED_INT16] = 2, [CU_AD_FORMAT_HALF] = 2,
        [CU_AD_FORMAT_UNSIGNED_INT32] = 4, [CU_AD_FORMAT_SIGNED_INT32] = 4, [CU_AD_FORMAT_FLOAT] = 4,
    };
    return format < COUNT_OF(bytes) ? bytes[format] : 0;
}

static uint64_t elements(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP); /* layers are not halved */
    uint64_t count = 0, largest = MAX(MAX(shape->Width, shape->Height), layered ? 0 : shape->Depth);
    for (unsigned level = 0; level < MAX(levels, 1) && largest >> level; level++)
        count += MAX(shape->Width >> level, 1) * MAX(shape->Height >> level, 1) *
                 MAX(shape->Depth >> (layered ? 0 : level), 1);
    return count;
}

static void release(void *object) {
    struct array *array = object;
    context_give(array->object.context, array->bytes);
}

static CUresult create(enum kind kind, void *out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    ENTER_CONTEXT();
    REQUIRE(out && shape && shape->Width && channel_bytes(shape->Format), INVALID_VALUE);
    REQUIRE(shape->NumChannels == 1 || shape->NumChannels == 2 || shape->NumChannels == 4, INVALID_VALUE);
    REQUIRE(shape->Width <= 1 << 17 && shape->Height <= 1 << 16 && shape->Depth <= 1 << 15, INVALID_VALUE);
    TRY(capture_check_unsafe());
    bool backed = !(shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING));
    uint64_t bytes = backed ? elements(shape, levels) * shape->NumChannels * channel_bytes(shape->Format) : 0;
    REQUIRE(context_take(context, bytes), OUT_OF_MEMORY);
    struct array *array = object_new(kind, sizeof *array, context);
    array->object.release = release;
    array->bytes = bytes;
    memcpy(out, &array->object.handle, sizeof(void *));
    return CUDA_SUCCESS;
}

static CUresult destroy(enum kind kind, const void *handle) {
    ENTER();
    struct array *array = object_find(kind, handle);
    REQUIRE(array, INVALID_HANDLE);
    TRY(capture_check_unsafe());
    object_delete(array);
    return CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(CUarray *handle, const CUDA_ARRAY_DESCRIPTOR *flat) {
    if (!flat)
        return create(ARRAY, handle, NULL, 1);
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
    return create(ARRAY, handle, &shape, 1);
}

CUresult cuArray3DCreate_v2(CUarray *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return create(ARRAY, handle, shape, 1);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    return create(MIPMAP, handle, shape, levels);
}

CUresult cuArrayDestroy(CUarray handle) { return destroy(ARRAY, handle); }
CUresult cuMipmappedArrayDestroy(CUmipmappedArray handle) { return destroy(MIPMAP, handle); }
