"""Prometheus metrics. No label is anything that a client can choose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from antiphon.conversation import events
from antiphon.server.cluster.workers import this_worker
from antiphon.server.exchange import Exchange
from antiphon.server.slot import Slot

WAITS_S = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1, 1.5, 2, 3, 5, 10)


class Metrics:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._shown = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        if this_worker():  # whichever is asked answers for all
            self._shown = CollectorRegistry()
            MultiProcessCollector(self._shown)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "antiphon", registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, namespace="antiphon", registry=registry, multiprocess_mode="livesum")

        def histogram(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(name, meaning, labels, "antiphon", registry=registry, buckets=WAITS_S)

        self._in_progress = gauge("calls_in_progress", "Calls that hold a slot")
        self._unwritten = gauge("calls_unwritten", "Ended calls that are not yet in the ledger")
        self._ended = counter("calls_ended", "Calls that have ended", "tenant", "agent", "reason")
        self._occupied = counter("occupied_seconds", "Of calls, up to their end", "tenant", "agent")
        self._tasks = counter("tasks", "Tasks that have ended", "state")
        self._failures = counter("failures", "Turns that a model or the server failed", "code")
        self._underruns = counter("underruns", "Gaps inside replies")
        self._wait = histogram("wait_seconds", "From the last word to the first sound")
        self._stage = histogram("wait_stage_seconds", "Its parts", "stage")
        refused = counter("calls_refused", "Calls that were not admitted", "code")
        exchange.on_refusal = lambda error: refused.labels(error.code).inc()
        exchange.observers.append(self._observe)
        exchange.keeper.on_heartbeat = self._count

    def text(self) -> bytes:
        self._count()
        return generate_latest(self._shown)

    def _count(self) -> None:
        self._in_progress.set(len(self._exchange.slots))
        self._unwritten.set(sum(bool(account.ended) for account in self._exchange.keeper.accounts.values()))

    def _observe(self, slot: Slot, event: events.Event) -> None:
        call = slot.session.call
        match event:
            case events.Waited(stages=stages):
                self._wait.observe(sum(stages.values()) / 1000)
                for stage, ms in stages.items():
                    self._stage.labels(stage).observe(ms / 1000)
            case events.TaskChanged(state=state) if state != "running":
                self._tasks.labels(state).inc()
            case events.ReplyEnded(underruns=count):
                self._underruns.inc(count)
            case events.Failure(code=code):
                self._failures.labels(code).inc()
            case events.Closed() if slot.meter.began is not None:
                self._ended.labels(call.tenant, call.agent, event.why or event.reason).inc()
                self._occupied.labels(call.tenant, call.agent).inc(slot.meter.tab.occupied_ms / 1000)
