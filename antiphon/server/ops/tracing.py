"""An OpenTelemetry span for each turn's wait, with one inside it for each stage. They hold no speech."""

import time

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import set_span_in_context

from antiphon.conversation.events import Event, Waited
from antiphon.server.slot import Slot


class Tracing:
    def __init__(self, url: str) -> None:
        self._provider = TracerProvider(resource=Resource.create({"service.name": "antiphon"}))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url)))
        self._tracer = self._provider.get_tracer("antiphon")

    def observe(self, slot: Slot, event: Event) -> None:
        if isinstance(event, Waited):
            call, at = slot.session.call, time.time_ns() - sum(event.stages.values()) * 1_000_000
            attributes = {"session.id": call.id, "antiphon.tenant": call.tenant, "antiphon.agent": call.agent}
            turn = self._tracer.start_span("turn", Context(), attributes=attributes, start_time=at)
            for stage, ms in event.stages.items():
                self._tracer.start_span(stage, set_span_in_context(turn), start_time=at).end(at := at + ms * 1_000_000)
            turn.end(at)

    def close(self) -> None:
        self._provider.shutdown()
