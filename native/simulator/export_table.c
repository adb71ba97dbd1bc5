#include "export_table.h"

static table_slot slots[TABLE_SLOTS];

static nvmlReturn_t unsupported(void) { return NVML_ERROR_NOT_SUPPORTED; }

static nvmlReturn_t set_time_slice(nvmlDevice_t device, const struct policy *policy) {
    ENTER(device, GPU);
    REQUIRE(call.privileged, NO_PERMISSION);
    call.gpu->time_slice_calls++;
    REQUIRE(call.gpu->has_time_slice && !call.gpu->mig_mode, NOT_SUPPORTED);
    REQUIRE(policy && policy->kind == POLICY_TIME_SLICE && policy->value <= LONGEST_TIME_SLICE, INVALID_ARGUMENT);
    call.gpu->time_slice = policy->value;
    return NVML_SUCCESS;
}

static nvmlReturn_t get_time_slice(nvmlDevice_t device, struct policy_list *list) {
    ENTER(device, GPU);
    REQUIRE(call.gpu->has_time_slice && !call.gpu->mig_mode, NOT_SUPPORTED);
    REQUIRE(list, INVALID_ARGUMENT);
    *list = (struct policy_list){1, {POLICY_TIME_SLICE, call.gpu->time_slice}};
    return NVML_SUCCESS;
}

static nvmlReturn_t list_no_processes(nvmlDevice_t device, unsigned *count) {
    ENTER(device, GPU | MIG_DEVICE);
    REQUIRE(count, INVALID_ARGUMENT);
    *count = 0;
    return NVML_SUCCESS;
}

__attribute__((constructor)) static void fill_slots(void) {
    for (unsigned i = 1; i < TABLE_SLOTS; i++)
        slots[i] = (table_slot)unsupported;
    for (unsigned i = SLOT_FIRST_PROCESS_LIST; i <= SLOT_LAST_PROCESS_LIST; i++)
        slots[i] = (table_slot)list_no_processes;
    slots[0] = (table_slot)sizeof slots;
    slots[SLOT_DEVICE_BY_INDEX] = (table_slot)nvmlDeviceGetHandleByIndex_v2;
    slots[SLOT_SET_POLICY] = (table_slot)set_time_slice;
    slots[SLOT_LIST_POLICIES] = (table_slot)get_time_slice;
}

nvmlReturn_t nvmlInternalGetExportTable(const table_slot **table, const void *guid) {
    (void)guid;
    REQUIRE(table, INVALID_ARGUMENT);
    *table = slots;
    return NVML_SUCCESS;
}
