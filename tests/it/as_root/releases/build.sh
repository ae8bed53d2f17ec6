# shellcheck shell=sh
# Runs on the manager, and makes an object of every kind.
muster cluster set --down-retention 0 --certificate-life 2400h --network-key-life 2400h
muster node label w1 disk=ssd
muster image load image.tar --all-nodes
echo hush | muster secret create key - --label kind=key
echo '{{.Node.Hostname}}' | muster config create name - --template
muster network create vault --subnet 10.78.0.0/24 --attachable --encrypted --label a=b
muster deploy stack.yaml
MODE=second muster deploy stack.yaml
muster rebalance shop_web

printf '[Service]\nExecStart=/bin/sleep 3600\n[X-Muster]\nSecret=key\n' >sleeper.service
printf '[Service]\nExecStart=/bin/echo %%i\n[X-Fleet]\nConflicts=echo@*\n' >echo@.service
muster unit start sleeper.service
muster unit submit echo@.service

mkdir -p pod/bin
printf '#!/bin/sh\nexec sleep 3600\n' >pod/bin/launch
chmod +x pod/bin/launch
tar -czf pod.tar.gz -C pod .
minisign -G -W -p signer.pub -s signer.key
muster trust add signer.pub --owner signer@example.org
printf 'groups: {all: [signer@example.org]}\napps: {root: [all]}\n' >policy.yaml
muster trust policy policy.yaml
cat >pod.yaml <<END
id: hello
run_as: root
config: {greeting: hello}
launchables: {app: {launchable_type: hoist, location: 'file:///var/lib/work/pod.tar.gz'}}
END
muster sign pod.yaml --key signer.key </dev/null

MUSTER_TOKEN=$(muster user add deployer --role deployer --stack shop)
muster user add viewer --role viewer
muster ca show >ca.pem
export MUSTER_TOKEN
muster context add tls https://127.0.0.1:8443 --tls-ca ca.pem
muster --context tls restart shop_each
unset MUSTER_TOKEN
