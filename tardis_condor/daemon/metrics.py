"""Prometheus metrics, computed when they are scraped. No label names a drone."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tardis_condor.daemon.subject import Subject
from tardis_condor.overlay.startd import DrainOutcome

Samples = float | None | Mapping[Any, float | None]  # keyed by tuples of label values


class Metrics(Collector):
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    async def serve(self, request: web.Request) -> web.StreamResponse:
        body = await asyncio.to_thread(generate_latest, self._registry)
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=body, headers={"Content-Type": content_type})

    def collect(self) -> Iterable[Metric]:
        adapter = self._subject.adapter
        pool, cache = adapter.report.pool(), adapter.cache
        by_status = {(status,): count for status, count in pool.drones.items()}
        yield _metric("drones", "Drones by status.", by_status, ["status"])
        yield _metric("drones_held", "Drones answered from their last known state.", pool.held)
        yield _metric("cores", "Cores of all drones.", pool.cores)
        yield _metric("allocation_ratio", "Allocation, weighted by cores.", pool.allocation)
        yield _metric("utilisation_ratio", "Utilisation, weighted by cores.", pool.utilisation)
        yield _metric("data_age_seconds", "Since a collector last answered.", pool.age)
        yield _metric("data_fresh", "1 if /readyz would succeed.", pool.fresh)
        yield _metric("refresh_duration_seconds", "Of the last refresh.", cache.last_duration)
        yield _metric("refresh_failures_total", "Refreshes that nobody answered.", cache.failures)
        up = {(each.address,): each.reachable for each in pool.collectors}
        yield _metric("collector_up", "1 if the collector answers.", up, ["collector"])
        uptimes = {(each.address,): each.uptime for each in pool.collectors}
        yield _metric("collector_uptime_seconds", "Since it started.", uptimes, ["collector"])
        outcomes = [*DrainOutcome, "deferred", "failed"]
        drains = {(str(outcome),): adapter.drainer.outcomes[outcome] for outcome in outcomes}
        yield _metric("drains_total", "Drain requests by outcome.", drains, ["outcome"])


def _metric(name: str, meaning: str, samples: Samples, labels: Sequence[str] = ()) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"tardis_condor_{name}", meaning, labels=labels)
    for values, sample in samples.items() if isinstance(samples, Mapping) else [((), samples)]:
        if sample is not None:
            family.add_metric(values, float(sample))
    return family
