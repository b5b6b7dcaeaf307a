"""The sizes past which data is refused."""

from otgnet_jax.errors import InputError

LIMITS = {
    "rows": 100_000_000,
    "events": 100_000_000,
    "nodes": 20_000_000,
    "classes": 10_000,
    "features per node": 16_384,
    "feature values": 2_000_000_000,
}


def check_size(source: object, what: str, count: int) -> None:
    if count > LIMITS[what]:
        raise InputError(f"{source}: {count:,} {what} are past the limit of {LIMITS[what]:,}.")


def check_feature_size(source: object, nodes: int, width: int) -> None:
    check_size(source, "features per node", width)
    check_size(source, "feature values", nodes * width)
