"""`twoiner.json`: all that a run directory holds about its model, apart from weights and tokens."""

import json
from typing import Annotated, Any, Self

import pydantic
from etils import epath

from twoiner_seqio.checkpoints.migrations import FORMAT_VERSION, migrate_manifest
from twoiner_seqio.config.settings import DecodingSettings
from twoiner_seqio.errors import UserError, suggest
from twoiner_seqio.model.config import T5Config
from twoiner_seqio.prompts.schema import Schema

MANIFEST_FILE, VOCABULARY_FILE = "twoiner.json", "spiece.model"


class Manifest(DecodingSettings, frozen=True):
    format_version: int = FORMAT_VERSION
    network: T5Config
    backbone: str | None = None  # The model whose weights the checkpoints' adapters modify.
    # By the name of each member of the mixture. The first is the default.
    schemas: Annotated[dict[str, Schema], pydantic.Field(min_length=1)]
    experiment: dict[str, Any]  # What decides the weights: settings, and digests of the data.
    defaulted: list[str]  # Those of the settings that the user left to their defaults.

    def get_schema(self, member: str | None = None) -> Schema:
        if member is None:
            return next(iter(self.schemas.values()))
        if member not in self.schemas:
            raise UserError(f"The run has no member {member!r}. {suggest(member, self.schemas)}")
        return self.schemas[member]

    def to_json(self) -> str:
        # Unlike pydantic's own writer, this escapes half of a surrogate pair in an Example.
        return json.dumps(self.model_dump(by_alias=True), indent=1)

    @classmethod
    def read(cls, directory: epath.Path) -> Self | None:
        path = directory / MANIFEST_FILE
        if not path.exists():
            return None
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["format_version"]) <= FORMAT_VERSION:
                return cls.model_validate(migrate_manifest(fields))
        except pydantic.ValidationError as error:
            details = error.errors()[0]
            field = ".".join(map(str, details["loc"]))
            raise UserError(f"{path} is damaged: {field}: {details['msg']}.") from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged: {error!r:.200}") from error
        raise UserError(
            f"{directory} has format version {version}, and this twoiner reads up to "
            f"{FORMAT_VERSION}. Upgrade twoiner."
        )
