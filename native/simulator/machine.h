/* The simulated machine, as it lies in its state file. Every process maps the same file.
 *
 * Python reads this header with cffi, so it holds plain integers and structs only. Include <stdint.h> first.
 */
#define SIM_FORMAT 9
#define SIM_MAX_GPUS 16
#define SIM_MAX_PROFILES 16
#define SIM_MAX_STARTS 8
#define SIM_MAX_INSTANCES 15
#define SIM_MAX_COMPUTES 8
#define SIM_MAX_CLIENTS 16
#define SIM_MAX_FAULTS 16
#define SIM_MAX_EVENTS 256
#define SIM_MAX_ACCOUNTS 512

struct sim_engines {
    uint32_t multiprocessors, copy, decoders, encoders, jpeg, ofa;
};

struct sim_profile {
    char name[32];
    uint32_t kind; /* NVML_GPU_INSTANCE_PROFILE_*, which is not the id */
    uint32_t id, slices, max_instances, memory_mib;
    struct sim_engines engines;
    uint32_t size, start_count, starts[SIM_MAX_STARTS];
};

/* A serial of 0 marks a free slot. Handles carry the serial, so a stale one is refused. */
struct sim_compute {
    uint32_t serial, kind, start;
    char uuid[48];
};

struct sim_instance {
    uint32_t serial, profile, start;
    struct sim_compute computes[SIM_MAX_COMPUTES]; /* by compute instance id */
};

enum sim_client_kind { SIM_NO_CLIENT, SIM_WORKLOAD, SIM_MONITOR, SIM_MPS };

struct sim_client {
    uint32_t kind, pid, memory_mib, busy_percent;
    int32_t instance; /* a GPU instance id, or -1 */
};

struct sim_gpu {
    char model[32], name[64], uuid[48];
    uint32_t minor, pci_bus, pci_device_id, architecture, brand, cuda_major, cuda_minor;
    uint32_t cuda_cores;     /* 0: not supported */
    uint32_t memory_mib;     /* 0: unified memory, which NVML cannot report */
    uint32_t reserved_mib;   /* of memory_mib: the driver's own, which CUDA never has */
    uint32_t context_mib;    /* what each CUDA context takes */
    int32_t addressing_mode; /* -1: not supported */
    uint32_t virtualization, has_time_slice, mig_needs_reset, mig_at_boot, has_events, has_recovery_action;
    uint32_t has_encoder, on_fabric;
    uint32_t nvlink_group; /* 0: no links */
    uint32_t profile_count;
    struct sim_profile profiles[SIM_MAX_PROFILES];

    uint32_t mig_mode, mig_pending, compute_mode, time_slice, persistence_mode;
    uint32_t lost, recovery_action, resets;
    uint32_t flipped_bits; /* of each word that a kernel stores */
    uint32_t hangs; /* calls on this GPU block until it is 0 */
    uint32_t mig_mode_calls, time_slice_calls;         /* attempts to set them, refused ones too */
    struct sim_instance instances[SIM_MAX_INSTANCES]; /* by GPU instance id */
    struct sim_client clients[SIM_MAX_CLIENTS];
};

/* The next `times` calls of function `call` wait `delay_ms`, then fail with `code` unless that is 0. */
struct sim_fault {
    char call[64];
    int32_t gpu; /* -1: any */
    uint32_t times, code, delay_ms;
};

struct sim_event {
    uint64_t type, data; /* nvmlEventType*, or 0 once a reboot has dropped it */
    uint32_t gpu;
    int32_t instance; /* a GPU instance id, or -1 */
};

enum sim_fabric { SIM_FABRIC_READY, SIM_FABRIC_PENDING, SIM_FABRIC_FAILED };

/* Each process that has NVML open keeps a shared lock on byte 0 of the file, and on byte 1 + N once it has
 * attached GPU N.
 */
struct sim_machine {
    uint32_t format, gpu_count, last_serial, cuda_version;
    char driver_version[32];
    uint32_t boots, unloaded, fabric;
    uint32_t hangs; /* every call blocks until it is 0 */
    uint32_t changes; /* a futex: whoever changes the state from outside adds 1, and wakes those that wait */
    uint64_t event_count;
    struct sim_event events[SIM_MAX_EVENTS]; /* a ring: event N is at N % SIM_MAX_EVENTS */
    struct sim_fault faults[SIM_MAX_FAULTS];
    struct sim_gpu gpus[SIM_MAX_GPUS];
};

/* What one process holds of one CUDA device. The CUDA state, a file of its own, is empty or begins with
 * SIM_MAX_ACCOUNTS of these. Account N counts only while its process keeps byte N of that file locked.
 */
struct sim_account {
    uint16_t open, gpu;
    int32_t instance; /* a GPU instance id, or -1 */
    uint64_t bytes;
    uint32_t pid; /* 0 in a container, whose numbers are not the host's */
};
