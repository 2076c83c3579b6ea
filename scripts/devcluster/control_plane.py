"""etcd, the API server, the scheduler and the controller manager."""

from __future__ import annotations

import secrets
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .api import LOOPBACK, Access, Api
from .console import ScriptError
from .processes import Service, Supervisor, output_of
from .tools import KUBERNETES, chosen_kubernetes

KUBECONFIG = "components.kubeconfig"

# A socket file in the state directory: no port to race for, and no access for other users.
# etcd insists that the name looks like host:port.
_ETCD_SOCKET = "etcd:2379"
_PORT_ATTEMPTS = 5
# By their older names, which every release knows.
_CONTROLLERS = (
    "serviceaccount",
    "resourcequota",
    "namespace",
    "clusterrole-aggregation",
    "disruption",
)


@dataclass
class ControlPlane:
    """A control plane that is ready for pods."""

    access: Access
    kubeconfig: Path
    server: Service
    server_flags: Sequence[str]

    def restart_api_server(self, supervisor: Supervisor) -> None:
        """Kills it and starts another, which finds the same certificate in the same folder."""
        supervisor.discard(self.server)
        command = [*_api_server_command(self.access.port), *self.server_flags]
        self.server = supervisor.start("kube-apiserver", command)
        if not _wins_port(supervisor, self.server):
            raise self.server.failure("someone took the API server's port while it was down")
        _wait_until_ready(supervisor, self.server, Api(self.access))


def start(
    supervisor: Supervisor,
    *,
    garbage_collector: bool,
    scheduler: bool = True,
    more_controllers: Sequence[str] = (),
    feature_gates: str = "",
) -> ControlPlane:
    gates = [f"--feature-gates={feature_gates}"] if feature_gates else []
    # A component waits for ever for an alpha API that one of its gates needs.
    server_flags = [*gates, "--runtime-config=api/all=true"] if gates else []
    directory = supervisor.directory
    token = secrets.token_hex(16)
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    key = directory / "service-accounts.key"
    output_of(
        [
            chosen_kubernetes().bin / "openssl",
            "ecparam",
            "-name",
            "prime256v1",
            "-genkey",
            "-noout",
            "-out",
            key,
        ]
    )

    _start_etcd(supervisor)
    server, port = _start_api_server(supervisor, server_flags)
    access = Access(port, (directory / "pki" / "apiserver.crt").read_text(), token)
    api = Api(access)
    _wait_until_ready(supervisor, server, api)
    kubeconfig = directory / KUBECONFIG
    access.write(kubeconfig)

    client = [
        f"--kubeconfig={kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=5000",
        "--kube-api-burst=5000",
        *gates,
    ]
    if scheduler:
        supervisor.start("kube-scheduler", [chosen_kubernetes().bin / "kube-scheduler", *client])
    controllers = [*_CONTROLLERS, *more_controllers]
    if chosen_kubernetes() == KUBERNETES:
        controllers.append("resourceclaim-controller")
    if garbage_collector:
        controllers.append("garbagecollector")
    manager = supervisor.start(
        "kube-controller-manager",
        [
            chosen_kubernetes().bin / "kube-controller-manager",
            *client,
            "--controllers=" + ",".join(controllers),
            # As many as Bellows has workers, for a fair comparison.
            *(["--concurrent-job-syncs=10"] if "job" in controllers else []),
            "--root-ca-file=pki/apiserver.crt",
            # The default is a system folder, which it would create.
            "--flex-volume-plugin-dir=volume-plugins",
        ],
    )
    # Pods are refused until their service account exists.
    account = "/api/v1/namespaces/default/serviceaccounts/default"
    supervisor.wait_for(manager, "the default service account", lambda: api.find(account))
    return ControlPlane(access, kubeconfig, server, server_flags)


def _start_etcd(supervisor: Supervisor) -> None:
    peer = "unix://etcd:2380"
    etcd = supervisor.start(
        "etcd",
        [
            chosen_kubernetes().bin / "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--logger=zap",
            f"--listen-client-urls=unix://{_ETCD_SOCKET}",
            f"--advertise-client-urls=unix://{_ETCD_SOCKET}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--enable-grpc-gateway=false",
            # A lone member still sits out one election timeout before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ],
        env={},
    )
    supervisor.wait_for(etcd, "etcd to serve", lambda: etcd.has_logged("serving client traffic"))


def _start_api_server(supervisor: Supervisor, flags: Sequence[str]) -> tuple[Service, int]:
    """Starts it on a free port, and again on another if someone took that port first."""
    for _ in range(_PORT_ATTEMPTS):
        port = _free_port()
        server = supervisor.start("kube-apiserver", [*_api_server_command(port), *flags])
        if _wins_port(supervisor, server):
            return server, port
        supervisor.discard(server)
    raise server.failure(f"lost the race for a port {_PORT_ATTEMPTS} times")


def _wins_port(supervisor: Supervisor, server: Service) -> bool:
    # Asks the log, because until the server has the port a probe could reach a stranger.
    try:
        supervisor.wait_for(
            server, "the API server to listen", lambda: server.has_logged("Serving securely on")
        )
    except ScriptError:
        if server.has_logged("address already in use"):
            return False
        raise
    return True


def _wait_until_ready(supervisor: Supervisor, server: Service, api: Api) -> None:
    supervisor.wait_for(server, "the API server to be ready", lambda: api.find("/readyz"))


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def _api_server_command(port: int) -> list[str | Path]:
    return [
        chosen_kubernetes().bin / "kube-apiserver",
        f"--etcd-servers=unix://{_ETCD_SOCKET}",
        f"--bind-address={LOOPBACK}",
        f"--secure-port={port}",
        "--cert-dir=pki",
        # It refuses to advertise loopback. This address is reserved for documentation, and
        # with no endpoint reconciler it is never published.
        "--advertise-address=192.0.2.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=service-accounts.key",
        "--service-account-signing-key-file=service-accounts.key",
        "--enable-admission-plugins=ExtendedResourceToleration,PodNodeSelector",
        # Without the node lifecycle controller, nothing would lift its not-ready taint.
        "--disable-admission-plugins=TaintNodesByCondition",
        "--kubelet-preferred-address-types=InternalIP",
        "--profiling=false",
    ]
