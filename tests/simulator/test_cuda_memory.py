"""What takes a simulated device's memory, and when it comes back."""

from concurrent.futures import ThreadPoolExecutor

from cuda.bindings import driver as cu

from tests.simulator.cuda_client import (
    CONTEXT,
    FOREVER,
    GIB,
    MIB,
    MS,
    launch,
    locate,
    new_stream,
    ok,
    on_gpu,
    result,
    start,
    used,
)

PINNED = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
ATTRIBUTE = cu.CUmemPool_attribute


def shape(width, height, depth=0, flags=0):
    array = cu.CUDA_ARRAY3D_DESCRIPTOR()
    array.Width, array.Height, array.Depth, array.Flags = width, height, depth, flags
    array.Format, array.NumChannels = cu.CUarray_format.CU_AD_FORMAT_FLOAT, 4
    return array


def physical(size, kind="DEVICE"):
    properties = cu.CUmemAllocationProp()
    properties.type = PINNED
    locate(properties.location, kind)
    return ok(cu.cuMemCreate(size, properties, 0))


def new_pool(kind="DEVICE"):
    properties = cu.CUmemPoolProps()
    properties.allocType = PINNED
    locate(properties.location, kind)
    return ok(cu.cuMemPoolCreate(properties))


def keep(pool, size):
    ok(cu.cuMemPoolSetAttribute(pool, ATTRIBUTE.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, cu.cuuint64_t(size)))


