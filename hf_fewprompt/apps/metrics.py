"""The server's Prometheus metrics. No label's value comes from a request, so their number is bounded."""

import time
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..model.predictor import Scores
from ..model.rows import as_list
from ..model.task_spec import TaskSpec

ROUTES = ("/", "/classify", "/health", "/metrics")
SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
ROWS = tuple(2**power for power in range(11))


class Metrics:
    """In a registry of their own, so that a process can hold several servers."""

    def __init__(self, spec: TaskSpec) -> None:
        self.spec, self.registry = spec, CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "fewprompt", "registry": self.registry}
        self.requests = Counter("requests", "Requests that have ended.", ["route", "status"], **own)
        self.request_seconds = Histogram("request_seconds", "A request's time.", ["route"], buckets=SECONDS, **own)
        self.queued = Gauge("queued_requests", "Requests that are accepted and not yet answered.", **own)
        self.batch_rows = Histogram("batch_rows", "The rows in a batch.", buckets=ROWS, **own)
        self.batch_seconds = Histogram("batch_seconds", "The model's time for a batch.", buckets=SECONDS, **own)
        self.unlike = Counter("out_of_scope_rows", "Rows that are unlike those that the model learned from.", **own)
        self.warned = Counter("warned_rows", "Rows that are blank, are cut, or have a photo of no use.", **own)
        predictions = Counter("predictions", "Rows, or found aspects, that were given a label.", ["label"], **own)
        self.predictions = {label: predictions.labels(label) for label in spec.labels}

    def observe(self, scores: Scores, seconds: float) -> None:
        """Counts one batch."""
        self.batch_rows.observe(len(scores.logits))
        self.batch_seconds.observe(seconds)
        self.unlike.inc(sum(scores.details.get("is_unlike", ())))
        self.warned.inc(len(scores.warnings))
        if (found := scores.details.get("aspects")) is not None:
            labels = [aspect["label"] for aspects in found for aspect in aspects or ()]
        else:
            decisions = scores.problem.decide(scores.probabilities[~np.isnan(scores.logits[:, 0])])
            labels = [scores.problem.spell(decision, self.spec.labels) for decision in decisions]
        for label in (label for given in labels for label in as_list(given, "labels")):
            if counter := self.predictions.get(str(label)):
                counter.inc()

    def measuring(self, app: ASGIApp) -> ASGIApp:
        """The app, with its requests counted and timed."""

        async def measured(scope: Scope, receive: Receive, send: Send) -> None:
            started, route = time.perf_counter(), scope["path"] if scope.get("path") in ROUTES else "other"

            async def send_measured(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self.requests.labels(route, message["status"]).inc()
                    self.request_seconds.labels(route).observe(time.perf_counter() - started)
                await send(message)

            await app(scope, receive, send_measured)

        return measured
