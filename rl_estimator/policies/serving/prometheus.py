"""The server's Prometheus metrics. Labels take few values, whatever clients send."""

from typing import Any, Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily

from rl_estimator.policies.serving.versions import Versions

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics:
    def __init__(self, versions: Versions) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_VersionCollector(versions))  # type: ignore[arg-type]
        self._requests = Counter(
            "rl_estimator_requests", "Requests answered.", ["call", "code"], registry=registry
        )
        self._seconds = Histogram(
            "rl_estimator_request_seconds",
            "From headers to reply.",
            ["call"],
            registry=registry,
            buckets=_SECONDS,
        )
        self._dropped = Counter(
            "rl_estimator_dropped_connections",
            "Connections that the server cut.",
            ["reason"],
            registry=registry,
        )

    def count_request(self, call: str, code: int, seconds: float) -> None:
        self._requests.labels(call, code).inc()
        self._seconds.labels(call).observe(seconds)

    def count_dropped(self, reason: str) -> None:
        self._dropped.labels(reason).inc()

    def add_gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"rl_estimator_{name}", meaning, registry=self.registry).set_function(read)


class _VersionCollector:
    def __init__(self, versions: Versions) -> None:
        self._versions = versions

    def collect(self) -> Iterator[Any]:
        family = GaugeMetricFamily(
            "rl_estimator_version_available", "1 if it is served, 0 if it did not load.", labels=["version"]
        )
        for version in self._versions.known:
            if version.policy or version.error:
                family.add_metric([str(version.number)], version.policy is not None)
        yield family
