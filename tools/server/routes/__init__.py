"""The API. A handler's docstring is its summary in /openapi.json."""

from . import assistants, revisions, runs, states, threads

ENDPOINTS = [*threads.route, *states.route, *runs.route, *assistants.route, *revisions.route]
