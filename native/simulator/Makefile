# make OUT=DIRECTORY NVML_INCLUDE=DIRECTORY_WITH_NVML_H
CFLAGS ?= -O1
FLAGS = -std=gnu11 -Wall -Wextra -Wshadow $(WERROR) -isystem '$(NVML_INCLUDE)' $(CFLAGS)
HEADERS = $(wildcard *.h) Makefile
NVML = $(OUT)/lib/libnvidia-ml.so.1
CUDA = $(OUT)/lib/libcuda.so.1

# Empty but loadable, so that a simulated driver root has compute, video and graphics libraries to mount.
EMPTY_LIBRARIES = libnvidia-ptxjitcompiler.so.1 libnvidia-nvvm.so.4 libnvcuvid.so.1 \
	libnvidia-encode.so.1 libEGL_nvidia.so.0 libGLX_nvidia.so.0

all: $(NVML) $(CUDA) $(EMPTY_LIBRARIES:%=$(OUT)/lib/%) $(OUT)/bin/nvidia-smi $(OUT)/bin/nvidia-cuda-mps-control \
	$(OUT)/machine.h $(OUT)/models.yaml $(OUT)/NOTICE.nvml

# Every function of the header that no source defines answers "not supported", unless its GPU is lost or hangs.
DECLARED = ^.*nvmlReturn_t  *DECLDIR  *\(nvml[A-Za-z0-9_]*\)
ON_DEVICE = int call_unsupported(const char *, const void *); \
	__attribute__((weak)) int \1(void *device) { return call_unsupported(__func__, device); }
$(NVML): $(wildcard *.c) $(HEADERS) | $(OUT)/lib
	sed -n -e 's/$(DECLARED) *(nvmlDevice_t  *[a-z].*/$(ON_DEVICE)/p' \
		-e 's/$(DECLARED).*/__attribute__((weak)) int \1(void) { return 3; }/p' \
		'$(NVML_INCLUDE)/nvml.h' | sort -u | $(CC) -fPIC -c -x c - -o $@.o
	$(CC) $(FLAGS) -shared -fPIC -Wl,-soname,$(@F) -Wl,-Bsymbolic $(filter %.c,$^) $@.o -o $@ -ldl -pthread
	rm $@.o

# Needs no cuda.h. As in NVIDIA's, -Bsymbolic keeps a preloaded library out of its own calls and its resolver's answers.
$(CUDA): $(wildcard cuda/*) state.c ../nvidia_types.h $(HEADERS) | $(OUT)/lib
	$(CC) $(FLAGS) -shared -fPIC -Wl,-soname,$(@F) -Wl,-Bsymbolic -Wl,--version-script=cuda/exports.map -Wl,-z,defs \
		$(filter %.c,$^) -o $@ -ldl -pthread

$(EMPTY_LIBRARIES:%=$(OUT)/lib/%): | $(OUT)/lib
	$(CC) -shared -nostdlib -Wl,-soname,$(@F) -x c /dev/null -o $@

$(OUT)/bin/nvidia-smi: stand_ins/smi.c $(NVML) | $(OUT)/bin
	$(CC) $(FLAGS) $^ -Wl,-rpath,'$$ORIGIN/../lib64' -o $@

$(OUT)/bin/nvidia-cuda-mps-control: stand_ins/mps_control.c Makefile | $(OUT)/bin
	$(CC) $(FLAGS) $< -o $@

$(OUT)/machine.h $(OUT)/models.yaml: $(OUT)/%: % | $(OUT)/lib
	cp $< $@

# The header's licence asks that its notice travel with what is built from it.
$(OUT)/NOTICE.nvml: | $(OUT)/lib
	sed '/\*\//q' '$(NVML_INCLUDE)/nvml.h' > $@

$(OUT)/lib $(OUT)/bin:
	mkdir -p $@

.PHONY: all
.DELETE_ON_ERROR:
