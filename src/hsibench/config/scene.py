"""The keys of a scene's YAML file."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from hsibench.config.loading import StrictModel

EXPECTED_FORMS = {
    "classes": "a list of names, or lines such as '1: Water'; put unusual names in quotes",
    "wavelengths": "a list of numbers, a file's path, or {path: FILE, variable: COLUMN}",
    "colors": "a list of colours, or lines such as \"1: '#1f77b4'\" (with the quotes) or '1: blue'",
}

Role = Literal["cube", "labels", "train", "test"]


def _wrap_in_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _parse_color(value: object) -> str:
    """'#rrggbb' for a CSS color name, a hexadecimal code, or [red, green, blue] up to 255."""
    if isinstance(value, list) and len(value) == 3 and all(type(v) is int for v in value):
        return "#" + bytes(value).hex()
    if re.fullmatch(r"#?[0-9a-f]{6}", code := str(value).lower()):
        return "#" + code[-6:]
    from PIL.ImageColor import getrgb

    return "#" + bytes(getrgb(code)[:3]).hex()


Color = Annotated[str, BeforeValidator(_parse_color)]


def _parse_band_numbers(value: object) -> list[int]:
    numbers: set[int] = set()
    for item in ",".join(map(str, _wrap_in_list(value))).replace("\N{EN DASH}", "-").split(","):
        span = re.fullmatch(r"\s*(\d{1,5})\s*(?:-\s*(\d{1,5})\s*)?", item)
        first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, 0)
        if item and not 1 <= first <= last:
            raise ValueError(f"'{item}' is not a band number (from 1) or a range such as 104-108")
        numbers.update(range(first, last + 1) if item else ())
    return sorted(numbers)


class FileRef(StrictModel):
    """A file, the `variable` or layer in it, and for vector labels the class `attribute`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: Annotated[str, Field(min_length=1), AfterValidator(lambda p: p.replace("\\", "/"))]
    variable: str | None = None
    attribute: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _parse_path(cls, data: object) -> object:
        if not isinstance(data, str | dict | cls):
            raise ValueError(f"expected a path or {{path: FILE, variable: NAME}}, not {data!r}")
        return {"path": data} if isinstance(data, str) else data


class RemoteFile(StrictModel):
    """One file and its mirrors, in the order to try them."""

    name: str = Field(pattern=r"^\w[\w.-]*$")
    sha256: str | None = None
    md5: str | None = None
    urls: tuple[Annotated[str, Field(pattern=r"^https?://")], ...] = ()

    @property
    def checksum(self) -> str | None:
        """As 'algorithm:digest'."""
        return f"sha256:{self.sha256}" if self.sha256 else self.md5 and f"md5:{self.md5}"


class Source(StrictModel):
    """Files that together hold some of a scene's arrays: downloads, or a package's data."""

    gives: tuple[Role, ...]
    files: tuple[RemoteFile, ...]
    package: str | None = None
    folder: str = ""


class PublicSceneConfig(StrictModel):
    """What a public scene's arrays must be, and where they come from.

    Attributes:
        late_hashes: The keys of `array_sha256` that were added after a release. They are left
            out of run ids, so that the runs stored before stay current.
        other_cube_sha256: The checksums of known copies of the cube that no source supplies.
    """

    page: str
    terms: str
    credit: str
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    counts: dict[int, PositiveInt]
    train_counts: dict[int, PositiveInt] | None = None
    array_sha256: dict[Role, str] = Field(default_factory=dict)
    late_hashes: tuple[Role, ...] = ()
    other_cube_sha256: tuple[str, ...] = ()
    sources: tuple[Source, ...]

    @property
    def roles(self) -> list[Role]:
        return ["cube", *self.label_counts]

    @property
    def unhashed_roles(self) -> set[Role]:
        """The arrays that only a file's checksum can verify."""
        return set(self.roles) - set(self.array_sha256)

    @property
    def published_sha256(self) -> set[str | None]:
        checksums = {file.sha256 for source in self.sources for file in source.files}
        return checksums | set(self.other_cube_sha256)

    @property
    def label_counts(self) -> dict[Role, dict[int, int]]:
        """The pixels of each class in each label map that the scene needs."""
        if self.train_counts is None:
            return {"labels": self.counts}
        test = {key: count - self.train_counts.get(key, 0) for key, count in self.counts.items()}
        return {"train": self.train_counts, "test": test}


class SceneConfig(StrictModel):
    """The keys of a scene YAML, as docs/add-a-scene.md describes them."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    cube: FileRef | None = None
    labels: FileRef | None = None
    train: FileRef | None = None
    test: FileRef | None = None
    title: str | None = None
    classes: dict[int, str] | tuple[str, ...] = ()
    colors: dict[int, Color] | tuple[Color, ...] = Field(default_factory=dict)
    wavelengths: tuple[float, ...] | FileRef | None = None
    unlabelled: Annotated[tuple[int, ...], BeforeValidator(_wrap_in_list)] | None = None
    nodata: Annotated[
        tuple[Annotated[float, Field(allow_inf_nan=True)], ...], BeforeValidator(_wrap_in_list)
    ] = ()
    bad_bands: Annotated[tuple[int, ...], BeforeValidator(_parse_band_numbers)] = ()
    band_axis: Literal["first", "middle", "last"] | None = None
    display_bands: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    public: PublicSceneConfig | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_keys(cls, data: dict[str, object]) -> dict[str, object]:
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}

    @field_validator("classes", "colors", "wavelengths", mode="wrap")
    @classmethod
    def _describe_forms(
        cls, value: object, handler: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> object:
        """Describe the accepted forms once, where pydantic would report a failure for each."""
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"expected {EXPECTED_FORMS[str(info.field_name)]}") from None

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        if self.public and self.files:
            raise ValueError("a public scene finds its own files; remove 'public' or the paths")
        if not (self.public or self.cube):
            raise ValueError("cube: this key is required; add 'cube: FILE'")
        if self.labels and (self.train or self.test):
            raise ValueError("give either 'labels', or 'train' and 'test', but not both")
        if bool(self.train) != bool(self.test):
            raise ValueError("'train' and 'test' go together; name a single map as 'labels'")
        return self

    @property
    def detects_fill_values(self) -> bool:
        """False for `nodata: []`, which declares every value a measurement."""
        return bool(self.nodata) or "nodata" not in self.model_fields_set

    @property
    def files(self) -> dict[Role, FileRef]:
        """The cube and the label maps that are named."""
        roles: tuple[Role, ...] = ("cube", "labels", "train", "test")
        return {role: getattr(self, role) for role in roles if getattr(self, role)}
