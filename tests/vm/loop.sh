#!/usr/bin/env bash
# What scripts/test-vm runs in its guest: examples/shop from `up` to `destroy`, as an ordinary
# user under systemd and cgroup v2.
set -Eeuo pipefail
trap 'echo "FAILED: $BASH_COMMAND"; tail -n 20 ~/.local/share/xianyun/clusters/shop/{log/*,run/*.log}' ERR

# As under an MCP client, xianyun gets none of the session's variables.
xianyun() {
    echo "\$ xianyun $*" >&2
    env -i HOME="$HOME" PATH=/usr/bin:/bin ~/xianyun "$@"
}

# expect CODE TEXT ARGUMENTS...: xianyun must exit with CODE, and say TEXT.
expect() {
    local code=0 said
    said=$(xianyun "${@:3}" 2>&1) || code=$?
    echo "$said"
    [ "$code" = "$1" ]
    grep -qiE -- "$2" <<<"$said"
}

[ "$(id -u)" != 0 ]
[ -e /sys/fs/cgroup/cgroup.controllers ]
uname -r
containerd --version
mkdir -p ~/.cache/xianyun
ln -sfn /programs ~/.cache/xianyun/programs
cp -r /job/bin/xianyun /job/shop ~
cd ~/shop

expect 0 'pods can run' doctor
expect 0 'is running\.' up
expect 0 ready deploy
expect 0 '"passed": ?true' --output=json verify

sed -i 's/Welcome to the shop/Welcome to the shop again/' web/pages/index.html xianyun.yaml
expect 1 outdated verify
expect 0 ready deploy
expect 0 '"passed": ?true' --output=json verify

expect 0 stopped down --yes
expect 0 'is running\.' up
expect 0 ready deploy
expect 0 '"passed": ?true' --output=json verify

# tail keeps its one endless line in memory.
echo 'exec tail /dev/zero' >web/serve.sh
sed -i 's|^\( *\)image: shop/web$|&\n\1resources: {limits: {memory: 32Mi}}|' k8s/web.yaml
expect 1 'running out of memory' deploy

expect 0 destroyed destroy --yes
echo "No process, cgroup or file may be left:"
left=$(
    pgrep --list-full 'xianyun|containerd|kube|etcd|coredns|httpd' || true
    find /sys/fs/cgroup -name 'xianyun-*'
    find ~/.local/share/xianyun/clusters -mindepth 1
    find ~ /tmp /var/tmp -xdev -uid +99999 2>/dev/null || true
)
echo "${left:-none}"
[ -z "$left" ]
echo PASSED
