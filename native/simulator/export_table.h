/* NVML's private function table, as far as nvidia-smi was seen to use it. No public call sets a time slice. */
#pragma once

#include "call.h"

enum { TABLE_SLOTS = 256, SLOT_DEVICE_BY_INDEX = 81, SLOT_SET_POLICY = 192, SLOT_LIST_POLICIES = 193 };
enum { SLOT_FIRST_PROCESS_LIST = 213, SLOT_LAST_PROCESS_LIST = 215 };
enum { POLICY_TIME_SLICE = 0, LONGEST_TIME_SLICE = 3 };

struct policy {
    unsigned kind, value;
};

struct policy_list {
    unsigned count;
    struct policy first;
};

typedef void (*table_slot)(void);
typedef nvmlReturn_t (*set_policy_slot)(nvmlDevice_t, const struct policy *);
typedef nvmlReturn_t (*list_policies_slot)(nvmlDevice_t, struct policy_list *);

nvmlReturn_t nvmlInternalGetExportTable(const table_slot **table, const void *guid);
