"""The API's description, made from its routes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pydantic.json_schema import models_json_schema

from .routing import Endpoint

_ERROR = {
    "description": "A refusal or a failure.",
    "content": {
        "application/json": {
            "schema": {
                "type": "object",
                "properties": {"detail": {"type": "string"}, "hint": {"type": ["string", "null"]}},
            }
        }
    },
}


def describe(endpoints: Sequence[Endpoint], version: str) -> dict[str, Any]:
    models = list(dict.fromkeys(endpoint.body for endpoint in endpoints if endpoint.body))
    _, definitions = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    schemas = definitions["$defs"]
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint, schemas)
    keys = {
        "key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
        "bearer": {"type": "http", "scheme": "bearer"},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "elsewhen", "version": version},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": keys, "responses": {"Error": _ERROR}},
        "security": [{"key": []}, {"bearer": []}, {}],
    }


def _operation(endpoint: Endpoint, schemas: dict[str, Any]) -> dict[str, Any]:
    in_path = re.findall(r"{(\w+)}", endpoint.path)
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in in_path
    ]
    operation: dict[str, Any] = {
        "summary": endpoint.handler.__doc__,
        "tags": [endpoint.handler.__module__.rpartition(".")[2]],
        "parameters": parameters,
        "responses": {
            "2XX": {"description": "Success."},
            "default": {"$ref": "#/components/responses/Error"},
        },
    }
    if endpoint.body is None:
        return operation
    model = endpoint.body.__name__
    if endpoint.method != "GET":
        content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{model}"}}}
        return operation | {"requestBody": {"content": content}}
    required = schemas[model].get("required", ())
    parameters += [
        {"name": name, "in": "query", "required": name in required, "schema": schema}
        for name, schema in schemas[model]["properties"].items()
        if name not in in_path
    ]
    return operation
