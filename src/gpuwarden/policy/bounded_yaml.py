"""ruamel's reader, made to stop at a limit rather than read on and refuse afterwards."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.scanner import Scanner

from gpuwarden.model.errors import UserError


def bounded_yaml(name: str, depth_limit: int, value_limit: int) -> YAML:
    class ShallowScanner(Scanner):
        # The scanner's time grows with the square of the number of open brackets.
        def fetch_flow_collection_start(self, *arguments: Any, **options: Any) -> None:
            if self.flow_level > depth_limit:
                place = f"{name}:{self.reader.line + 1}"
                raise UserError(f"{place}: this is nested more than {depth_limit} levels deep.")
            super().fetch_flow_collection_start(*arguments, **options)

    class CountingComposer(Composer):
        values = 0

        def compose_node(self, parent: Any, index: Any) -> Any:
            self.values += 1
            if self.values > 2 * value_limit:  # keys are nodes too
                raise UserError(f"{name} expands to more than {value_limit:,} values.")
            return super().compose_node(parent, index)

    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Composer = ShallowScanner, CountingComposer
    return yaml
