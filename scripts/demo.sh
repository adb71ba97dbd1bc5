#!/bin/sh
# Runs examples/ in a sandbox, from start to clean hardware, and then again for kubectl gpu. Needs dra-driver on PATH.
set -eu
examples=$(dirname "$0")/../examples
dir=$(mktemp -d)
kubectl=$dir/bin/kubectl

step() { printf '\n== %s\n' "$1"; }
apply_examples() {
    "$kubectl" apply -f "$examples"
    "$kubectl" wait deployments --all --for=condition=Available --timeout=60s >/dev/null
    "$kubectl" wait pods --all --for=condition=Ready --timeout=60s >/dev/null
}
show() {
    printf '\n$ kubectl %s\n' "$*"
    "$kubectl" "$@"
}
finish() {
    status=$?
    [ ! -d "$dir/processes" ] || dra-driver sandbox down --dir "$dir" >/dev/null
    if [ "$status" -eq 0 ]; then rm -rf "$dir"; else echo "The demo failed. Its logs are in $dir/logs." >&2; fi
}
trap finish EXIT
trap 'exit 130' INT TERM

step "Starting a real control plane and the driver, on a node with six simulated H100s"
dra-driver sandbox up --dir "$dir" --node h100:6 >/dev/null
before=$(dra-driver sandbox hardware --dir "$dir")

step "Applying examples/"
apply_examples

step "What the scheduler booked"
result='.status.allocation.devices.results[0]'
"$kubectl" get resourceclaims --sort-by="$result.device" --output "custom-columns=CLAIM:.metadata.name,\
DEVICE:$result.device,MEMORY:$result.consumedCapacity.memory,COMPUTE:$result.consumedCapacity.compute"

step "What each container got (the sandbox resolves devices, but runs no containers)"
dra-driver sandbox pods --dir "$dir"

step "The hardware"
dra-driver sandbox hardware --dir "$dir"

step "Deleting the pods"
"$kubectl" delete deployments --all --cascade=foreground --timeout=60s
"$kubectl" delete pods --all --timeout=60s

step "The hardware again"
after=$(dra-driver sandbox hardware --dir "$dir")
printf '%s\n\n' "$after"
[ "$after" = "$before" ]
echo "Every GPU is as it was."

step "The examples once more, and a pod that cannot fit. No containers run, so nothing is used"
apply_examples >/dev/null
"$kubectl" apply -f "$examples/waiting" >/dev/null
"$kubectl" wait pod/too-large --for=condition=PodScheduled=false --timeout=60s >/dev/null
sleep 3 # for the node's report, and the controller's
show gpu top node -d
show gpu why too-large
