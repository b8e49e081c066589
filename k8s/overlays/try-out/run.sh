#!/usr/bin/env bash
# Builds the image, and converts and trains in a kind or minikube cluster: the one that kubectl points at.
set -euo pipefail
cd "$(dirname "$0")"
image=ttsstream:try-out namespace=ttsstream-try-out
context=$(kubectl config current-context || true)

case $context in
    kind-*) load=(kind load docker-image "$image" --name "${context#kind-}") ;;
    minikube) load=(minikube image load "$image") ;;
    *)
        echo "error: kubectl points at '$context'. Run 'kind create cluster' or 'minikube start' first." >&2
        exit 2
        ;;
esac
docker build --tag "$image" --build-arg PIP_EXTRA_INDEX_URL ../../..
"${load[@]}"

cluster() { kubectl --context "$context" --namespace "$namespace" "$@"; }
finish() {
    local code=0
    cluster wait --for=condition=complete --timeout=15m "job/$1" || code=$?
    cluster logs --selector "batch.kubernetes.io/job-name=$1" --all-containers --prefix --tail=-1
    return "$code"
}

cluster delete namespace "$namespace" --ignore-not-found
cluster create namespace "$namespace"
cluster label namespace "$namespace" pod-security.kubernetes.io/enforce=restricted
cluster apply --kustomize .
finish ttsstream-convert
cluster patch job ttsstream-train --patch '{"spec": {"suspend": false}}'
finish ttsstream-train
echo "Done. To clean up: kubectl delete namespace $namespace"
