import polars as pl
import pytest

from tests.support.cli import invoke_cli
from tests.support.labeled_data import make_tone_fleet_table


@pytest.fixture(scope="package")
def markup_label():
    return "[/bold]:smile:\x1b[2J"


@pytest.fixture(scope="package")
def trained_model(tmp_path_factory, markup_label):
    """The model path and the result of the train command."""
    directory = tmp_path_factory.mktemp("trained")
    make_tone_fleet_table().with_columns(pl.col("label").replace("brisk", markup_label)).write_csv(
        directory / "train.csv"
    )
    model = directory / "model.stsc"
    flags = ["--window", "0.64s", "--features", 840]
    return model, invoke_cli("train", directory / "train.csv", "-o", model, *flags)
