# shellcheck shell=sh
# Runs on the manager once the worker has the pod's archive.
muster deploy pod.yaml --node w1
muster pod label hello team=shop
tar -c policy.yaml | muster volume import notes
muster autolock on >unlock.key
