# make OUT=DIRECTORY [SANITIZE=address,undefined]
CFLAGS ?= -O2 -g
# Fortified functions and the stack protector could tie it to this machine's glibc, or to its loader.
FLAGS = -std=gnu11 -D_GNU_SOURCE -DLIMITER -U_FORTIFY_SOURCE -fno-stack-protector -fPIC -fvisibility=hidden -I. \
	-Wall -Wextra -Wshadow $(WERROR) $(CFLAGS)
SANITIZER = $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all)
# Each folder uses only those before it, and the headers here.
FOLDERS = loader state memory compute suspend calls
SOURCES = $(wildcard $(FOLDERS:=/*.c))
# These run before a sanitizer has started, and dlsym ends in a tail call.
EARLY = $(addprefix loader/,loader.c lookup.c objects.c references.c stubs.c wrappers.c)
LIBRARY = $(OUT)/libgpu-limiter.so

all: $(LIBRARY) $(OUT)/preload-hook $(OUT)/share.h

$(LIBRARY): $(SOURCES) $(wildcard ../*.h *.h $(FOLDERS:=/*.h)) Makefile | $(OUT)
	$(CC) $(FLAGS) -O2 -foptimize-sibling-calls -fno-builtin -nostdlib -r $(EARLY) -o $@.o
	$(CC) $(FLAGS) $(SANITIZER) -shared -Wl,-soname,$(@F),-Bsymbolic-functions,--as-needed,-z,now,-z,relro \
		$(filter-out $(EARLY),$(SOURCES)) $@.o -o $@
	rm $@.o

# Static, since it runs on the host, whatever C library that has. A build outside the image may lack libc.a.
STATIC = $(if $(filter /%,$(shell $(CC) -print-file-name=libc.a)),-static)
$(OUT)/preload-hook: $(wildcard hook/*) Makefile | $(OUT)
	$(CC) -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Wshadow $(WERROR) -O2 -fstack-protector-strong $(STATIC) -s \
		$(filter %.c,$^) -o $@

$(OUT)/share.h: share.h | $(OUT)
	cp $< $@

$(OUT):
	mkdir -p $@

.PHONY: all
.DELETE_ON_ERROR:
