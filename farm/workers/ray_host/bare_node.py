"""Keeps an embedded Ray from starting the five Python processes that the farm has no use for.

They are its autoscaler, its API server, its log monitor, and its agents for metrics and runtime
environments. Each imports Ray, and the node waits for three of them. Ray has no setting for this,
so its internals are replaced, and only in the release that the tests run against.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray

TESTED_RELEASE = "2.61."

_NOT_IN_USE = -1  # as Ray itself marks the port of a service that is left out
_AGENT_FLAGS = ("--dashboard_agent_command", "--runtime_env_agent_command")
# A node ends with its agents, so each has a stand-in, which lives until the node closes its input.
_IDLE_AGENT = "/bin/sh -c cat"
_SETTINGS = {
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",
    "RAY_enable_metrics_collection": "0",
}


@contextmanager
def bare_node() -> Iterator[None]:
    with ExitStack() as restoring:

        def swap(owner: object, name: str, stand_in: object) -> None:
            restoring.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, stand_in)

        if ray.__version__.startswith(TESTED_RELEASE):
            from ray._private import node, services

            start_process = services.start_ray_process

            def start_without_agents(command: list[str], *others: Any, **named: Any) -> Any:
                return start_process(_without_agents(command), *others, **named)

            os.environ.update(_SETTINGS)
            swap(services, "start_ray_process", start_without_agents)
            for name in ("start_monitor", "start_api_server", "start_log_monitor"):
                swap(node.Node, name, lambda *_, **__: None)
        yield


def _without_agents(command: list[str]) -> list[str]:
    """A node waits for its agents to name their ports, so that is done here in their place."""
    flags = dict(argument.partition("=")[::2] for argument in command)
    if _AGENT_FLAGS[0] not in flags:
        return command
    raylet: Any = ray._raylet
    for port in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN", "RUNTIME_ENV_AGENT"):
        name = getattr(raylet, f"{port}_PORT_NAME")
        raylet.persist_port(flags["--session_dir"], flags["--node_id"], name, _NOT_IN_USE)
    kept = [argument for argument in command if not argument.startswith(_AGENT_FLAGS)]
    return kept + [f"{flag}={_IDLE_AGENT}" for flag in _AGENT_FLAGS]
