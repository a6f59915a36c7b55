"""The labelling page's files and requests. Every change replies with the project's state, once it is on disk."""

import io
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException as RoutingError

from ..labelling.project.labels import REMOVED
from ..labelling.project.loop import Asking
from ..labelling.project.project import Among, Project
from ..model.errors import FewPromptError
from ..model.images import load_picture
from .guards import Guard

ASSETS = Path(__file__).parent / "assets" / "labelling"
# Python asks the system for these, and Windows may call a script plain text.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
PHOTO_SIDE, MAX_GROUPS, MAX_QUERY_CHARACTERS = 1024, 100, 1000

Id = Annotated[int, Field(ge=0, lt=2**53)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Answer(Body):
    """`labels` is null for a skip. With `next`, the reply has the next row, which saves a request."""

    rows: list[Id] = Field(min_length=1)
    labels: list[Id] | None
    picked_as: Literal["random", "typical", "close call", "chosen", "reviewed"]
    next: Asking | None = None


class Undoing(Body):
    action: int = Field(ge=1, lt=2**53)


class Naming(Body):
    name: str
    description: str = ""


class Merging(Body):
    into: Id


class Settings(Body):
    is_multi_label: bool


class Finishing(Body):
    trains: bool


def labelling_app(project: Project) -> FastAPI:
    app = FastAPI(openapi_url=None)  # FastAPI's own pages come from a CDN.
    app.add_middleware(Guard)
    app.include_router(_requests(project), prefix="/api")
    for kind in (FewPromptError, OSError, RequestValidationError, RoutingError):
        app.add_exception_handler(kind, _plain_error)
    files = {file.name: file for file in ASSETS.iterdir() if file.suffix in MEDIA_TYPES}

    @app.get("/photos/{row}")
    def photo(row: int) -> Response:
        """Only what decodes as a picture is sent, whatever file a row names. Browsers cannot show every format."""
        try:
            picture = load_picture(project.photo(row), PHOTO_SIDE)
        except FewPromptError as error:
            raise HTTPException(404, "That row has no photo that can be shown.") from error
        picture.thumbnail((PHOTO_SIDE, PHOTO_SIDE))
        picture.save(file := io.BytesIO(), "JPEG", quality=88)
        return Response(file.getvalue(), media_type="image/jpeg")

    @app.get("/")
    @app.get("/{name}")
    async def asset(name: str = "index.html") -> Response:
        if name not in files:
            raise HTTPException(404)
        return Response(files[name].read_bytes(), media_type=MEDIA_TYPES[files[name].suffix])

    return app


def _plain_error(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RoutingError):
        return JSONResponse({"error": error.detail}, error.status_code)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return JSONResponse({"error": f"{fault['loc'][-1]!a}: {fault['msg']}."}, 422)
    return JSONResponse({"error": str(error).encode(errors="backslashreplace").decode()}, 400)


def _requests(project: Project) -> APIRouter:
    async def is_for_this_project(x_project: Annotated[str | None, Header()] = None) -> None:
        if x_project not in (None, project.id):
            raise HTTPException(409, "Another project is open at this address now. Reload the page.")

    def reply(**values: object) -> JSONResponse:
        return JSONResponse({**values, "state": project.state()})

    def changed(**values: object) -> JSONResponse:
        project.loop.notice_change()
        return reply(**values)

    router = APIRouter(dependencies=[Depends(is_for_this_project)])

    @router.get("/state")
    def state() -> JSONResponse:
        return reply()

    @router.post("/next")
    def next_row(asking: Asking) -> JSONResponse:
        return reply(row=project.first_row(asking))

    @router.post("/answers")
    def answer(given: Answer) -> JSONResponse:
        return reply(**project.answer(given.rows, given.labels, given.picked_as, given.next))

    @router.post("/undo")
    def undo(undoing: Undoing) -> JSONResponse:
        project.answers.undo(undoing.action)
        return changed()

    @router.post("/labels")
    def add_label(naming: Naming) -> JSONResponse:
        return changed(label=project.labels.add(naming.name, naming.description))

    @router.put("/labels/{label}")
    def edit_label(label: int, naming: Naming) -> JSONResponse:
        project.labels.edit(label, naming.name, naming.description)
        return changed()

    @router.delete("/labels/{label}")
    def remove_label(label: int) -> JSONResponse:
        project.labels.merge(label, REMOVED)
        return changed()

    @router.post("/labels/{label}/merge")
    def merge_label(label: int, merging: Merging) -> JSONResponse:
        project.labels.merge(label, merging.into)
        return changed()

    @router.post("/labels/{label}/restore")
    def restore_label(label: int) -> JSONResponse:
        project.labels.restore(label)
        return changed()

    @router.put("/settings")
    def settings(given: Settings) -> JSONResponse:
        project.answers.allow_several(given.is_multi_label)
        return changed()

    @router.get("/groups")
    def groups(count: Annotated[int | None, Query(ge=2, le=MAX_GROUPS)] = None) -> JSONResponse:
        return reply(**project.groups(count))

    @router.get("/rows")
    def search(
        query: Annotated[str, Query(max_length=MAX_QUERY_CHARACTERS)] = "",
        by: Literal["words", "meaning"] = "words",
        like: int | None = None,
        among: Among = "all",
        start: Annotated[int, Query(ge=0)] = 0,
    ) -> JSONResponse:
        return reply(**project.search(query, by == "meaning", like, among, start))

    @router.get("/doubts")
    def doubts() -> JSONResponse:
        return reply(**project.doubts())

    @router.get("/curve")
    def curve() -> JSONResponse:
        return reply(curve=project.curve())

    @router.post("/finish")
    def finish(finishing: Finishing) -> JSONResponse:
        project.finish(finishing.trains)
        return reply()

    @router.delete("/finish")
    def stop_training() -> JSONResponse:
        project.stop_training()
        return reply()

    return router
