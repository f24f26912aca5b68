"""Keeps the tester's valid calls to one name for a key or entry, which OpenAPI cannot ask for."""

import schemathesis
from schemathesis import Case, GenerationMode, HookContext

NAMES = ("key", "client", "id", "entry")


@schemathesis.hook
def before_call(_context: HookContext, case: Case, _kwargs: object) -> None:
    if case.meta is None or case.meta.generation.mode != GenerationMode.POSITIVE:
        return
    parts = [part for part in (case.body, case.query) if isinstance(part, dict)]
    given = [(part, name) for part in parts for name in NAMES if name in part]
    # An array in the body is the entries.
    kept = 0 if isinstance(case.body, list) else 1
    for part, name in given[kept:]:
        del part[name]
