"""What every stored record shares."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationError

from facejob.base.errors import CorruptError, FacejobError

RUN_ID_PATTERN = "[a-z2-7]{10}"
RunId = Annotated[str, StringConstraints(pattern=f"^{RUN_ID_PATTERN}$")]
Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


def or_else(known: Any, default: str) -> BeforeValidator:
    """A later release may store a word that this one doesn't know. It is read as the cautious `default`."""
    return BeforeValidator(lambda word: default if isinstance(word, str) and word not in get_args(known) else word)


class Model(BaseModel):
    # A command uses few of the models, so each is compiled on first use.
    model_config = ConfigDict(defer_build=True, hide_input_in_errors=True, allow_inf_nan=False)


class Record(Model):
    format: Literal[1] = 1

    def to_bytes(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)

    @classmethod
    def parse(cls, data: bytes, name: str) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            problem = error.errors()[0]
        if problem["loc"] == ("format",):
            raise FacejobError(f"{name} was written by a newer facejob. Upgrade to read it.")
        where = ".".join(map(str, problem["loc"]))
        raise CorruptError(f"{name} is damaged ({where and f'{where}: '}{problem['msg']}).")
