# For linux/amd64 and linux/arm64. The steps are in image/steps.sh, which also assembles the tests' image.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
COPY image /source/image
RUN /source/image/steps.sh dependencies
COPY . /source
RUN /source/image/steps.sh driver

FROM ${BASE}
RUN --mount=type=bind,source=image,target=/mnt /mnt/steps.sh runtime
COPY --from=build /opt/gpu-dra-driver /opt/gpu-dra-driver
USER 65532:65532
ENTRYPOINT ["dra-driver"]
