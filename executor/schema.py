"""The schema layer: JSON Schema, with ECMA patterns and no fetching."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from fumehood.audit.text import shorten
from fumehood.executor.result import Finding

_MOST_FINDINGS = 20


class Schema:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        """Raises ValueError if the schema is not one."""
        import jsonschema_rs

        self._names = list(schema.get("properties", ()))
        try:
            # The mask keeps a model's values, which may be huge, out of the messages.
            self._validator = jsonschema_rs.validator_for(
                dict(schema), offline=True, mask="the value"
            )
        except jsonschema_rs.ValidationError as error:
            place = ".".join(map(str, error.instance_path))
            raise ValueError(f"{place}: {error.message}".removeprefix(": ")) from None
        except jsonschema_rs.ReferencingError as error:
            raise ValueError(str(error)) from None

    def findings(self, arguments: Mapping[str, Any]) -> Iterator[Finding]:
        for error in itertools.islice(self._validator.iter_errors(arguments), _MOST_FINDINGS):
            keyword = error.kind.name
            code = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", keyword)
            place = shorten(".".join(map(str, error.instance_path)), 100)
            message = f"{place}: {shorten(error.message, 300)}".removeprefix(": ")
            if code == "additional_properties" and not place:
                message += f"; the valid names are: {', '.join(self._names) or 'none'}"
            yield Finding("schema", "missing_required" if code == "required" else code, message)