@on_gpu
def test_allocations_take_pages_and_freed_addresses_come_back():
    start()
    small = [int(ok(cu.cuMemAlloc(MIB // 2))) for _ in range(4)]
    assert (len(set(small)), used()) == (4, 2 * MIB)
    large = ok(cu.cuMemAlloc(2 * MIB + 1))
    assert used() == 6 * MIB
    ok(cu.cuMemFree(large))
    assert result(cu.cuMemFree(large)) == "INVALID_VALUE"
    pitched, pitch = ok(cu.cuMemAllocPitch(513, 8192, 4))
    assert (int(pitched), pitch, used()) == (int(large), 1024, 10 * MIB)
    for address in (*small, pitched):
        ok(cu.cuMemFree(address))
    assert used() == 0
    assert [result(cu.cuMemAlloc(size)) for size in (0, 2**64 - 1)] == ["INVALID_VALUE", "OUT_OF_MEMORY"]


@on_gpu
def test_managed_memory_may_exceed_the_device():
    start()
    addresses = [ok(cu.cuMemAllocManaged(size, 1)) for size in (GIB, 100 * GIB)]
    assert used() == GIB
    for address in addresses:
        ok(cu.cuMemFree(address))
    assert used() == 0


@on_gpu
def test_managed_memory_leaves_the_device_for_its_preferred_location_and_a_prefetch_brings_it_back():
    start()
    address = int(ok(cu.cuMemAllocManaged(GIB, 1)))
    host, device = cu.CUmemLocation(), cu.CUmemLocation()
    host.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST
    device.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    ok(cu.cuMemAdvise(address + 256 * MIB, 512 * MIB, cu.CUmem_advise.CU_MEM_ADVISE_SET_PREFERRED_LOCATION, host))
    assert used() == 512 * MIB
    ok(cu.cuMemPrefetchAsync(address, 512 * MIB, device, 0, 0))
    assert used() == 768 * MIB
    assert result(cu.cuMemPrefetchAsync(address, 2 * GIB, device, 0, 0)) == "INVALID_VALUE"
    ok(cu.cuMemFree(address))
    assert used() == 0


@on_gpu
def test_arrays_take_their_elements():
    start()
    for flags in (cu.CUDA_ARRAY3D_SPARSE, cu.CUDA_ARRAY3D_DEFERRED_MAPPING):
        ok(cu.cuArray3DCreate(shape(1024, 1024, flags=flags)))
    array = ok(cu.cuArray3DCreate(shape(1024, 1024, 2)))
    assert used() == 32 * MIB
    levels = ok(cu.cuMipmappedArrayCreate(shape(2048, 2048), 3))
    assert used() == (32 + 64 + 16 + 4) * MIB
    ok(cu.cuArrayDestroy(array))
    ok(cu.cuMipmappedArrayDestroy(levels))
    assert (used(), result(cu.cuArrayDestroy(array))) == (0, "INVALID_HANDLE")


@on_gpu
def test_a_context_takes_only_its_ordinary_memory_with_it():
    first, second = start(), start()
    stream = new_stream()
    ok(cu.cuMemAlloc(GIB))
    ok(cu.cuMemAlloc(1))
    ok(cu.cuArray3DCreate(shape(1024, 1024)))
    physical(2 * MIB)
    ok(cu.cuMemAllocAsync(MIB, 0))
    with ThreadPoolExecutor(1) as other:
        ok(other.submit(cu.cuCtxSetCurrent, second).result())
        ok(cu.cuCtxDestroy(second))
        assert result(other.submit(cu.cuMemAlloc, 1).result()) == "CONTEXT_IS_DESTROYED"
    assert int(ok(cu.cuCtxGetCurrent())) == int(first)
    assert (used(), result(cu.cuStreamQuery(stream))) == (34 * MIB, "INVALID_HANDLE")


@on_gpu
def test_the_primary_context_lasts_until_a_reset_or_its_last_release():
    start()
    primary, _ = (ok(cu.cuDevicePrimaryCtxRetain(0)) for _ in range(2))
    ok(cu.cuCtxPushCurrent(primary))
    ok(cu.cuMemAlloc(GIB))
    ok(cu.cuCtxPopCurrent())
    ok(cu.cuDevicePrimaryCtxRelease(0))
    assert used() == CONTEXT + GIB
    ok(cu.cuDevicePrimaryCtxReset(0))
    assert (used(), ok(cu.cuDevicePrimaryCtxGetState(0))) == (0, (0, 0))
    assert int(ok(cu.cuDevicePrimaryCtxRetain(0))) == int(primary)
    for expected in (CONTEXT, 0):
        ok(cu.cuDevicePrimaryCtxRelease(0))
        assert used() == expected
    assert result(cu.cuDevicePrimaryCtxRelease(0)) == "INVALID_CONTEXT"


@on_gpu
def test_physical_memory_lasts_while_it_is_mapped_or_referred_to():
    start()
    physical(GIB, "HOST_NUMA")
    base = int(ok(cu.cuMemAddressReserve(2 * GIB, 0, 0, 0)))
    for address in (base, base + GIB):
        handle = physical(GIB)
        ok(cu.cuMemMap(address, GIB, 0, handle, 0))
        ok(cu.cuMemRelease(handle))
    assert int(ok(cu.cuMemRetainAllocationHandle(base + GIB + 5))) == int(handle)
    assert result(cu.cuMemUnmap(base, GIB + 2 * MIB)) == result(cu.cuMemAddressFree(base, 2 * GIB)) == "INVALID_VALUE"
    assert used() == 2 * GIB
    ok(cu.cuMemUnmap(base, 2 * GIB))
    assert used() == GIB
    ok(cu.cuMemRelease(handle))
    ok(cu.cuMemAddressFree(base, 2 * GIB))
    assert used() == 0


@on_gpu
def test_a_pool_caches_until_a_synchronisation_or_a_shortage():
    start()
    pool = ok(cu.cuDeviceGetDefaultMemPool(0))
    address = ok(cu.cuMemAllocAsync(100 * MIB, 0))
    attributes = ATTRIBUTE.CU_MEMPOOL_ATTR_USED_MEM_CURRENT, ATTRIBUTE.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
    assert [int(ok(cu.cuMemPoolGetAttribute(pool, each))) for each in attributes] == [100 * MIB, 128 * MIB]
    ok(cu.cuMemFreeAsync(address, 0))
    assert used() == 128 * MIB
    keep(pool, 64 * MIB)
    ok(cu.cuStreamSynchronize(0))
    assert used() == 64 * MIB
    ok(cu.cuMemPoolTrimTo(pool, 1))
    assert used() == 32 * MIB
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(20 * GIB, 0)), 0))
    ok(cu.cuMemAlloc(10 * GIB))
    assert used() == 10 * GIB


@on_gpu
def test_memory_freed_behind_work_is_for_that_stream_alone():
    start()
    busy, other = new_stream(), new_stream()
    ok(launch(FOREVER, busy))
    for _ in range(3):
        ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(15 * GIB, busy)), busy))
    ok(cu.cuMemPoolTrimTo(ok(cu.cuDeviceGetMemPool(0)), 0))
    assert result(cu.cuMemAllocAsync(15 * GIB, other)) == "OUT_OF_MEMORY"
    ok(cu.cuMemAllocAsync(GIB, other))
    assert used() == 16 * GIB


@on_gpu
def test_a_destroyed_pool_lasts_as_long_as_its_allocations():
    start()
    ok(cu.cuMemAllocFromPoolAsync(GIB, new_pool("HOST_NUMA"), 0))
    default, pool = ok(cu.cuDeviceGetMemPool(0)), new_pool()
    keep(pool, 2**64 - 1)
    ok(cu.cuDeviceSetMemPool(0, pool))
    address = ok(cu.cuMemAllocAsync(GIB, 0))
    ok(cu.cuMemPoolDestroy(pool))
    assert (used(), int(ok(cu.cuDeviceGetMemPool(0)))) == (GIB, int(default))
    assert result(cu.cuMemPoolTrimTo(pool, 0)) == result(cu.cuMemPoolDestroy(default)) == "INVALID_VALUE"
    ok(launch(5 * MS))
    ok(cu.cuMemFreeAsync(address, 0))
    ok(cu.cuCtxSynchronize())
    assert used() == 0
