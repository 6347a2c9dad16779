"""The JSON Schema of a rule file's documents, for editors."""

import json
from pathlib import Path
from typing import Any

from gpuwarden.model.events import EVENT_TYPES
from gpuwarden.policy.schema import fields_of

STRUCTURE = Path(__file__).with_name("rule.schema.json")


def json_schema() -> dict[str, Any]:
    """The structure, with this release's kinds and fields filled in."""
    schema: dict[str, Any] = json.loads(STRUCTURE.read_text())
    fields = [item for kind in EVENT_TYPES for item in fields_of(kind).items()]
    names = sorted({name for name, _ in fields})
    mappings = "|".join(sorted({name for name, field in fields if field.type is dict}))
    definitions = schema["$defs"]
    definitions["kind"]["enum"] = list(EVENT_TYPES)
    definitions["field"]["anyOf"] = [{"enum": names}, {"pattern": rf"^({mappings})\.."}]
    # Editors complete the keys in `properties`.
    definitions["condition"]["properties"] |= {name: {"$ref": "#/$defs/test"} for name in names}
    return schema
