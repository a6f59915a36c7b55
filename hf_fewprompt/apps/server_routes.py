"""The server's routes. Every refusal is `{"error": ...}`, which `InferenceClient` shows to its user."""

import hmac
import json
import logging
from typing import Annotated

from fastapi import Depends, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from .. import __version__
from ..model.errors import FewPromptError
from .guards import Guard
from .intake import Intake
from .metrics import Metrics
from .server_schema import operation

logger = logging.getLogger(__name__)

CLIENT_LEFT = 499  # As nginx counts it. Nobody receives it.
_SWAGGER_POLICY = "script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'; img-src 'self' data:"
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def server_app(intake: Intake, metrics: Metrics, key: str | None, any_host: bool) -> ASGIApp:
    """With a key, all but the health check and the documentation need it."""

    async def check_key(given: _Bearer) -> None:
        if not hmac.compare_digest((given.credentials if given else "").encode(), str(key).encode()):
            wanted = "This server needs its key, in the header Authorization: Bearer KEY."
            raise HTTPException(401, wanted, {"www-authenticate": "Bearer"})

    async def answer(request: Request, whole_rows: bool) -> Response:
        try:
            return _json(await intake.answer(request, whole_rows))
        except FewPromptError as error:
            raise HTTPException(400, str(error)) from error
        except ClientDisconnect:
            return Response(status_code=CLIENT_LEFT)
        except HTTPException:
            raise
        except Exception as error:
            logger.exception("A request failed.")
            raise HTTPException(500, "The model failed on this request; the server's log says why.") from error

    app = FastAPIOffline(title="fewprompt serve", version=__version__, redoc_url=None, redirect_slashes=False)
    app.add_exception_handler(HTTPException, _refusal)
    spec, locked = intake.batcher.classifier.spec, [Depends(check_key)] if key else []
    metrics.queued.set_function(lambda: intake.requests)

    # The routes read their own bodies, because an export's handler must check the same requests without pydantic.
    @app.post("/", dependencies=locked, openapi_extra=operation(spec, intake.limits, whole_rows=False))
    async def text_classification(request: Request) -> Response:
        """The Hugging Face protocol: for each input, a list of labels and scores, from the likeliest."""
        return await answer(request, whole_rows=False)

    @app.post("/classify", dependencies=locked, openapi_extra=operation(spec, intake.limits, whole_rows=True))
    async def classify(request: Request) -> Response:
        """For each input, the columns that `fewprompt predict` adds."""
        return await answer(request, whole_rows=True)

    @app.get("/health", responses={503: {"description": "The server is shutting down."}})
    async def health() -> dict[str, str]:
        """Succeeds from when the model has answered a first row until the server begins to shut down."""
        intake.check_open()
        return {"status": "ok"}

    @app.get("/metrics", dependencies=locked, response_class=Response)
    async def prometheus_metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    return metrics.measuring(Guard(app, intake.limits.max_bytes, any_host, _SWAGGER_POLICY))


def _json(content: object, status: int = 200) -> Response:
    """In ASCII, since half an emoji that a client sent has no UTF-8."""
    return Response(json.dumps(content, separators=(",", ":")), status, media_type="application/json")


async def _refusal(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = _json({"error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response
