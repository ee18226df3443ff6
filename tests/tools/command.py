"""Runs the `elsewhen` command in this process."""

import contextlib
import io
import json

import attrs

from elsewhen.tools.cli import main


@attrs.frozen
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def elsewhen(*words, code=0):
    """Run a verb and check its exit code, unless `code` is None."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(word) for word in words])
        except SystemExit as exit:
            result = Result(exit.code or 0, out.getvalue(), err.getvalue())
    assert code in (None, result.code), result
    return result
