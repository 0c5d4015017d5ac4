"""Routes that take and give JSON, with one form for all errors."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, TypeVar

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from rondo.envs.spaces import SpaceMismatch
from rondo.errors import RondoError, suggest
from rondo.version import __version__
from rondo.web.guard import MOST_BYTES, Refusal, too_large
from rondo.web.schemas import Schema, object_schema

Name = Annotated[str, Field(min_length=1, max_length=200)]
Reward = Annotated[float, Field(ge=-1e30, le=1e30, allow_inf_nan=False)]  # Sums must fit float32.
Handler = Callable[[Request], Awaitable[Any]]
_ERROR = object_schema({"error": {"type": "string"}})


class Body(BaseModel):
    """The base of a request's JSON. No key is ignored, and no text passes for a number."""

    model_config = ConfigDict(extra="forbid", strict=True)


B = TypeVar("B", bound=BaseModel)


async def read_bytes(request: Request) -> bytes:
    """A request's body, if it is within the limit. One sent in chunks declares no length."""
    chunks, size = [], 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > MOST_BYTES:
            raise too_large()
        chunks.append(chunk)
    return b"".join(chunks)


def parse(model: type[B], content: bytes) -> B:
    """The body that `content` holds. The parser refuses more than 200 levels of nesting."""
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        problems = error.errors(include_input=False, include_url=False)
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "json_invalid":
        raise Refusal(400, problem["msg"].replace("recursion limit exceeded", "nested too deeply"))
    if problem["type"] == "extra_forbidden":
        raise Refusal(422, f"Unknown key {key!r}. {suggest(key[:50], model.model_fields)}")
    raise Refusal(422, f"{key or 'The body'}: {problem['msg']}.")


def new_app(title: str, description: str) -> FastAPI:
    """An app with no routes but its OpenAPI page."""
    app = FastAPI(title=title, description=description, version=__version__, redoc_url=None)

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        message = f"There is no route {request.method} {request.url.path}. /docs lists them."
        return Refusal(error.status_code, message).response()

    return app


def add_route(
    app: FastAPI,
    path: str,
    handler: Handler,
    body: Schema | None = None,
    answer: Schema | None = None,
    parameters: Mapping[str, Schema] | None = None,
) -> None:
    """Answer `path` with what `handler` returns: by POST if it has a `body`, and else by GET.

    Handlers check their own input, since NumPy checks an array far faster than a schema would.
    The schemas, and the handler's name and docstring, are for the OpenAPI page.
    """

    async def endpoint(request: Request) -> Response:
        try:
            result = await handler(request)
        except Refusal as refusal:
            return refusal.response()
        except (RondoError, SpaceMismatch, ClientDisconnect) as error:
            return Refusal(422, str(error)).response()
        if isinstance(result, Response):
            return result
        return Response(to_json(result, inf_nan_mode="null"), media_type="application/json")

    def holding(schema: Schema) -> Schema:
        return {"content": {"application/json": {"schema": schema}}}

    described: Schema = {
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": schema}
            for name, schema in (parameters or {}).items()
        ],
        "responses": {
            "200": holding(answer or {}),
            "4XX": {"description": "Refused, and nothing has changed.", **holding(_ERROR)},
        },
    }
    if body is not None:
        described["requestBody"] = {"required": True, **holding(body)}
    app.add_api_route(
        path,
        endpoint,
        methods=["GET" if body is None else "POST"],
        name=handler.__name__,
        description=handler.__doc__,
        openapi_extra=described,
    )
